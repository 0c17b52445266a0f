"""Where files go, writing them whole or not at all, and locking them between processes.

A lock is released when its holder is killed. Where there are none to be had, all pass.
"""

from __future__ import annotations

import contextlib
import errno
import importlib.util
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.system.serial import short_digest

CAN_SHARE_LOCKS = importlib.util.find_spec("fcntl") is not None

# NFS gives the last for a folder, since it locks only what is open for writing.
_NOT_ON_THIS_DISK = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EBADF)
_POLL_SECONDS = 0.01

_BEGINNINGS = (
    rb'\{\s*"schema": ?"(llmeval\.\w+)\.v',
    rb'\{\s*"schema": ?"(leaderboard)\.v.*"score_interval"',
    rb'\{\s*"\$schema".*"title": "(Cases) of pytest-llmeval"',
    rb"<!doctype (html)>.*llmeval</title>",
    rb"## \S+ (llmeval): ",
    rb"# (Conversations|Knowledge questions)\s+## `[^\n]* passed\s",
)
"""How each kind of file that we write begins, in every release."""
_BEGINNING_BYTES = 4096


def models_folder() -> Path:
    """Where converted weights are kept, for all of a user's projects."""
    if chosen := os.environ.get("LLMEVAL_HOME"):
        return Path(chosen) / "models"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "llmeval" / "models"


def _kind(beginning: bytes) -> bytes | None:
    for pattern in _BEGINNINGS:
        if found := re.match(pattern, beginning[:_BEGINNING_BYTES], re.DOTALL):
            return found[1]
    return None


def kind_of_output(path: Path) -> bytes | None:
    """Tell by its content what kind of file we wrote there. `None` if it is not ours."""
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return _kind(file.read(_BEGINNING_BYTES))


def would_be_lost(path: Path) -> StoredFileError:
    return StoredFileError(
        f"{path} is not an earlier output, and would be lost. Move it, or write elsewhere."
    )


def refuse_to_replace(path: Path, data: bytes) -> None:
    """Raise unless `path` is new, empty, or a file of the same kind that we wrote."""
    if path.is_file() and path.stat().st_size:
        kind = kind_of_output(path)
        if kind is None or kind != _kind(data):
            raise would_be_lost(path)


def write_output(path: Path, data: bytes) -> None:
    """Write to a place that the user chose, and that may hold a file of theirs."""
    refuse_to_replace(path, data)
    write_atomically(path, data)


def write_atomically(path: Path, data: bytes, *, drafts: Path | None = None) -> None:
    """Leave the old file or the new one, whenever the process is killed.

    A kill also leaves the draft. That lies in `drafts`, if it can be moved from there.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if drafts is not None:
        with contextlib.suppress(OSError):  # It may be on another disk.
            return _write_by_way_of(drafts, path, data)
    return _write_by_way_of(path.parent, path, data)


def _write_by_way_of(folder: Path, path: Path, data: bytes) -> None:
    draft = folder / f".{path.name}.{os.urandom(4).hex()}.tmp"
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def make_ignored_folder(folder: Path) -> None:
    """Make `folder`. If it lies in `.llmeval`, that is kept out of git."""
    folder.mkdir(parents=True, exist_ok=True)
    for rules in (p / ".gitignore" for p in (folder, *folder.parents) if p.name == ".llmeval"):
        # A full disk or a kill may have left it empty.
        if not rules.exists() or not rules.stat().st_size:
            rules.write_bytes(b"*\n")


def lock(file: IO[Any] | int, *, wait: bool = True, shared: bool = False) -> bool:
    """Whether the lock was had. It lasts until `unlock`, or until the file is closed.

    On Windows no lock is shared, and nobody else can read a file that is locked.
    """
    import filelock

    descriptor = file if isinstance(file, int) else file.fileno()
    try:
        if not (shared and CAN_SHARE_LOCKS):
            return filelock.lock_descriptor(descriptor, blocking=wait, poll_interval=_POLL_SECONDS)
        import fcntl  # filelock shares no lock on a file.

        fcntl.flock(descriptor, fcntl.LOCK_SH if wait else fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _NOT_ON_THIS_DISK:
            raise
    return True


def unlock(file: IO[Any]) -> None:
    """Release a lock. Closing the file is not enough while a forked child has it open."""
    import filelock

    with contextlib.suppress(OSError):  # It was not held, or the disk has no locks.
        filelock.unlock_descriptor(file.fileno())


@contextlib.contextmanager
def exclusive(lock_file: Path, *, wait: bool = True) -> Iterator[bool]:
    """Wait until no other process holds `lock_file`, or without `wait` tell whether none did."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    with lock_file.open("ab") as file:
        try:
            yield lock(file, wait=wait)
        finally:
            unlock(file)


@contextlib.contextmanager
def folder_locked(folder: Path, *, wait: bool = True) -> Iterator[bool]:
    """Lock a folder as `exclusive` does a file. It gets no lock file, and may be read-only."""
    if sys.platform == "win32":  # A folder cannot be opened there.
        name = short_digest(os.fsencode(folder.resolve()))
        with exclusive(Path(tempfile.gettempdir(), f"llmeval-{name}.lock"), wait=wait) as ours:
            yield ours
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield lock(descriptor, wait=wait)
    finally:
        os.close(descriptor)

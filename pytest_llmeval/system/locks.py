"""Locks between processes, which a killed holder releases. Without any to be had, all pass."""

from __future__ import annotations

import contextlib
import errno
import importlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any


def _module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


_fcntl = _module("fcntl")
_msvcrt = None if _fcntl else _module("msvcrt")

CAN_SHARE_LOCKS = _fcntl is not None

_NOT_ON_THIS_DISK = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_POLL_SECONDS = 0.05
# On Windows nobody else can read a locked byte, so it is one that no file of ours reaches.
_FAR_BYTE = 2**40


def lock(file: IO[Any], *, wait: bool = True, shared: bool = False) -> bool:
    """Whether the lock was had. It lasts until `unlock`, or until the file is closed."""
    if _fcntl:
        mode = _fcntl.LOCK_SH if shared else _fcntl.LOCK_EX
        return _flock(file.fileno(), mode, wait=wait)
    while _msvcrt and not _lock_far_byte(file.fileno(), _msvcrt.LK_NBLCK):
        if not wait:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def unlock(file: IO[Any]) -> None:
    """Release a lock. Closing the file is not enough while a forked child has it open."""
    if _fcntl:
        _flock(file.fileno(), _fcntl.LOCK_UN)
    elif _msvcrt:
        _lock_far_byte(file.fileno(), _msvcrt.LK_UNLCK)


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
    if not _fcntl:
        import hashlib
        import tempfile

        name = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]
        with exclusive(Path(tempfile.gettempdir(), f"llmeval-{name}.lock"), wait=wait) as ours:
            yield ours
        return
    descriptor, ours = os.open(folder, os.O_RDONLY), True
    try:
        with contextlib.suppress(OSError):  # NFS locks only what is open for writing.
            ours = _flock(descriptor, _fcntl.LOCK_EX, wait=wait)
        yield ours
    finally:
        os.close(descriptor)


def _flock(descriptor: int, mode: int, *, wait: bool = True) -> bool:
    try:
        _fcntl.flock(descriptor, mode if wait else mode | _fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _NOT_ON_THIS_DISK:
            raise
    return True


def _lock_far_byte(descriptor: int, mode: int) -> bool:
    assert _msvcrt is not None
    place = os.lseek(descriptor, 0, os.SEEK_CUR)
    os.lseek(descriptor, _FAR_BYTE, os.SEEK_SET)
    try:
        _msvcrt.locking(descriptor, mode, 1)
    except PermissionError:
        return False
    finally:
        os.lseek(descriptor, place, os.SEEK_SET)
    return True

"""Where files go, and writing them so that a fault leaves nothing half done."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path


def models_folder() -> Path:
    """Where converted weights are kept, for all of a user's projects."""
    if chosen := os.environ.get("LLMEVAL_HOME"):
        return Path(chosen) / "models"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "llmeval" / "models"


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

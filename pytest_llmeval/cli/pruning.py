"""What the cache and the stored runs hold, and removing the old part of it."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.baseline import BASELINE_SCHEMA
from pytest_llmeval.runs.folder import in_progress, own_files, read_info
from pytest_llmeval.system.cache import BUSY_SECONDS, CACHE_FILE, FAULTS, cache_files, is_damage

_OLD_ENTRIES = """
FROM entries WHERE stored < ?
OR rowid NOT IN (SELECT rowid FROM entries ORDER BY stored DESC LIMIT ?)
"""


class StoredRun(Struct, frozen=True):
    folder: Path
    started: float

    @property
    def files(self) -> list[Path]:
        return [f for f in own_files(self.folder) if f.is_file() and not _is_baseline(f)]

    @property
    def size(self) -> int:
        return _size(self.files)

    @property
    def in_progress(self) -> bool:
        return in_progress(self.folder)

    def remove(self) -> bool:
        """Whether the folder went too. It stays if anyone has put something else in it."""
        for file in self.files:
            file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.folder.rmdir()
        return not self.folder.exists()


class DiskUsage(Struct, frozen=True):
    count: int | None
    """`None` if it cannot be read."""
    size: int
    oldest: float | None = None
    newest: float | None = None

    @classmethod
    def of(cls, results_dir: Path) -> DiskUsage:
        found = stored_runs(results_dir)
        ends = (found[-1].started, found[0].started) if found else ()
        return cls(len(found), sum(each.size for each in found), *ends)


def stored_runs(results_dir: Path) -> list[StoredRun]:
    """List the runs, newest first. A link, or a folder whose `run.json` is not ours, is no run."""
    found = []
    for folder in (file.parent for file in results_dir.glob("*/run.json")):
        with contextlib.suppress(StoredFileError, ValueError):
            started = datetime.fromisoformat(read_info(folder).started).timestamp()
            if not folder.is_symlink():
                found.append(StoredRun(folder, started))
    return sorted(found, key=lambda each: (each.started, each.folder.name), reverse=True)


def cache_holding(folder: Path) -> DiskUsage:
    path = folder / CACHE_FILE
    if not path.exists():
        return DiskUsage(0, 0)
    query = "SELECT count(*), min(stored + 0), max(stored + 0) FROM entries"
    for options in ("mode=rw", "immutable=1"):  # The second reads a read-only folder.
        with contextlib.suppress(*FAULTS), _opened(path, options) as cache:
            count, oldest, newest = cache.execute(query).fetchone()
            cache.close()  # Which removes the journal that opening it made.
            return DiskUsage(count, _size(cache_files(path)), oldest, newest)
    return DiskUsage(None, _size(cache_files(path)))


def prune_cache(folder: Path, before: float, keep: int | None, *, dry_run: bool) -> int:
    """Remove old entries, and count them. A run in progress makes again those that it needs."""
    path = folder / CACHE_FILE
    if not path.exists():
        return 0
    bounds = (before, -1 if keep is None else keep)
    try:
        with _opened(path, "mode=rw") as cache:
            if dry_run:
                return int(cache.execute(f"SELECT count(*) {_OLD_ENTRIES}", bounds).fetchone()[0])
            if count := cache.execute(f"DELETE {_OLD_ENTRIES}", bounds).rowcount:
                # It needs room of its own. Without it, the freed pages are still used again.
                with contextlib.suppress(sqlite3.OperationalError):
                    cache.execute("VACUUM")
            return count
    except FAULTS as error:
        fix = "The next run rebuilds it." if is_damage(error) else "It is safe to delete."
        raise StoredFileError(f"cannot prune the cache {path}: {error}. {fix}") from None


@contextlib.contextmanager
def _opened(path: Path, options: str) -> Iterator[sqlite3.Connection]:
    address = f"{path.absolute().as_uri()}?{options}"
    connection = sqlite3.connect(address, timeout=BUSY_SECONDS, isolation_level=None, uri=True)
    with contextlib.closing(connection):
        yield connection


def _is_baseline(file: Path) -> bool:
    """Whether a file in a run's folder is a baseline, under a name that a report could have."""
    if file.suffix != ".json":
        return False
    with file.open("rb") as opened:
        return f'"schema": "{BASELINE_SCHEMA}"'.encode() in opened.read(80)


def _size(files: list[Path]) -> int:
    total = 0
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total

"""Show the size and age of the cache and the stored runs, and prune them."""

from __future__ import annotations

import argparse
import contextlib
import math
import re
import sqlite3
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from pytest_llmeval.cli.stored import RunStore
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.reports.text import table, visible
from pytest_llmeval.runs.folder import in_progress, own_files, read_info
from pytest_llmeval.system.cache import BUSY_SECONDS, CACHE_FILE, FAULTS, cache_files, is_damage
from pytest_llmeval.system.text import plural

_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60}

_OLD_ENTRIES = """
FROM entries WHERE stored < ?
OR rowid NOT IN (SELECT rowid FROM entries ORDER BY stored DESC LIMIT ?)
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--older-than",
        type=_seconds,
        metavar="AGE",
        help="Remove the cache entries and runs that are older than this, such as 30d or 12h.",
    )
    parser.add_argument(
        "--keep-runs", type=_count, metavar="N", help="Remove all but the newest N runs."
    )
    parser.add_argument(
        "--keep-entries",
        type=_count,
        metavar="N",
        help="Remove all but the newest N cache entries.",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="Say what would be removed, and remove nothing."
    )


def run(arguments: argparse.Namespace) -> int:
    store = RunStore()
    project = store.project
    cache = project.root / load_settings(project).cache_dir
    before = -math.inf if arguments.older_than is None else time.time() - arguments.older_than
    verb = "Would remove" if arguments.dry_run else "Removed"
    if arguments.older_than is not None or arguments.keep_runs is not None:
        old = _old_runs(stored_runs(store.results_dir), before, arguments.keep_runs)
        size = sum(each.size for each in old)
        for each in old:
            if arguments.dry_run:
                print(f"  {visible(each.folder.name)}")
            elif not each.remove():
                print(f"Left what no run wrote in {visible(project.display(each.folder))}.")
        print(f"{verb} {plural(len(old), 'run')} ({_size(size)}).")
    if arguments.older_than is not None or arguments.keep_entries is not None:
        count = prune_cache(cache, before, arguments.keep_entries, dry_run=arguments.dry_run)
        print(f"{verb} {count:,} of the cache's entries.")
    rows = [
        ["", "folder", "count", "size", "oldest", "newest"],
        ["cache", project.display(cache), *_cells(cache_holding(cache))],
        ["runs", project.display(store.results_dir), *_cells(DiskUsage.of(store.results_dir))],
    ]
    print("\n".join(table([[visible(cell) for cell in row] for row in rows], text_columns=2)))
    return 0


def _old_runs(newest_first: list[StoredRun], before: float, keep: int | None) -> list[StoredRun]:
    old = []
    for place, each in enumerate(newest_first):
        if each.started < before or (keep is not None and place >= keep):
            if each.in_progress:
                print(f"Kept {visible(each.folder.name)}, which is in progress.")
            else:
                old.append(each)
    return old


def _cells(holding: DiskUsage) -> list[str]:
    count = "corrupt" if holding.count is None else f"{holding.count:,}"
    return [count, _size(holding.size), _age(holding.oldest), _age(holding.newest)]


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{math.ceil(size / 1e3)} kB"


def _age(moment: float | None) -> str:
    if moment is None:
        return "-"
    seconds = max(0, time.time() - moment)
    unit = next((unit for unit in "dh" if seconds >= _UNITS[unit]), "m")
    return f"{seconds // _UNITS[unit]:.0f}{unit}"


def _seconds(text: str) -> float:
    if not (match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([wdhm])", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is no age: give one like 2w, 30d, 12h or 15m")
    return float(match[1]) * _UNITS[match[2]]


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,15}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is no count: give 0 or more")
    return int(text)


class StoredRun(Struct, frozen=True):
    folder: Path
    started: float

    @property
    def files(self) -> list[Path]:
        return own_files(self.folder)

    @property
    def size(self) -> int:
        return _bytes_in(self.files)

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
            return DiskUsage(count, _bytes_in(cache_files(path)), oldest, newest)
    return DiskUsage(None, _bytes_in(cache_files(path)))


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


def _bytes_in(files: list[Path]) -> int:
    total = 0
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total

"""What the cache and the stored runs take up, and removing the old ones."""

import argparse
import contextlib
import math
import re
import sqlite3
import time
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from pytest_llmeval.core.project import Project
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


def read_age(text: str) -> float:
    """Read an age such as 30d, as seconds."""
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([wdhm])", text)
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is no age: give one like 2w, 30d, 12h or 15m")
    return float(found[1]) * _UNITS[found[2]]


def prune_runs(
    project: Project, results_dir: Path, before: float, keep: int | None, dry_run: bool
) -> None:
    """Remove the runs that started `before`, or are not among the newest `keep`."""
    old = []
    for place, (started, folder) in enumerate(_stored_runs(results_dir)):
        if started >= before and (keep is None or place < keep):
            continue
        if in_progress(folder):
            print(f"Kept {visible(folder.name)}, which is in progress.")
        else:
            old.append(folder)
    size = _size(file for folder in old for file in own_files(folder))
    for folder in old:
        if dry_run:
            print(f"  {visible(folder.name)}")
            continue
        for file in own_files(folder):
            file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            folder.rmdir()
        if folder.exists():
            print(f"Left what no run wrote in {visible(project.display(folder))}.")
    print(f"{'Would remove' if dry_run else 'Removed'} {plural(len(old), 'run')} ({size}).")


def prune_cache(folder: Path, before: float, keep: int | None, dry_run: bool) -> None:
    """Remove old entries. A run in progress makes again those that it needs."""
    path, count = folder / CACHE_FILE, 0
    bounds = (before, -1 if keep is None else keep)
    try:
        if path.exists():
            with _opened(path, "mode=rw") as cache:
                [count] = cache.execute(f"SELECT count(*) {_OLD_ENTRIES}", bounds).fetchone()
                if count and not dry_run:
                    cache.execute(f"DELETE {_OLD_ENTRIES}", bounds)
                    # It needs room of its own. Without it, the freed pages are still used again.
                    with contextlib.suppress(sqlite3.OperationalError):
                        cache.execute("VACUUM")
    except FAULTS as error:
        fix = "The next run rebuilds it." if is_damage(error) else "It is safe to delete."
        raise StoredFileError(f"cannot prune the cache {path}: {error}. {fix}") from None
    print(f"{'Would remove' if dry_run else 'Removed'} {count:,} of the cache's entries.")


def usage_table(project: Project, cache_dir: Path, results_dir: Path) -> list[str]:
    entries, *ends = _entries(cache_dir / CACHE_FILE)
    cache_size = _size(cache_files(cache_dir / CACHE_FILE))
    runs = _stored_runs(results_dir)
    runs_size = _size(file for _, folder in runs for file in own_files(folder))
    starts = (runs[-1][0], runs[0][0]) if runs else (None, None)
    rows = [
        ["", "folder", "count", "size", "oldest", "newest"],
        ["cache", project.display(cache_dir), entries, cache_size, *map(_age, ends)],
        ["runs", project.display(results_dir), f"{len(runs):,}", runs_size, *map(_age, starts)],
    ]
    return table(rows, text_columns=2)


def _stored_runs(results_dir: Path) -> list[tuple[float, Path]]:
    """List the runs, newest first. A link, or a folder whose `run.json` is not ours, is no run."""
    found = []
    for folder in (file.parent for file in results_dir.glob("*/run.json")):
        with contextlib.suppress(StoredFileError, ValueError):
            if not folder.is_symlink():
                found.append(
                    (datetime.fromisoformat(read_info(folder).started).timestamp(), folder)
                )
    return sorted(found, reverse=True)


def _entries(path: Path) -> tuple[str, float | None, float | None]:
    """Count the cache's entries, and give the times of the oldest and the newest."""
    if not path.exists():
        return "0", None, None
    query = "SELECT count(*), min(stored + 0), max(stored + 0) FROM entries"
    for options in ("mode=rw", "immutable=1"):  # The second reads a read-only folder.
        with contextlib.suppress(*FAULTS), _opened(path, options) as cache:
            count, oldest, newest = cache.execute(query).fetchone()
            return f"{count:,}", oldest, newest
    return "corrupt", None, None


def _opened(path: Path, options: str) -> contextlib.AbstractContextManager[sqlite3.Connection]:
    address = f"{path.absolute().as_uri()}?{options}"
    connection = sqlite3.connect(address, timeout=BUSY_SECONDS, isolation_level=None, uri=True)
    return contextlib.closing(connection)


def _size(files: Iterable[Path]) -> str:
    size = 0
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            size += file.stat().st_size
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{math.ceil(size / 1e3)} kB"


def _age(moment: float | None) -> str:
    if moment is None:
        return "-"
    seconds = max(0, time.time() - moment)
    unit = next((unit for unit in "dh" if seconds >= _UNITS[unit]), "m")
    return f"{seconds // _UNITS[unit]:.0f}{unit}"

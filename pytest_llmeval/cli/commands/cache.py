"""Show the size and age of the cache and the stored runs, and prune them."""

from __future__ import annotations

import argparse
import math
import re
import time

from pytest_llmeval.cli.pruning import DiskUsage, StoredRun, cache_holding, prune_cache, stored_runs
from pytest_llmeval.cli.stored import RunStore
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.reports.text import table, visible
from pytest_llmeval.system.text import plural

_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60}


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

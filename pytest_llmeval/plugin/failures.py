"""Shortens pytest's lists of failures. Thousands of cards help nobody, and take it minutes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container
from typing import Any

MOST_CARDS = 50


def shorten(terminal: Any, cases: Container[str], report: str) -> None:
    """Have the terminal show only the first failed cases, unless it is verbose.

    The other failures are hidden only while it writes these lists. Other plugins see them all.
    """
    failed = terminal.stats.get("failed", [])
    surplus = (
        [] if terminal.verbosity > 0 else [r for r in failed if r.nodeid in cases][MOST_CARDS:]
    )
    hidden = set(map(id, surplus))
    shown = {
        "failed": [r for r in failed if id(r) not in hidden],
        # For each failure, pytest looks through all of these for its teardown's output.
        "": [r for r in terminal.stats.get("", []) if r.when == "teardown" and r.sections],
    }

    def write_shorter(write: Callable[[], None]) -> None:
        whole, terminal.stats = terminal.stats, terminal.stats | shown
        try:
            write()
        finally:
            terminal.stats = whole

    def write_last_list(write: Callable[[], None]) -> None:
        write_shorter(write)
        if hidden:
            terminal.write_line(f"... and {len(hidden):,} more: see {report}, or run with -v.")

    terminal.summary_failures = functools.partial(write_shorter, terminal.summary_failures)
    terminal.short_test_summary = functools.partial(write_last_list, terminal.short_test_summary)

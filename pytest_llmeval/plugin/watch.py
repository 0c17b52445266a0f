"""One pass of `llmeval watch`: a pytest run that ends with what changed since the last one."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import pytest

from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.plugin.embedded import NO_REWRITE_WARNING
from pytest_llmeval.reports.card import blame
from pytest_llmeval.reports.text import visible
from pytest_llmeval.system.text import listing, plural

_MOST_CHANGES = 10

Answers = dict[str, tuple[str, str]]
"""The last status and answer of each case."""


def run_pass(arguments: Sequence[str], answers: Answers, back: Connection) -> None:
    """Run in a new process, so that the user's code is imported anew."""
    # Python would trust its bytecode after an edit of the same size in the same second.
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(Path.cwd()))  # As `python -m pytest` has it.
    this_pass = _Pass(answers)
    exit_code = pytest.main(["-q", *NO_REWRITE_WARNING, *arguments], [this_pass])
    sys.stdout.flush()
    with contextlib.suppress(BrokenPipeError):  # The command has been ended meanwhile.
        back.send((answers, "\n".join(this_pass.summary(exit_code))))


class _Pass:
    def __init__(self, answers: Answers) -> None:
        self._answers = answers
        self._changes: list[list[str]] = []
        self._selected = 0
        self._finished = 0
        self._failed: dict[str, None] = {}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        # xdist's workers would take longer to start than a pass does.
        config.option.numprocesses, config.option.dist = 0, "no"
        return (yield)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._selected = len(session.items)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._failed[report.nodeid] = None
        if report.when == "teardown":
            self._finished += 1

    def pytest_llmeval_case_result(self, result: CaseResult) -> None:
        name, now = f"{result.suite}::{result.id} ({result.model})", result.output or ""
        status, before = self._answers.get(name, (result.status, now))
        self._answers[name] = (result.status, now)
        if (status, before) != (result.status, now):
            moved = f"{status} -> {result.status}" if status != result.status else f"still {status}"
            difference = blame(before, now) if before != now else []
            self._changes.append([visible(f"{name}: {moved}"), *difference])

    def summary(self, exit_code: int) -> Iterator[str]:
        if self._changes:
            yield f"\nChanged since the last pass ({len(self._changes):,}):"
        for lines in self._changes[:_MOST_CHANGES]:
            yield from lines
        parts = []
        if self._finished < self._selected:
            parts.append(f"{self._selected - self._finished:,} not run")
        if self._failed:
            parts.append(f"{len(self._failed):,} failing: {listing(list(self._failed))}")
        elif exit_code:
            parts.append("this pass FAILED as a whole: see above")
        state = "; ".join(parts) or "none fails"
        yield visible(f"Of all {plural(self._selected, 'test')}: {state}")

"""The commands to offer after a gate: rerun what got worse, or accept it."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence

from pytest_llmeval.gate.changes import Change
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.result import RunInfo

_MOST_TESTS_NAMED = 30
_WORSE = (Change.ERROR, Change.HARD_FAIL, Change.REGRESSED, Change.NEW_FAILURE)


def add_commands(
    comparison: Comparison, info: RunInfo, baseline: str | None, locate: Callable[[str], str] = str
) -> None:
    """`baseline` is `None` where two runs were compared. `locate` gives a file's path from here."""
    worse = [case for case in comparison.cases if case.change in _WORSE]
    tests = [f"{locate(case.file)}::{case.nodeid.partition('::')[2] or case.id}" for case in worse]
    if len(tests) > _MOST_TESTS_NAMED:
        tests = list(dict.fromkeys(locate(case.file) for case in worse))
    if tests:
        gate = ["--baseline", baseline] if baseline else []
        comparison.rerun = _pytest([*tests, *info.options, *gate])
    acceptable = info.completed and Change.ERROR not in comparison.counts
    if baseline and acceptable and not comparison.passed:
        name = baseline.split(":", 2)[-1] if baseline.startswith("git:") else baseline
        comparison.accept = _pytest([*info.paths, *info.options, "--save-baseline", name])


def _pytest(arguments: Sequence[str]) -> str:
    return shlex.join(["pytest", *arguments])

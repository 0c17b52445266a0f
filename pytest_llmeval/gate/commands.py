"""The commands to offer after a gate: rerun what got worse, or accept it."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence

from pytest_llmeval.core.run import RunInfo
from pytest_llmeval.gate.changes import Change
from pytest_llmeval.gate.compare import Comparison

_MOST_TESTS_NAMED = 30
_WORSE = (Change.ERROR, Change.HARD_FAIL, Change.REGRESSED, Change.NEW_FAILURE)
_UNCHECKED = {Change.LOST, Change.REMOVED, Change.NOT_SELECTED, Change.SKIPPED}


def add_commands(
    comparison: Comparison, info: RunInfo, baseline: str | None, locate: Callable[[str], str] = str
) -> None:
    """Add the commands that rerun what got worse, and that accept it.

    `baseline` is `None` where two runs were compared. `locate` gives a file's path from here.
    """
    worse = [case for case in comparison.cases if case.change in _WORSE]
    files = [locate(case.listed_in or case.file) for case in worse]
    tests = [
        f"{file}::{case.nodeid.partition('::')[2] or case.id}"
        for file, case in zip(files, worse, strict=True)
    ]
    # The rerun must be red until they are fixed, and green after. The paired gate would excuse
    # so few cases, and no gate passes on new cases alone.
    gated = comparison.mode == "strict" and any(case.score_before is not None for case in worse)
    if len(tests) > _MOST_TESTS_NAMED:
        tests = list(dict.fromkeys(files))
        gated = comparison.compared > 0
    if tests:
        gate = ["--baseline", baseline] if baseline and gated else []
        comparison.rerun = _pytest([*tests, *info.options, *gate])
    if baseline and info.completed and _saving_helps(comparison):
        name = baseline.split(":", 2)[-1] if baseline.startswith("git:") else baseline
        comparison.accept = _pytest([*info.paths, *info.options, "--save-baseline", name])


def _saving_helps(comparison: Comparison) -> bool:
    """Whether saving would mend the gate. No baseline excuses an error, a hard fail or a limit."""
    if comparison.counts.keys() & {Change.ERROR, Change.HARD_FAIL}:
        return False
    if comparison.counts.keys() <= _UNCHECKED:
        return False  # Such a run is not saved.
    return any(reason not in comparison.limits for reason in comparison.reasons)


def _pytest(arguments: Sequence[str]) -> str:
    return shlex.join(["pytest", *arguments])

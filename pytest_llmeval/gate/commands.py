"""The commands that a failed gate offers: one to rerun what got worse, and one to accept it."""

from collections.abc import Callable

from pytest_llmeval.core.run import RunInfo
from pytest_llmeval.gate.changes import CaseChange, Change
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.system.text import command_line

_MOST_TESTS_NAMED = 30
_WORSE = (Change.ERROR, Change.HARD_FAIL, Change.REGRESSED, Change.NEW_FAILURE)
_UNCHECKED = {Change.LOST, Change.REMOVED, Change.NOT_SELECTED, Change.SKIPPED}


def got_worse(comparison: Comparison) -> list[CaseChange]:
    return [
        case
        for case in comparison.cases
        if case.change in _WORSE or (case.blocking and Change.WORSE in case.kinds)
    ]


def add_commands(
    comparison: Comparison,
    info: RunInfo,
    baseline: str | None,
    locate: Callable[[str], str] = str,
    folder: str | None = None,
) -> None:
    """Add the commands that rerun what got worse, and that accept it.

    `baseline` is `None` where two runs were compared. `locate` gives a file's path from here.
    `folder` is where the comparison is stored, for a command that cannot name so many cases.
    """
    worse = got_worse(comparison)
    files = [locate(case.listed_in or case.file) for case in worse]
    tests = [
        f"{file}::{case.nodeid.partition('::')[2] or case.id}"
        for file, case in zip(files, worse, strict=True)
    ]
    # The rerun must be red until they are fixed, and green after. The paired gate would excuse
    # so few cases, and no gate passes on new cases alone.
    gated = comparison.mode != "paired" and any(case.score_before is not None for case in worse)
    if len(tests) > _MOST_TESTS_NAMED and folder:
        paths = [path for path in info.paths if not path.startswith("--llmeval-regressed")]
        tests = [*paths, f"--llmeval-regressed={locate(folder)}"]
    elif len(tests) > _MOST_TESTS_NAMED:
        tests = list(dict.fromkeys(files))
        gated = comparison.compared > 0
    if tests:
        gate = ["--baseline", baseline] if baseline and gated else []
        comparison.rerun = command_line("pytest", *tests, *info.options, *gate)
    if not baseline or not comparison.reasons:
        return
    comparison.cannot_accept = _why_saving_cannot_help(comparison, info)
    if comparison.cannot_accept is None:
        name = baseline.split(":", 2)[-1] if baseline.startswith("git:") else baseline
        comparison.accept = command_line(
            "pytest", *info.paths, *info.options, "--save-baseline", name
        )


def _why_saving_cannot_help(comparison: Comparison, info: RunInfo) -> str | None:
    if not info.completed:
        return "The run is incomplete. Run it to the end first."
    if Change.ERROR in comparison.counts:
        return "A case that ended in an error has no answer to save. Mend the error, and run again."
    if Change.HARD_FAIL in comparison.counts:
        return "No baseline excuses a hard fail. Mend it, or mark the case xfail."
    if comparison.counts.keys() <= _UNCHECKED:
        return "No case was checked, so there is nothing to save."
    if all(reason in comparison.limits for reason in comparison.reasons):
        return "No baseline excuses a missed limit. Meet the limit, or change it."
    return None

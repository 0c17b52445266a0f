"""Which cases a reader should see first, and what is wrong with each."""

import itertools
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from pytest_llmeval.core.request import Message
from pytest_llmeval.core.result import CallHashes, CaseResult, CheckResult
from pytest_llmeval.core.run import Run
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.gate.decision import CaseChange, Change, breaks_strict_xfail
from pytest_llmeval.gate.verdict import RunVerdict
from pytest_llmeval.reports.text import Tone
from pytest_llmeval.system.text import listing

CHANGES: dict[Change, Tone] = {
    Change.ERROR: "bad",
    Change.HARD_FAIL: "bad",
    Change.REGRESSED: "bad",
    Change.NEW_FAILURE: "bad",
    Change.LOST: "bad",
    Change.NEWLY_MISSED: "warning",
    Change.DRIFT: "warning",
    Change.FLAKY: "warning",
    Change.WORSE: "warning",
    Change.CHECKS_CHANGED: "warning",
    Change.NEWLY_XFAILED: "warning",
    Change.NEWLY_XFAIL: "warning",
    Change.STILL_FAILING: "warning",
    Change.TOOLS_CHANGED: "warning",
    Change.RENAMED: "plain",
    Change.FIXED: "good",
    Change.NEW: "plain",
    Change.REMOVED: "plain",
    Change.NOT_REACHED: "warning",
    Change.NOT_SELECTED: "plain",
}
"""The tone of each `Change`, the gravest first."""
NOT_RUN = (Change.NOT_REACHED, Change.NOT_SELECTED)
"""Changes that are only counted."""
GOT_WORSE = (Change.HARD_FAIL, Change.REGRESSED, Change.DRIFT, Change.WORSE, Change.NEWLY_MISSED)
"""Changes that are shown with the baseline's answer, even if they do not fail the run."""


class Blamed(NamedTuple):
    result: CaseResult
    change: CaseChange | None
    fails_the_run: bool

    @property
    def title(self) -> str:
        if self.change:
            return self.change.change.heading
        if self.result.hard_failed:
            return Change.HARD_FAIL.heading
        return "missed" if self.result.missed else self.result.status

    @property
    def complaints(self) -> list[str]:
        return complaints(self.result, self.change.flipped if self.change else ())


def blamed_cases(run: Run, comparison: Comparison | None, verdict: RunVerdict) -> list[Blamed]:
    """List what fails the run, and then what got worse without failing it.

    Each kind of fault takes its turn, so that any short list names them all. Errors and hard fails
    lead, since no baseline can accept them.
    """
    changes = {case.key: case for case in comparison.cases} if comparison else {}
    failing = {result.key for result in verdict.failing}
    breached = {(f.goal.suite, f.model) for f in run.info.metrics if f.breach}
    found = []
    for result in run.results:
        change = changes.pop(result.key, None)
        got_worse = change is not None and change.change in GOT_WORSE
        breaches = result.missed and (result.suite, result.model) in breached
        if result.key in failing or got_worse or breaches:
            found.append(Blamed(result, change, result.key in failing))
    found += [Blamed(absent(case), case, True) for case in changes.values() if case.blocking]
    found.sort(key=lambda case: (case.result.status != "error", not case.result.hard_failed))
    return [
        *_in_turns([case for case in found if case.fails_the_run]),
        *_in_turns([case for case in found if not case.fails_the_run]),
    ]


def _in_turns(cases: list[Blamed]) -> Iterator[Blamed]:
    kinds: dict[str, list[Blamed]] = {}
    for case in cases:
        kinds.setdefault(case.title, []).append(case)
    for turn in itertools.zip_longest(*kinds.values()):
        yield from filter(None, turn)


def absent(case: CaseChange) -> CaseResult:
    """Stand in for the result of a case that only the baseline has."""
    messages = (Message("user", case.prompt),) if case.prompt else ()
    return CaseResult.unanswered(case.key, "skipped", file=case.file, messages=messages)


def deciding_first(result: CaseResult, flipped: Container[str] = ()) -> list[CheckResult]:
    """Order its checks: a hard fail that hit, those that newly fail, other failures, the rest."""
    checks = [*result.checks, *result.metric_checks]
    failed = [check for check in checks if not check.passed]
    failed.sort(key=lambda check: (not check.hard, check.label not in flipped))
    return [*failed, *(check for check in checks if check.passed)]


def complaints(result: CaseResult, flipped: Container[str] = ()) -> list[str]:
    """What is wrong with a result, a line for each check. The one that decided it is first."""
    if breaks_strict_xfail(result):
        return [f"passes, but has a strict xfail ({result.xfail})"]
    if result.error is not None:
        return [result.error]
    if not result.checked:
        return [f"skipped: {result.skip}"] if result.skip else []
    failed = [check for check in deciding_first(result, flipped) if not check.passed]
    lines = [f"{c.subject if c.name == 'metric' else c.name}: {c.detail}" for c in failed]
    if result.samples:
        lines.append(f"{result.passes} of {len(result.samples)} samples passed")
    return lines


def tool_change(case: CaseChange) -> str:
    return f"{_tools(case.tools_before)} → {_tools(case.tools)}"


def _tools(names: Sequence[str]) -> str:
    runs = ((name, len(list(run))) for name, run in itertools.groupby(names))
    return listing([f"{name} ({n} times)" if n > 1 else name for name, n in runs], 6) or "none"


def calls_in_short(calls: Sequence[CallHashes]) -> str:
    """What a baseline keeps of a case's model calls."""
    return "; ".join(
        f"{number}. {call.model}: "
        + (f"calls {', '.join(call.called)}" if call.called else "answers")
        for number, call in enumerate(calls, 1)
    )


def offending_calls(result: CaseResult) -> list[int]:
    """The places in the trace of the tool calls at fault. Each failed check's first call leads."""
    blamed = [check.calls for check in deciding_first(result) if not check.passed]
    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*blamed))
    known = len(result.trace.tool_calls) if result.trace else 0
    return list(dict.fromkeys(place for place in in_turns if place is not None and place < known))

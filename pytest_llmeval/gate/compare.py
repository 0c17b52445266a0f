"""The gate's verdict on a whole run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from pytest_llmeval.gate.baseline import Baseline, Entry
from pytest_llmeval.gate.changes import Change, causes, classify
from pytest_llmeval.gate.presence import Presence
from pytest_llmeval.project import Project
from pytest_llmeval.result import CaseResult, Key, Run
from pytest_llmeval.settings import Settings

REGRESSION_SCHEMA = "llmeval.regression.v1"

_BLOCKING = {
    Change.ERROR: "ended in an error",
    Change.HARD_FAIL: "hit a hard fail",
    Change.REGRESSED: "regressed",
    Change.NEW_FAILURE: "new and failing",
    Change.LOST: "passed before, now skipped or removed",
}
_UNREMARKABLE = (Change.STILL_PASSING, Change.STILL_FAILING, Change.XFAIL, Change.SKIPPED)


class CaseChange(Struct, frozen=True, kw_only=True, omit_defaults=True):
    suite: str
    id: str
    model: str
    change: Change
    file: str
    line: int = 0
    nodeid: str = ""
    score_before: float | None = None
    score: float | None = None
    changed: list[str] = []
    """Which of the prompt, system prompt, parameters, model and checks are not as they were."""


class Comparison(Struct, kw_only=True):
    """`regression.json`."""

    schema: str = REGRESSION_SCHEMA
    baseline: str
    passed: bool
    reasons: list[str]
    """Why the gate failed."""
    compared: int
    model_changed: tuple[str, str] | None
    counts: dict[Change, int]
    cases: list[CaseChange]
    """Every case that is not as it was."""


def compare(
    run: Run, baseline: Baseline, name: str, project: Project, settings: Settings
) -> Comparison:
    entries = baseline.entries_for(run.models)
    changes = [_change(result, entries.get(result.key)) for result in run.results]
    changes += _absent(entries, run, project)
    pairs = [(entries[r.key], r) for r in run.results if r.checked and r.key in entries]
    counts = Counter(change.change for change in changes)
    reasons = [f"{counts[change]} {words}" for change, words in _BLOCKING.items() if counts[change]]
    if not run.info.completed:
        reasons.append("the run is incomplete")
    elif not pairs:
        reasons.append("the run shares no checked case with the baseline")
    if counts[Change.DRIFT] > settings.max_drift * len(pairs) + 1e-9:
        reasons.append(
            f"{counts[Change.DRIFT]} of {len(pairs)} drifted,"
            f" more than max_drift ({settings.max_drift:.0%})"
        )
    return Comparison(
        baseline=name,
        passed=not reasons,
        reasons=reasons,
        compared=len(pairs),
        model_changed=next(((e.model, r.model) for e, r in pairs if e.model != r.model), None),
        counts={change: counts[change] for change in Change if counts[change]},
        cases=[change for change in changes if change.change not in _UNREMARKABLE],
    )


def _change(result: CaseResult, before: Entry | None) -> CaseChange:
    return CaseChange(
        suite=result.suite,
        id=result.id,
        model=result.model,
        change=classify(result, before),
        file=result.file,
        line=result.line,
        nodeid=result.nodeid,
        score_before=before.score if before else None,
        score=result.score,
        changed=causes(result, before) if before and result.checked else [],
    )


def _absent(entries: dict[Key, Entry], run: Run, project: Project) -> Iterator[CaseChange]:
    presence = Presence(run, project)
    ran = {result.key for result in run.results}
    for key, entry in entries.items():
        if key in ran:
            continue
        change = Change.NOT_SELECTED
        if presence.is_removed(entry):
            lost = entry.status == "passed" and key[2] in run.models
            change = Change.LOST if lost else Change.REMOVED
        yield CaseChange(
            suite=entry.suite,
            id=entry.id,
            model=key[2],
            change=change,
            file=entry.file,
            score_before=entry.score,
        )

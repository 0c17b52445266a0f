"""Compares a whole run with its baseline, and offers the commands to rerun or accept it."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.result import CaseResult, Key, reaches
from pytest_llmeval.core.run import Run, RunInfo
from pytest_llmeval.core.settings.main import GateMode, Settings
from pytest_llmeval.gate.baseline import Baseline, BaselineEntry, SavedMetric
from pytest_llmeval.gate.changes import Change, causes, classify, drifted, flipped_checks
from pytest_llmeval.gate.drops import BlindSpot, Pair, Shift, blind_spots, shifts
from pytest_llmeval.gate.storage import RemovedCases

REGRESSION_SCHEMA = "llmeval.regression.v1"

_BLOCKING = {
    Change.ERROR: "ended in an error",
    Change.HARD_FAIL: "hit a hard fail",
    Change.REGRESSED: "regressed",
    Change.NEW_FAILURE: "new and failing",
    Change.LOST: "passed before, now skipped or removed",
}
_UNREMARKABLE = (Change.STILL_PASSING, Change.STILL_FAILING, Change.XFAIL, Change.SKIPPED)

_MOST_TESTS_NAMED = 30
_WORSE = (Change.ERROR, Change.HARD_FAIL, Change.REGRESSED, Change.NEW_FAILURE)
_UNCHECKED = {Change.LOST, Change.REMOVED, Change.NOT_SELECTED, Change.SKIPPED}


class Trend(Struct, frozen=True):
    suite: str
    name: str
    model: str
    before: float
    now: float
    verdict: Literal["better", "worse", "same"]

    @property
    def key(self) -> Key:
        return (self.suite, self.name, self.model)

    def __str__(self) -> str:
        return "same" if self.verdict == "same" else f"{self.now - self.before:+.3f} {self.verdict}"


def trends(run: Run, baseline: Baseline) -> Iterator[Trend]:
    renamed = run.models[0] if len(run.models) == len(baseline.models) == 1 else None
    saved = {(f.suite, f.name, renamed or f.model): f.value for f in baseline.metrics}
    for figure in run.info.metrics:
        before, now = saved.get(figure.key), SavedMetric.of(figure).value
        if figure.partial or before is None or now is None:
            continue
        better = (now > before) == (figure.goal.better == "higher")
        verdict: Literal["better", "worse"] = "better" if better else "worse"
        yield Trend(*figure.key, before, now, "same" if now == before else verdict)


def limit_reasons(run: Run, min_pass_rate: float | None) -> Iterator[str]:
    for figure in run.info.metrics:
        if breach := figure.breach:
            whose = f" of {figure.model}" * (len(run.models) > 1)
            yield f"{figure.goal.name}{whose} in {figure.goal.suite} {breach}"
    if not min_pass_rate or run.info.shard:
        return
    for model in dict.fromkeys(result.model for result in run.results):
        # Xfailed cases count, as on the leaderboard.
        tried = [r for r in run.results if r.model == model and r.status != "skipped"]
        passed = sum(result.status == "passed" for result in tried)
        if not reaches(passed / max(1, len(tried)), min_pass_rate):
            share = f"{passed} of {len(tried)}"
            yield f"{model} passes {share}, below min_pass_rate ({min_pass_rate:g})"


class CaseChange(Struct, frozen=True, kw_only=True, omit_defaults=True):
    suite: str
    id: str
    model: str
    change: Change
    blocking: bool = False
    """Whether this case alone fails the gate."""
    file: str
    line: int = 0
    listed_in: str = ""
    nodeid: str = ""
    score_before: float | None = None
    score: float | None = None
    output_before: str | None = None
    output: str | None = None
    flipped: list[str] = []
    """The checks that fail now, and did not before."""
    changed: list[str] = []
    """Which of the prompt, system prompt, parameters, model and checks are not as they were."""

    @property
    def key(self) -> Key:
        return (self.suite, self.id, self.model)


class Comparison(Struct, kw_only=True):
    """What the gate found. It is stored as `regression.json`."""

    schema: str = REGRESSION_SCHEMA
    baseline: str
    mode: GateMode = "strict"
    passed: bool
    reasons: list[str]
    """Why the gate failed."""
    limits: list[str] = []
    """Those of the reasons that no baseline would excuse."""
    compared: int
    model_changed: tuple[str, str] | None
    counts: dict[Change, int]
    shifts: list[Shift] = []
    blind_spots: list[BlindSpot] = []
    metrics: list[Trend] = []
    rerun: str | None = None
    """The command that runs just the cases that got worse."""
    accept: str | None = None
    """The command that makes this run's results the baseline."""
    cases: list[CaseChange]
    """Every case that is not as it was."""
    cannot_accept: str | None = None
    """Why the gate failed and there is no `accept`."""


def compare(
    run: Run, baseline: Baseline, name: str, project: Project, settings: Settings
) -> Comparison:
    strict = settings.gate == "strict"
    blocking = {c: words for c, words in _BLOCKING.items() if strict or c is not Change.REGRESSED}
    entries = baseline.entries_for(run.models)
    classified = [(result, classify(result, entries.get(result.key))) for result in run.results]
    absent = list(_absent(entries, run, project))
    counts = Counter([*(change for _, change in classified), *(case.change for case in absent)])
    pairs = [(entries[r.key], r) for r in run.results if r.checked and r.key in entries]
    measured = [pair for pair in pairs if _is_measured(pair, strict)]

    reasons = [f"{counts[change]} {words}" for change, words in blocking.items() if counts[change]]
    if not run.info.completed:
        reasons.append("the run is incomplete")
    # A shard is too small a sample to judge as a whole. Merging the shards does that.
    found = [] if run.info.shard else shifts(measured, settings)
    if not run.info.shard:
        if run.info.completed and not pairs:
            reasons.append("the run shares no checked case with the baseline")
        if strict and counts[Change.DRIFT] > settings.max_drift * len(pairs) + 1e-9:
            reasons.append(
                f"{counts[Change.DRIFT]} of {len(pairs)} drifted,"
                f" more than max_drift ({settings.max_drift:.0%})"
            )
        reasons += _drop_reasons(found, several_models=len(run.models) > 1, strict=strict)
    limits = list(limit_reasons(run, settings.min_pass_rate))
    reasons += limits
    changed = [
        _case_change(result, entries.get(result.key), change, change in blocking)
        for result, change in classified
        if change not in _UNREMARKABLE
    ]
    return Comparison(
        baseline=name,
        mode=settings.gate,
        passed=not reasons,
        reasons=reasons,
        limits=limits,
        compared=len(pairs),
        model_changed=_model_change(pairs),
        counts={change: counts[change] for change in Change if counts[change]},
        shifts=found,
        blind_spots=blind_spots(measured, found),
        metrics=list(trends(run, baseline)),
        cases=[*changed, *absent],
    )


def _is_measured(pair: Pair, strict: bool) -> bool:
    before, result = pair
    # Were only its falls left out, a flaky xfail's rises would hide the drops of other cases.
    excused = result.xfail is not None and "failed" in (before.status, result.status)
    return not excused and not (strict and drifted(result, before))


def _drop_reasons(found: Sequence[Shift], *, several_models: bool, strict: bool) -> Iterator[str]:
    """One line for each scope, though its pass rate and its score may both have dropped."""
    told: set[tuple[str, str | None]] = set()
    for shift in found:
        if shift.failed and (shift.model, shift.suite) not in told:
            told.add((shift.model, shift.suite))
            whose = f" of {shift.model}" if several_models else ""
            setting = f"max_{shift.measure.replace(' ', '_')}_drop"
            evidence = "" if strict else f", p = {shift.p_value:.2g}"
            yield (
                f"{shift.measure}{whose} {shift.scope} fell from {shift.before:.3f} to"
                f" {shift.now:.3f} ({setting} is {shift.limit:g}{evidence})"
            )


def _model_change(pairs: Sequence[Pair]) -> tuple[str, str] | None:
    renamed = next(((e.model, r.model) for e, r in pairs if e.model != r.model), None)
    before, now = ({str(pair[side].answered_model) for pair in pairs} for side in (0, 1))
    if renamed or not (before - now and now - before):
        return renamed
    return (", ".join(sorted(before - now)), ", ".join(sorted(now - before)))


def _case_change(
    result: CaseResult, before: BaselineEntry | None, change: Change, blocking: bool
) -> CaseChange:
    return CaseChange(
        suite=result.suite,
        id=result.id,
        model=result.model,
        change=change,
        blocking=blocking,
        file=result.file,
        line=result.line,
        listed_in=result.listed_in,
        nodeid=result.nodeid,
        score_before=before.score if before else None,
        score=result.score,
        output_before=before.output if before else None,
        output=result.output if result.checked else None,
        flipped=flipped_checks(result, before) if before else [],
        changed=causes(result, before) if before and result.checked else [],
    )


def _absent(entries: dict[Key, BaselineEntry], run: Run, project: Project) -> Iterator[CaseChange]:
    presence = RemovedCases(run, project)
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
            blocking=change is Change.LOST,
            file=entry.file,
            score_before=entry.score,
        )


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
    if not baseline or not comparison.reasons:
        return
    comparison.cannot_accept = _why_saving_cannot_help(comparison, info)
    if comparison.cannot_accept is None:
        name = baseline.split(":", 2)[-1] if baseline.startswith("git:") else baseline
        comparison.accept = _pytest([*info.paths, *info.options, "--save-baseline", name])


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


def _pytest(arguments: Sequence[str]) -> str:
    return shlex.join(["pytest", *arguments])

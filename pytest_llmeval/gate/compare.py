"""Compares a whole run with its baseline, and offers the commands to rerun or accept it."""

import shlex
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence

from msgspec import Struct, structs

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.result import CaseResult, Key
from pytest_llmeval.core.run import Run, RunInfo
from pytest_llmeval.core.settings.main import GateMode, Settings
from pytest_llmeval.gate.baseline import Baseline, BaselineEntry
from pytest_llmeval.gate.changes import (
    CaseChange,
    Change,
    causes,
    checks_changed,
    classify,
    drifted,
    flipped_checks,
    kinds_of,
)
from pytest_llmeval.gate.costs import CostChange
from pytest_llmeval.gate.drops import BlindSpot, Pair, Shift, blind_spots, cannot_fail, shifts
from pytest_llmeval.gate.findings import (
    KIND_MEANINGS,
    chance_notes,
    drop_notes,
    kind_notes,
    loss_notes,
)
from pytest_llmeval.gate.history import Point
from pytest_llmeval.gate.metric_limits import (
    Measure,
    Trend,
    built_in_metrics,
    changed_limits,
    limit_reasons,
    metric_drops,
    new_case_notes,
    trends,
    with_moved_suites,
)
from pytest_llmeval.gate.renames import Content, old_keys, under_new_keys
from pytest_llmeval.gate.selection import RemovedCases, chose_models
from pytest_llmeval.system.text import plural

REGRESSION_SCHEMA = "llmeval.regression.v1"

_BLOCKING = {
    Change.ERROR: "ended in an error",
    Change.HARD_FAIL: "hit a hard fail",
    Change.REGRESSED: "regressed",
    Change.NEW_FAILURE: "new and failing",
    Change.LOST: "passed before, now skipped or removed",
}
_UNREMARKABLE = (Change.STILL_PASSING, Change.STILL_FAILING, Change.XFAIL, Change.SKIPPED)

_TOO_SMALL = (
    "This paired gate is too small to fail: it would pass even if every case broke."
    " Use --llmeval-gate=confirm or strict."
)

_MOST_TESTS_NAMED = 30
_WORSE = (Change.ERROR, Change.HARD_FAIL, Change.REGRESSED, Change.NEW_FAILURE)
_UNCHECKED = {Change.LOST, Change.REMOVED, Change.NOT_SELECTED, Change.SKIPPED}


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
    notes: list[str] = []
    """What a reader of the verdict should also know."""
    too_small: bool = False
    """The paired test would have passed even if every case had broken."""
    history: list[Point] = []
    """The baseline's figures at its newest commits, and last those of this run."""
    history_note: str | None = None
    """Why this run is not among them."""
    costs: list[CostChange] = []

    @property
    def to_review(self) -> list[str]:
        """Count the changes that `fail_on` could forbid, and does not."""
        counted = (f"{self.counts[kind]} {kind}" for kind in KIND_MEANINGS if kind in self.counts)
        return [words for words in counted if words not in self.reasons]

    @property
    def blind_spots_to_tell(self) -> list[BlindSpot]:
        """The other gates fail on a single case, and so have none."""
        return self.blind_spots if self.mode == "paired" else []


def compare(
    run: Run,
    baseline: Baseline,
    name: str,
    project: Project,
    settings: Settings,
    measure: Measure = built_in_metrics,
) -> Comparison:
    strict, paired = settings.gate == "strict", settings.gate == "paired"
    blocking = {c: words for c, words in _BLOCKING.items() if not paired or c != Change.REGRESSED}
    blocking |= {kind: str(kind) for kind in KIND_MEANINGS if kind in settings.fail_on}
    saved = baseline.entries_for(run.models, run.results)
    presence = RemovedCases(run, project, baseline.cases)
    renamed = old_keys(saved, _contents(run), presence.was_renamed_away)
    entries = under_new_keys(saved, renamed)
    counts, cases = _changes(run, entries, blocking)
    absent = list(_absent(saved, renamed, run, presence))
    counts.update(case.change for case in absent)
    baseline = with_moved_suites(baseline, renamed)
    if other_limits := list(changed_limits(run, baseline)):
        counts[Change.CHECKS_CHANGED] += len(other_limits)
    pairs = [(entries[r.key], r) for r in run.results if r.checked and r.key in entries]
    measured = [pair for pair in pairs if _is_measured(pair, strict)]
    several = len(run.models) > 1

    reasons = [f"{counts[change]} {words}" for change, words in blocking.items() if counts[change]]
    if not run.info.completed:
        reasons.append("the run is incomplete")
    # A shard is too small a sample to judge as a whole. Merging the shards does that.
    found = [] if run.info.shard else shifts(measured, settings)
    if not run.info.shard:
        if run.info.completed and not pairs:
            reasons.append(_nothing_shared(counts))
        if not paired and counts[Change.DRIFT] > settings.max_drift * len(pairs) + 1e-9:
            reasons.append(
                f"{counts[Change.DRIFT]} of {len(pairs)} drifted,"
                f" more than max_drift ({settings.max_drift:.0%})"
            )
        reasons += _drop_reasons(found, several_models=several, strict=strict)
    metrics = list(trends(run, baseline, entries, measure))
    reasons += metric_drops(run, metrics, pairs)
    limits = list(limit_reasons(run, settings.min_pass_rate))
    reasons += limits
    fallen = [(e, r) for e, r in measured if (r.score or 0.0) < e.score] if reasons else []
    too_small = paired and cannot_fail(measured, found)
    notes = [
        *([_TOO_SMALL] if too_small else []),
        *kind_notes(cases, several),
        *(f"{Change.CHECKS_CHANGED}: {change}" for change in other_limits),
        *new_case_notes(metrics),
        *loss_notes(absent, run),
        *drop_notes(found, measured, several),
        *chance_notes(cases, fallen, settings.gate),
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
        metrics=metrics,
        cases=[*cases, *absent],
        notes=notes,
        too_small=too_small,
    )


def _contents(run: Run) -> Iterator[Content]:
    yield from (Content(*case) for case in run.info.unchecked)
    for result in run.results:
        if result.checked:
            yield Content.of(result.suite, result.id, result.fingerprint, _first_prompt(result))


def _first_prompt(result: CaseResult) -> str:
    return result.trace.turns[0].prompt if result.trace else result.prompt


def _changes(
    run: Run, entries: Mapping[Key, BaselineEntry], blocking: Container[Change]
) -> tuple[Counter[Change], list[CaseChange]]:
    """Count the kinds of change, and describe each case that is not as it was."""
    counts, cases = Counter[Change](), []
    for result in run.results:
        before = entries.get(result.key)
        change, kinds = classify(result, before), kinds_of(result, before)
        if kinds and result.checked and change in _UNREMARKABLE:
            change = kinds[0]
        counts.update(every := {change, *kinds})
        if change not in _UNREMARKABLE:
            blocks = any(kind in blocking for kind in every)
            cases.append(_case_change(result, before, change, kinds, blocks))
    return counts, cases


def _nothing_shared(counts: Counter[Change]) -> str:
    reason = "the run shares no checked case with the baseline"
    if not counts[Change.NEW]:
        return reason
    return (
        f"{reason}, only {plural(counts[Change.NEW], 'new passing case')}."
        " Run new cases without --baseline, or save them into it"
    )


def _is_measured(pair: Pair, strict: bool) -> bool:
    before, result = pair
    # Were only its falls left out, a flaky xfail's rises would hide the drops of other cases.
    if result.xfail is not None and "failed" in (before.status, result.status):
        return False
    if checks_changed(result, before) and before.status == result.status:
        # Its score has moved with its checks, as when a passing one is taken from a failing case.
        no_worse = result.status == "failed" and not flipped_checks(result, before)
        if no_worse or result.output == before.output:
            return False
    return not (strict and drifted(result, before))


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
    result: CaseResult,
    before: BaselineEntry | None,
    change: Change,
    kinds: list[Change],
    blocking: bool,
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
        kinds=kinds,
        renamed_from=f"{before.suite}::{before.id}" if before and Change.RENAMED in kinds else None,
    )


def _absent(
    saved: Mapping[Key, BaselineEntry], renamed: Mapping[Key, Key], run: Run, presence: RemovedCases
) -> Iterator[CaseChange]:
    """Describe the baseline's entries that no result was compared with."""
    ran = {result.key for result in run.results}
    new_keys, models_chosen = {old: new for new, old in renamed.items()}, chose_models(run.info)
    for key, entry in saved.items():
        displaced = key in renamed and key not in new_keys  # Another row has its number now.
        if new_keys.get(key, key) in ran and not displaced:
            continue
        suite, case_id, model = new_keys.get(key, key)
        change = Change.NOT_SELECTED
        if displaced or presence.is_removed(structs.replace(entry, suite=suite, id=case_id), model):
            lost = entry.status == "passed" and (model in run.models or not models_chosen)
            change = Change.LOST if lost else Change.REMOVED
        yield CaseChange(
            suite=suite,
            id=f"{case_id} (as it was)" if displaced else case_id,
            model=model,
            change=change,
            blocking=change is Change.LOST,
            file=entry.file,
            score_before=entry.score,
        )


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

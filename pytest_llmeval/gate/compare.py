"""Compares a whole run with its baseline: each case by `decide`, and then the run's figures."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, structs

from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.result import CaseResult, Key
from pytest_llmeval.core.run import Run
from pytest_llmeval.core.settings.main import GateMode, Settings
from pytest_llmeval.gate import findings
from pytest_llmeval.gate.baseline import Baseline, BaselineEntry, Pair, tools_of
from pytest_llmeval.gate.blame import (
    causes,
    drifted,
    masked_alike,
    new_failures,
    same_answer,
    same_checks,
)
from pytest_llmeval.gate.calls import parted_at
from pytest_llmeval.gate.changes import (
    CaseChange,
    Change,
    Outcome,
    Policy,
    decide,
    flipped_checks,
)
from pytest_llmeval.gate.costs import CaseCost, CostChange, cost_changes, cost_reasons
from pytest_llmeval.gate.drops import (
    BlindSpot,
    Shift,
    blind_spots,
    drop_reasons,
    shifts,
    too_small,
)
from pytest_llmeval.gate.history import Point
from pytest_llmeval.gate.metric_limits import (
    Measure,
    Trend,
    built_in_metrics,
    changed_limits,
    compare_metrics,
    limit_reasons,
    new_case_notes,
    with_moved_suites,
)
from pytest_llmeval.gate.renames import Content, old_keys, under_new_keys
from pytest_llmeval.gate.selection import RemovedCases, chose_models
from pytest_llmeval.system.text import plural

REGRESSION_SCHEMA = "llmeval.regression.v1"

_REASONS = {
    Change.ERROR: "ended in an error",
    Change.HARD_FAIL: "hit a hard fail",
    Change.REGRESSED: "regressed",
    Change.NEW_FAILURE: "new and failing",
    Change.LOST: "passed before, now skipped or removed",
    **{kind: str(kind) for kind in findings.KIND_MEANINGS},
}
_UNREMARKABLE = (Change.STILL_PASSING, Change.STILL_FAILING, Change.XFAIL, Change.SKIPPED)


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
    """Only in older runs: a paired test that could not fail let a regression pass."""
    history: list[Point] = []
    """The baseline's figures at its newest commits, and last those of this run."""
    history_note: str | None = None
    """Why this run is not among them."""
    costs: list[CostChange] = []

    @property
    def to_review(self) -> list[str]:
        """What fails no gate, and is named in its verdict all the same."""
        counts, kinds = self.counts, findings.KIND_MEANINGS
        counted = [f"{counts[kind]} {kind}" for kind in kinds if kind in counts]
        found = [words for words in counted if words not in self.reasons]
        found += dict.fromkeys(c.headline for c in self.costs if c.large and not c.failed)
        if Change.NOT_SELECTED in counts:
            found.append(f"{counts[Change.NOT_SELECTED]:,} not selected")
        return found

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
    mode, several = settings.gate, len(run.models) > 1
    saved = baseline.entries_for(run.models, run.results)
    presence = RemovedCases(run, project, baseline.cases)
    renamed = old_keys(saved, _contents(run), presence.was_renamed_away)
    entries = under_new_keys(saved, renamed)
    counts, blocking, cases = _changes(run, entries, Policy(name, settings=settings))
    absent = list(_absent(saved, renamed, run, presence))
    counts.update(case.change for case in absent)
    blocking.update(case.change for case in absent if case.blocking)
    baseline = with_moved_suites(baseline, renamed)
    if other_limits := list(changed_limits(run, baseline)):
        counts[Change.CHECKS_CHANGED] += len(other_limits)
        if Change.CHECKS_CHANGED in settings.fail_on:
            blocking[Change.CHECKS_CHANGED] += len(other_limits)
    reasons = [f"{blocking[kind]} {words}" for kind, words in _REASONS.items() if blocking[kind]]
    if not run.info.completed:
        reasons.append("the run is incomplete")

    pairs = [(entries[r.key], r) for r in run.results if r.checked and r.key in entries]
    # A shard is too small a sample to judge as a whole. Merging the shards does that.
    whole = [] if run.info.shard else pairs
    if run.info.completed and not run.info.shard and not pairs:
        reasons.append(_nothing_shared(counts))
    if whole and mode != "paired" and counts[Change.DRIFT] > settings.max_drift * len(pairs) + 1e-9:
        reasons.append(
            f"{counts[Change.DRIFT]} of {len(pairs)} drifted,"
            f" more than max_drift ({settings.max_drift:.0%})"
        )
    measured = [pair for pair in whole if _is_measured(pair, mode)]
    found = shifts(measured, settings)
    reasons += drop_reasons(found, mode, several)
    if mode == "paired":
        reasons += _beyond_the_test(cases, too_small(measured, found))
    costs = list(cost_changes(whole, settings.max_cost_increase))
    reasons += cost_reasons(costs, whole, settings.max_cost_increase, several)
    metrics, drops = compare_metrics(run, baseline, entries, measure, settings.max_score_drop)
    limits = list(limit_reasons(run, settings.min_pass_rate))
    reasons += [*drops, *limits]
    return Comparison(
        baseline=name,
        mode=mode,
        passed=not reasons,
        reasons=reasons,
        limits=limits,
        compared=len(pairs),
        model_changed=_model_change(pairs),
        counts={change: counts[change] for change in Change if counts[change]},
        shifts=found,
        blind_spots=blind_spots(measured, found),
        metrics=metrics,
        costs=costs,
        cases=mask_secrets([*cases, *absent]),
        notes=[
            *findings.kind_notes(cases, several),
            *(f"{Change.CHECKS_CHANGED}: {change}" for change in other_limits),
            *new_case_notes(metrics),
            *findings.loss_notes(absent, run),
            *findings.drop_notes(found, measured, several),
            *findings.flaky_notes(cases),
        ],
    )


def _contents(run: Run) -> Iterator[Content]:
    yield from (Content(*case) for case in run.info.unchecked)
    for result in run.results:
        if result.checked:
            yield Content.of(result.suite, result.id, result.fingerprint, _first_prompt(result))


def _first_prompt(result: CaseResult) -> str:
    return result.trace.turns[0].prompt if result.trace else result.prompt


def _changes(
    run: Run, entries: Mapping[Key, BaselineEntry], policy: Policy
) -> tuple[Counter[Change], Counter[Change], list[CaseChange]]:
    """Count the changes, and those that block, and describe each case that is not as it was."""
    counts, blocking, cases = Counter[Change](), Counter[Change](), []
    for result in run.results:
        before = entries.get(result.key)
        outcome = decide(result, before, policy)
        change = outcome.change
        if outcome.kinds and result.checked and change in _UNREMARKABLE:
            change = outcome.kinds[0]
        for kind in {change, *outcome.kinds}:
            counts[kind] += 1
        if change not in _UNREMARKABLE or (change is Change.STILL_FAILING and result.missed):
            blocking.update(outcome.blocking)
            cases.append(_case_change(result, before, change, outcome))
    return counts, blocking, cases


def _beyond_the_test(cases: Sequence[CaseChange], models: set[str]) -> Iterator[str]:
    """A regression cannot be left to a paired test that has too few cases to ever fail."""
    left = [case for case in cases if case.model in models and not case.blocking]
    if count := sum(c.change is Change.REGRESSED or Change.WORSE in c.kinds for c in left):
        yield (
            f"{count} got worse, and the suite is too small for a paired test to tell that from"
            " chance. Use --llmeval-gate=confirm"
        )


def _nothing_shared(counts: Counter[Change]) -> str:
    reason = "the run shares no checked case with the baseline"
    if not counts[Change.NEW]:
        return reason
    return (
        f"{reason}, only {plural(counts[Change.NEW], 'new passing case')}."
        " Run new cases without --baseline, or save them into it"
    )


def _is_measured(pair: Pair, mode: GateMode) -> bool:
    before, result = pair
    # Were only its falls left out, a flaky xfail's rises would hide the drops of other cases.
    if result.xfail is not None and not before.status == result.status == "passed":
        return False
    if mode == "strict" and before.status == "flaky":
        return False
    if before.status == result.status and (result.not_run or not same_checks(result, before)):
        # Its score has moved with its checks, as when one is removed, or could not be run.
        no_worse = result.status == "failed" and not new_failures(result, before)
        if no_worse or same_answer(result, before):
            return False
    return mode == "paired" or not drifted(result, before)


def _model_change(pairs: Sequence[Pair]) -> tuple[str, str] | None:
    renamed = next(((e.model, r.model) for e, r in pairs if e.model != r.model), None)
    before, now = ({str(pair[side].answered_model) for pair in pairs} for side in (0, 1))
    if renamed or not (before - now and now - before):
        return renamed
    return (", ".join(sorted(before - now)), ", ".join(sorted(now - before)))


def _case_change(
    result: CaseResult, before: BaselineEntry | None, change: Change, outcome: Outcome
) -> CaseChange:
    case = CaseChange(
        suite=result.suite,
        id=result.id,
        model=result.model,
        change=change,
        blocking=bool(outcome.blocking),
        file=result.file,
        line=result.line,
        listed_in=result.listed_in,
        nodeid=result.nodeid,
        score_before=before.shown_score if before else None,
        score=result.score,
        output_before=before.output if before else None,
        output=result.output if result.checked else None,
        kinds=list(outcome.kinds),
    )
    if before is None or not result.checked:
        return case
    cost, other_tools = CaseCost.of(before, result), Change.TOOLS_CHANGED in outcome.kinds
    output, output_before = masked_alike(result.output, before.output)
    return structs.replace(
        case,
        output=output,
        output_before=output_before,
        flipped=flipped_checks(result, before),
        changed=causes(result, before),
        renamed_from=f"{before.suite}::{before.id}" if Change.RENAMED in outcome.kinds else None,
        tools_before=list(before.tools or ()) if other_tools else [],
        tools=list(tools_of(result)) if other_tools else [],
        calls_before=before.calls,
        parted_at=parted_at(result, before.calls),
        tokens_before=cost.tokens_before,
        tokens=cost.tokens,
        cost_before=cost.cost_before or None,
        cost=cost.cost or None,
    )


def _absent(
    saved: Mapping[Key, BaselineEntry], renamed: Mapping[Key, Key], run: Run, presence: RemovedCases
) -> Iterator[CaseChange]:
    """Describe the baseline's entries that no result was compared with."""
    ran = {result.key for result in run.results}
    new_keys, models_chosen = {old: new for new, old in renamed.items()}, chose_models(run.info)
    unreached = set(run.info.unreached)
    for key, entry in saved.items():
        displaced = key in renamed and key not in new_keys  # Another row has its number now.
        if new_keys.get(key, key) in ran and not displaced:
            continue
        suite, case_id, model = new_keys.get(key, key)
        change = Change.NOT_REACHED if (suite, case_id) in unreached else Change.NOT_SELECTED
        if displaced or presence.is_removed(structs.replace(entry, suite=suite, id=case_id), model):
            lost = entry.can_pass and (model in run.models or not models_chosen)
            change = Change.LOST if lost else Change.REMOVED
        is_gone = change in (Change.LOST, Change.REMOVED)
        yield CaseChange(
            suite=suite,
            id=f"{case_id} (as it was)" if displaced else case_id,
            model=model,
            change=change,
            blocking=change is Change.LOST,
            file=entry.file,
            score_before=entry.shown_score,
            output_before=entry.output if is_gone else None,
            prompt=entry.prompt if is_gone else "",
        )

"""Compares a whole run with its baseline: each case, and then the run's figures."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.result import Key
from pytest_llmeval.core.run import Run
from pytest_llmeval.core.settings.main import GateMode, Settings
from pytest_llmeval.gate.baseline import Baseline, BaselineEntry, Pair, case_name
from pytest_llmeval.gate.decision import AS_IT_WAS, CaseChange, Change, Policy
from pytest_llmeval.gate.history import Point
from pytest_llmeval.gate.limits import (
    MOST_NAMED,
    BlindSpot,
    CostChange,
    Drops,
    Shift,
    broken_limits,
    compare_costs,
)
from pytest_llmeval.gate.matching import Content, RemovedCases, old_keys, under_new_keys
from pytest_llmeval.gate.metrics import (
    Measure,
    Trend,
    built_in_metrics,
    changed_limits,
    compare_metrics,
    saved_metrics,
)
from pytest_llmeval.system.text import listing, plural

REGRESSION_SCHEMA = "llmeval.regression.v1"

NAMED_IN_NOTES = {
    Change.WORSE: "failed before, and now a further check fails",
    Change.CHECKS_CHANGED: "the checks are not those of the baseline",
    Change.NEWLY_XFAILED: "newly marked xfail",
    Change.FLAKY: "failed and then passed on a fresh sample",
}
_FOR_REVIEW = (Change.WORSE, Change.CHECKS_CHANGED, Change.NEWLY_XFAILED)
"""The verdict counts these under the names that `fail_on` has for them."""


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
    def got_worse(self) -> list[CaseChange]:
        return [case for case in self.cases if case.got_worse]

    @property
    def to_review(self) -> list[str]:
        """What fails no gate, and is named in its verdict all the same."""
        counted = [f"{self.counts[kind]} {kind}" for kind in _FOR_REVIEW if kind in self.counts]
        found = [words for words in counted if words not in self.reasons]
        found += dict.fromkeys(c.headline for c in self.costs if c.large and not c.failed)
        if Change.NOT_SELECTED in self.counts:
            found.append(f"{self.counts[Change.NOT_SELECTED]:,} not selected")
        return found

    @property
    def blind_spots_to_tell(self) -> list[BlindSpot]:
        """Older runs stored some under every gate, though only the paired one has any."""
        return self.blind_spots if self.mode == "paired" else []


def compare(
    run: Run,
    baseline: Baseline,
    name: str,
    project: Project,
    settings: Settings,
    measure: Measure = built_in_metrics,
) -> Comparison:
    saved = baseline.entries_for(run.models, run.results)
    removed = RemovedCases(run, project, baseline.cases)
    renamed = old_keys(saved, _contents(run), removed.was_renamed_away)
    entries = under_new_keys(saved, renamed)
    pairs = [(entries[r.key], r) for r in run.results if r.checked and r.key in entries]

    cases, counts = _decide(run, Policy(name, entries, settings=settings))
    absent = list(_absent(run, saved, renamed, removed))
    counts.update(case.change for case in absent)
    blocking = Counter(kind for case in [*cases, *absent] for kind in case.blocked_by)
    metrics = saved_metrics(run, baseline, renamed)
    other_limits = changed_limits(run, metrics)
    counts[Change.CHECKS_CHANGED] += len(other_limits)
    if Change.CHECKS_CHANGED in settings.fail_on:
        blocking[Change.CHECKS_CHANGED] += len(other_limits)

    # A shard is too small a sample to judge as a whole. Merging the shards does that.
    whole = [] if run.info.shard else pairs
    drops = Drops(whole, run, settings)
    costs, cost_reasons = compare_costs(whole, run, settings.max_cost_increase)
    trends, metric_reasons = compare_metrics(run, metrics, entries, measure, settings)
    limits = list(broken_limits(run, settings.min_pass_rate))
    reasons = [
        *_case_reasons(blocking),
        *_run_reasons(run, len(pairs), counts, settings),
        *drops.reasons,
        *_beyond_the_test(cases, drops.untestable),
        *cost_reasons,
        *metric_reasons,
        *limits,
    ]
    notes = [
        *_case_notes(cases, run),
        *(f"{Change.CHECKS_CHANGED}: {change}" for change in other_limits),
        *_new_case_notes(trends),
        *_loss_notes(absent, run),
        *drops.notes,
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
        shifts=drops.shifts,
        blind_spots=drops.blind_spots,
        metrics=trends,
        costs=costs,
        cases=mask_secrets([*cases, *absent]),
        notes=notes,
    )


def _contents(run: Run) -> Iterator[Content]:
    yield from (Content(*case) for case in run.info.unchecked)
    for result in run.results:
        if result.checked:
            first_prompt = result.trace.turns[0].prompt if result.trace else result.prompt
            yield Content.of(result.suite, result.id, result.fingerprint, first_prompt)


def _decide(run: Run, policy: Policy) -> tuple[list[CaseChange], Counter[Change]]:
    """Give the cases that are not as they were, and count the changes of all."""
    cases = []
    counts = Counter[Change]()
    for result in run.results:
        case = policy.decide(result)
        for kind in {case.change, *case.kinds}:
            counts[kind] += 1
        is_missed_otherwise = case.change is Change.STILL_FAILING and result.missed
        if case.change not in AS_IT_WAS or is_missed_otherwise:
            cases.append(case)
    return cases, counts


def _absent(
    run: Run, saved: Mapping[Key, BaselineEntry], renamed: Mapping[Key, Key], removed: RemovedCases
) -> Iterator[CaseChange]:
    """Describe the baseline's entries that no result was compared with."""
    ran = {result.key for result in run.results}
    new_keys = {old: new for new, old in renamed.items()}
    unreached = set(run.info.unreached)
    for old_key, entry in saved.items():
        displaced = old_key in renamed and old_key not in new_keys  # Another row has its number.
        key = new_keys.get(old_key, old_key)
        if key in ran and not displaced:
            continue
        suite, case_id, model = key
        is_gone = displaced or removed.is_removed(key, entry.file)
        is_lost = is_gone and entry.can_pass
        if removed.models_were_chosen and model not in run.models:
            is_lost = False
        if is_gone:
            change = Change.LOST if is_lost else Change.REMOVED
        else:
            change = Change.NOT_REACHED if (suite, case_id) in unreached else Change.NOT_SELECTED
        yield CaseChange(
            suite=suite,
            id=f"{case_id} (as it was)" if displaced else case_id,
            model=model,
            change=change,
            blocking=is_lost,
            blocked_by=[change] if is_lost else [],
            file=entry.file,
            prompt=entry.prompt if is_gone else "",
            score_before=entry.shown_score,
            output_before=entry.output if is_gone else None,
        )


def _model_change(pairs: Sequence[Pair]) -> tuple[str, str] | None:
    for entry, result in pairs:
        if entry.model != result.model:
            return entry.model, result.model
    before = {str(entry.answered_model) for entry, _ in pairs}
    now = {str(result.answered_model) for _, result in pairs}
    if before - now and now - before:
        return ", ".join(sorted(before - now)), ", ".join(sorted(now - before))
    return None


def _case_reasons(blocking: Counter[Change]) -> Iterator[str]:
    for change in Change:
        if blocking[change]:
            yield f"{blocking[change]} {change if change in _FOR_REVIEW else change.heading}"


def _run_reasons(
    run: Run, compared: int, counts: Counter[Change], settings: Settings
) -> Iterator[str]:
    if not run.info.completed:
        yield "the run is incomplete"
    if run.info.shard:
        return
    if run.info.completed and not compared:
        reason = "the run shares no checked case with the baseline"
        if counts[Change.NEW]:
            reason += f", only {plural(counts[Change.NEW], 'new passing case')}."
            reason += " Run new cases without --baseline, or save them into it"
        yield reason
    drifted = counts[Change.DRIFT]
    if settings.gate != "paired" and drifted > settings.max_drift * compared + 1e-9:
        yield f"{drifted} of {compared} drifted, more than max_drift ({settings.max_drift:.0%})"


def _beyond_the_test(cases: Sequence[CaseChange], models: set[str]) -> Iterator[str]:
    """A regression cannot be left to a paired test that has too few cases to ever fail."""
    left = [case for case in cases if case.model in models and not case.blocking]
    count = sum(case.change is Change.REGRESSED or Change.WORSE in case.kinds for case in left)
    if count:
        yield (
            f"{count} got worse, and the suite is too small for a paired test to tell that from"
            " chance. Use --llmeval-gate=confirm"
        )


def _case_notes(cases: Sequence[CaseChange], run: Run) -> Iterator[str]:
    for kind, meaning in NAMED_IN_NOTES.items():
        own = [case for case in cases if kind in (case.change, *case.kinds)]
        if own:
            names = [case_name(case.key, len(run.models) > 1) for case in own]
            yield f"{kind} ({len(names):,}), {meaning}: {listing(names, MOST_NAMED)}"


def _new_case_notes(trends: Sequence[Trend]) -> Iterator[str]:
    for suite, count in {t.suite: t.new_left_out for t in trends if t.new_left_out}.items():
        yield (
            f"The metrics of {suite} are compared with the baseline without its"
            f" {plural(count, 'new case')}."
        )


def _loss_notes(absent: Sequence[CaseChange], run: Run) -> Iterator[str]:
    """Explain the cases that are lost, though they are still in their files."""
    lost = [case for case in absent if case.change is Change.LOST]
    if files := sorted({case.file for case in lost}.intersection(run.info.dropped_files)):
        yield (
            f"pytest did not collect {listing(files, MOST_NAMED)}, though the command line asked"
            " for it. Look for collect_ignore or importorskip in a conftest.py."
        )
    unselected = set(run.info.unselected)
    if names := sorted({case_name(case.key) for case in lost if case.key[:2] in unselected}):
        yield f"A conftest.py or a plugin took these out of the run: {listing(names, MOST_NAMED)}"
    ran = {result.key[:2] for result in run.results}
    if models := sorted({case.model for case in lost if case.key[:2] in ran} - set(run.models)):
        yield (
            f"The baseline has {listing(models)}, which the settings no longer run."
            " To leave a model out of one run, name the others with --llmeval-model."
        )

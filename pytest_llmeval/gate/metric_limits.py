"""Holds suite metrics to their limits and to the baseline, and the pass rate to its floor."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct, structs

from pytest_llmeval.core.result import CaseResult, Key, reaches
from pytest_llmeval.core.run import MetricSpec, MetricValue, Run, RunInfo
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.engine.suite_metrics import metric_values
from pytest_llmeval.gate.baseline import Baseline, BaselineEntry, SavedMetric, rounded
from pytest_llmeval.gate.blame import same_answer
from pytest_llmeval.gate.drops import FALSE_ALARM_RATE
from pytest_llmeval.gate.statistics import mcnemar
from pytest_llmeval.system.text import listing, plural

Measure = Callable[[Run], list[MetricValue]]
Values = dict[Key, float | None]
Scope = tuple[str, str]
"""Suite and model."""

_OF_THE_CASE = (
    *("suite", "id", "model", "file", "line", "listed_in", "messages", "targets", "tags"),
    *("category", "difficulty", "metadata", "description", "context"),
)
"""What a result repeats of its case. An entry does not keep it."""


class Trend(Struct, frozen=True, omit_defaults=True):
    suite: str
    name: str
    model: str
    before: float
    now: float
    verdict: Literal["better", "worse", "same"]
    new_left_out: int = 0
    """The suite's cases that the baseline lacks, and that `now` is worked out without."""
    limit: float | None = None
    """Its `max_drop`, or for a share that has none, `max_score_drop`."""

    @property
    def key(self) -> Key:
        return (self.suite, self.name, self.model)

    @property
    def failed(self) -> bool:
        return self.limit is not None and self.is_worse_by_over(self.limit)

    def is_worse_by_over(self, limit: float) -> bool:
        return self.verdict == "worse" and not reaches(limit, abs(self.now - self.before))

    def __str__(self) -> str:
        return "same" if self.verdict == "same" else f"{self.now - self.before:+.3f} {self.verdict}"


def built_in_metrics(run: Run) -> list[MetricValue]:
    """Work out the metrics that take none of the project's code."""
    return metric_values(run, builtin_registry(), lambda role: None)


def as_run(baseline: Baseline, name: str) -> Run:
    """Turn a baseline into a run, which has no timings or passed checks."""
    results = [entry.as_result() for entry in baseline.cases]
    models = {model: model for model in sorted(baseline.models)}
    for result in results if len(models) > 1 else ():
        result.nodeid = f"{result.file}::{result.model}::{result.id}"
    info = RunInfo(run_id=name, started="", completed=True, selected=len(results), models=models)
    files = {entry.suite: entry.file for entry in baseline.cases}
    saved = {metric.key: metric for metric in baseline.metrics}
    goals = {key: metric.goal(files.get(metric.suite, "")) for key, metric in saved.items()}
    info.goals = list({key[:2]: goal for key, goal in goals.items()}.values())
    is_stale = any(metric.stale for metric in saved.values())
    rebuilt = _measured(info, results, built_in_metrics) if is_stale else {}
    for key, metric in saved.items():
        value = rebuilt.get(key) if metric.stale else metric.value
        info.metrics.append(MetricValue(goals[key], metric.model, value, 0))
    return Run(info, results)


def with_values(baseline: Baseline) -> list[SavedMetric]:
    """Give a baseline's metrics. Those that are stale are worked out from its entries."""
    if not any(metric.stale for metric in baseline.metrics):
        return baseline.metrics
    return [SavedMetric.of(figure) for figure in as_run(baseline, "").info.metrics]


def _measured(info: RunInfo, results: list[CaseResult], measure: Measure) -> Values:
    figures = measure(Run(structs.replace(info, problems=[]), results)) if results else []
    return {figure.key: rounded(figure.value) for figure in figures}


def compare_metrics(
    run: Run,
    baseline: Baseline,
    entries: Mapping[Key, BaselineEntry],
    measure: Measure,
    max_score_drop: float,
) -> tuple[list[Trend], list[str]]:
    """Give each metric's trend, and the reasons to fail the gate."""
    if run.info.shard or not run.info.completed or not run.info.metrics:
        return [], []
    saved = _saved_metrics(run, baseline)
    sides = _Sides(run, saved, entries, measure)
    trends, reasons = [], []
    for figure in run.info.metrics:
        goal, scope = figure.goal, (figure.goal.suite, figure.model)
        whose = f" of {figure.model}" if len(run.models) > 1 else ""
        name = f"{goal.title}{whose} in {goal.suite}"
        before, now = sides.before.get(figure.key), sides.now.get(figure.key)
        limit = goal.max_drop
        if limit is None and _is_a_share(goal, before, figure.value):
            limit = max_score_drop
            if figure.value is not None and _fell_by_chance(
                goal, sides.shared.get(scope, ()), entries
            ):
                limit = None
        is_shared = figure.key in saved and scope in sides.shared
        if is_shared and before is not None and now is not None:
            better = (now > before) == (goal.better == "higher")
            verdict: Literal["better", "worse"] = "better" if better else "worse"
            trend = Trend(*figure.key, before, now, "same" if now == before else verdict)
            trends.append(structs.replace(trend, new_left_out=sides.new[scope], limit=limit))
            if trends[-1].failed:
                reasons.append(f"{name} {_fall(trends[-1], goal, sides.shared[scope], entries)}")
        elif limit is None or figure.partial:
            continue
        elif figure.value is None and (goal.max_drop is not None or before is not None):
            reasons.append(f"{name} is not available, and its drop is limited")
        elif is_shared and figure.key not in sides.before:
            reasons.append(
                f"{name} cannot be worked out from the baseline's entries. Save it again"
            )
        elif is_shared and before is not None:
            reasons.append(
                f"{name} cannot be worked out here without the new cases."
                " Run pytest with --baseline"
            )
    return trends, reasons


class _Sides:
    """The values of the baseline and of a run, on the same cases.

    New cases are left out, so that they neither hide a drop nor make one. A case that was not
    selected counts as its entry has it, so that a selection hides no drop either.
    """

    def __init__(
        self,
        run: Run,
        saved: Mapping[Key, SavedMetric],
        entries: Mapping[Key, BaselineEntry],
        measure: Measure,
    ) -> None:
        self.shared: dict[Scope, list[CaseResult]] = {}
        self.new = Counter[Scope]()
        scopes = {(suite, model) for suite, _, model in saved}
        partial = {(f.goal.suite, f.model) for f in run.info.metrics if f.partial}
        unstored = partial | {(key[0], key[2]) for key, metric in saved.items() if metric.stale}
        for result in [*run.results, *_not_selected(run, entries, partial)]:
            if (scope := (result.suite, result.model)) not in scopes:
                continue
            if result.key not in entries and (result.checked or scope in unstored):
                self.new[scope] += 1
            else:
                self.shared.setdefault(scope, []).append(result)

        again = {*self.new, *partial}
        whole = (f for f in run.info.metrics if (f.goal.suite, f.model) not in again)
        self.now = {figure.key: rounded(figure.value) for figure in whole}
        self.now |= _measured(run.info, self._results(again), measure)
        self.before = _from_entries(run.info, self._results(unstored), entries, measure, self.now)
        for key, metric in saved.items():
            if not metric.stale and (key[0], key[2]) not in partial:
                self.before[key] = metric.value

    def _results(self, scopes: Iterable[Scope]) -> list[CaseResult]:
        return [result for scope in scopes for result in self.shared.get(scope, ())]


def _not_selected(
    run: Run, entries: Mapping[Key, BaselineEntry], scopes: Container[Scope]
) -> Iterator[CaseResult]:
    ran = {result.key for result in run.results}
    for (suite, case_id, model), entry in entries.items():
        if (suite, model) in scopes and (suite, case_id, model) not in ran:
            yield structs.replace(entry.as_result(), suite=suite, id=case_id, model=model)


def _saved_metrics(run: Run, baseline: Baseline) -> dict[Key, SavedMetric]:
    renamed = run.models[0] if len(run.models) == len(baseline.models) == 1 else None
    return {(saved.suite, saved.name, renamed or saved.model): saved for saved in baseline.metrics}


def _is_a_share(goal: MetricSpec, *values: float | None) -> bool:
    """The project's own metrics declare no range, so they are known by their values."""
    if goal.summary == "built-in" and (kind := builtin_registry().suite_metrics.get(goal.name)):
        return kind.at_most == 1
    return all(0 <= value <= 1 for value in values if value is not None)


def _fell_by_chance(
    goal: MetricSpec, results: Sequence[CaseResult], entries: Mapping[Key, BaselineEntry]
) -> bool:
    """Whether each case that went wrong was right on a fresh sample, and they are not too many."""
    kind = builtin_registry().suite_metrics.get(goal.name)
    if not (kind and kind.bind):  # It does not compare each case with what that expects.
        return False
    pairs = [(entries[result.key], result) for result in results if result.key in entries]
    moved = [
        now
        for then, now in pairs
        if then.was_right and (then.predictions, then.measures) != (now.predictions, now.measures)
    ]
    mended = sum(
        not then.was_right and now.status == "passed" and not now.missed for then, now in pairs
    )
    is_few = mcnemar(len(moved), mended) > FALSE_ALARM_RATE / 2
    return bool(moved) and is_few and all(result.flaky for result in moved)


def _from_entries(
    info: RunInfo,
    results: list[CaseResult],
    entries: Mapping[Key, BaselineEntry],
    measure: Measure,
    now: Values,
) -> Values:
    """Work out the baseline's values from the entries of these results, where they hold enough.

    They do if the results, cut down to entries, still give the values that they gave `now`.
    """

    def restored(entry: BaselineEntry, result: CaseResult) -> CaseResult:
        facts = {name: getattr(result, name) for name in _OF_THE_CASE}
        return structs.replace(entry.as_result(), **facts)

    def lacks_measures(result: CaseResult) -> bool:
        entry = entries[result.key]
        is_of_first_format = entry.tools is None
        return is_of_first_format or not entry.measures.keys() >= result.measures.keys()

    lacking = {(result.suite, result.model) for result in results if lacks_measures(result)}
    results = [r for r in results if r.checked and (r.suite, r.model) not in lacking]
    cut_down = [restored(BaselineEntry.of(r, for_metrics=True), r) for r in results]
    again = _measured(info, cut_down, measure)
    before = _measured(info, [restored(entries[r.key], r) for r in results], measure)
    return {key: value for key, value in before.items() if again.get(key) == now.get(key)}


def _fall(
    trend: Trend,
    goal: MetricSpec,
    results: Sequence[CaseResult],
    entries: Mapping[Key, BaselineEntry],
) -> str:
    way = "fell" if trend.now < trend.before else "rose"
    limit = f"max_drop is {trend.limit:g}"
    if goal.max_drop is None:
        limit = f"it has no max_drop, and max_score_drop is {trend.limit:g}"
    moved = [r.id for r in results if r.key in entries and _answered_otherwise(r, entries[r.key])]
    which = f", with another answer to {listing(moved)}" if moved else ""
    return f"{way} from {trend.before:g} to {trend.now:g} ({limit}){which}"


def _answered_otherwise(result: CaseResult, before: BaselineEntry) -> bool:
    other_passages = result.fingerprint.retrieved != before.fingerprint.retrieved
    return other_passages or not same_answer(result, before)


def new_case_notes(found: Sequence[Trend]) -> Iterator[str]:
    for suite, count in {t.suite: t.new_left_out for t in found if t.new_left_out}.items():
        yield (
            f"The metrics of {suite} are compared with the baseline without its"
            f" {plural(count, 'new case')}."
        )


def changed_limits(run: Run, baseline: Baseline) -> Iterable[str]:
    """Name each limit of the baseline's metrics that a suite of this run has changed or lost."""
    if not (limited := [saved for saved in baseline.metrics if saved.limits]):
        return ()
    ran = {result.suite for result in run.results}
    limits = {(goal.suite, goal.title): goal.limits for goal in run.info.goals}
    return dict.fromkeys(
        f"{name} of {saved.name} in {saved.suite} was {was:g},"
        f" and is {'gone' if now is None else format(now, 'g')}"
        for saved in limited
        for name, was in saved.limits.items()
        if saved.suite in ran and (now := limits.get(saved.key[:2], {}).get(name)) != was
    )


def limit_reasons(run: Run, min_pass_rate: float | None) -> Iterator[str]:
    for figure in run.info.metrics:
        if breach := figure.breach:
            whose = f" of {figure.model}" if len(run.models) > 1 else ""
            yield f"{figure.goal.title}{whose} in {figure.goal.suite} {breach}"
    if not min_pass_rate or run.info.shard:
        return
    for model in dict.fromkeys(result.model for result in run.results):
        # Xfailed cases count, as on the leaderboard.
        tried = [r for r in run.results if r.model == model and r.status != "skipped"]
        passed = sum(result.status == "passed" for result in tried)
        if not reaches(passed / max(1, len(tried)), min_pass_rate):
            share = f"{passed} of {len(tried)}"
            yield f"{model} passes {share}, below min_pass_rate ({min_pass_rate:g})"


def with_moved_suites(baseline: Baseline, renamed: Mapping[Key, Key]) -> Baseline:
    """Give a renamed suite its old metrics too, so that a move hides no drop in them."""
    moves = Counter((old[0], new[0]) for new, old in renamed.items() if old[0] != new[0])
    known = {figure.suite for figure in baseline.metrics}
    sources = {new: old for (old, new), _ in reversed(moves.most_common()) if new not in known}
    moved = [
        structs.replace(figure, suite=new)
        for new, old in sources.items()
        for figure in baseline.metrics
        if figure.suite == old
    ]
    return structs.replace(baseline, metrics=[*baseline.metrics, *moved])

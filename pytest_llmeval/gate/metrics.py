"""Holds each suite metric to its value in the baseline.

Both values must be of the same cases. New cases are left out, so that they neither hide a drop nor
make one. A case that was not selected counts as its entry has it, so that a selection hides no
drop either. Where the baseline has no value for those cases, as after a merge, it is worked out
from their entries.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from msgspec import Struct, structs

from pytest_llmeval.core.result import CaseResult, Key, reaches
from pytest_llmeval.core.run import MetricSpec, MetricValue, Run, RunInfo
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.statistics import mcnemar
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.gate.baseline import Baseline, BaselineEntry, SavedMetric, Scope, rounded
from pytest_llmeval.gate.blame import same_answer, same_passages
from pytest_llmeval.gate.limits import FALSE_ALARM_RATE, of_model
from pytest_llmeval.suite_metrics.measuring import metric_values
from pytest_llmeval.system.text import listing

Measure = Callable[[Run], list[MetricValue]]
_Values = dict[Key, float | None]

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
    if len(models) > 1:
        for result in results:
            result.nodeid = f"{result.file}::{result.model}::{result.id}"
    info = RunInfo(run_id=name, started="", completed=True, selected=len(results), models=models)
    files = {entry.suite: entry.file for entry in baseline.cases}
    saved = {metric.key: metric for metric in baseline.metrics}
    goals = {key[:2]: metric.goal(files.get(metric.suite, "")) for key, metric in saved.items()}
    info.goals = list(goals.values())
    is_stale = any(metric.stale for metric in saved.values())
    rebuilt = _measured(info, results, built_in_metrics) if is_stale else {}
    for key, metric in saved.items():
        value = rebuilt.get(key) if metric.stale else metric.value
        info.metrics.append(MetricValue(goals[key[:2]], metric.model, value, 0))
    return Run(info, results)


def _measured(info: RunInfo, results: list[CaseResult], measure: Measure) -> _Values:
    if not results:
        return {}
    figures = measure(Run(structs.replace(info, problems=[]), results))
    return {figure.key: rounded(figure.value) for figure in figures}


def saved_metrics(run: Run, baseline: Baseline, renamed: Mapping[Key, Key]) -> list[SavedMetric]:
    """Give a baseline's metrics, under the names that their suites and model have in a run.

    A renamed suite has those of the suite that most of its cases came from, so that a move hides
    no drop.
    """
    moves = Counter((old[0], new[0]) for new, old in renamed.items() if old[0] != new[0])
    metrics = list(baseline.metrics)
    for (old, new), _ in moves.most_common():
        if all(metric.suite != new for metric in metrics):
            metrics += [structs.replace(m, suite=new) for m in baseline.metrics if m.suite == old]
    if metrics and len(run.models) == len(baseline.models) == 1:
        return [structs.replace(metric, model=run.models[0]) for metric in metrics]
    return metrics


def changed_limits(run: Run, saved: Sequence[SavedMetric]) -> list[str]:
    """Name each limit of the baseline's metrics that a suite of this run has changed or lost."""
    ran = {result.suite for result in run.results}
    limits = {(goal.suite, goal.title): goal.limits for goal in run.info.goals}
    changes = []
    for metric in saved:
        for name, was in metric.limits.items():
            now = limits.get((metric.suite, metric.name), {}).get(name)
            if metric.suite in ran and now != was:
                shown = "gone" if now is None else f"{now:g}"
                changes.append(
                    f"{name} of {metric.name} in {metric.suite} was {was:g}, and is {shown}"
                )
    return list(dict.fromkeys(changes))


def compare_metrics(
    run: Run,
    saved: Sequence[SavedMetric],
    entries: Mapping[Key, BaselineEntry],
    measure: Measure,
    settings: Settings,
) -> tuple[list[Trend], list[str]]:
    """Give each metric's trend, and the reasons to fail the gate."""
    if run.info.shard or not run.info.completed or not run.info.metrics:
        return [], []
    sides = _Sides(run, saved, entries, measure)
    trends, reasons = [], []
    for figure in run.info.metrics:
        limit = sides.limit(figure, settings.max_score_drop)
        trend = sides.trend(figure, limit)
        problem = None
        if trend:
            trends.append(trend)
            problem = sides.fall(figure, trend) if trend.failed else None
        elif limit is not None and not figure.partial:
            problem = sides.why_no_trend(figure)
        if problem:
            goal = figure.goal
            reasons.append(f"{goal.title}{of_model(figure.model, run)} in {goal.suite} {problem}")
    return trends, reasons


class _Sides:
    """The values of the baseline and of a run, on the same cases."""

    def __init__(
        self,
        run: Run,
        saved: Sequence[SavedMetric],
        entries: Mapping[Key, BaselineEntry],
        measure: Measure,
    ) -> None:
        self._info = run.info
        self._entries = entries
        self._measure = measure
        self._saved = {metric.key for metric in saved}
        scopes = {metric.scope for metric in saved}
        partial = {_scope(figure) for figure in run.info.metrics if figure.partial}
        unstored = partial | {metric.scope for metric in saved if metric.stale}

        self._shared: dict[Scope, list[CaseResult]] = defaultdict(list)
        self._new = Counter[Scope]()
        for result in [*run.results, *self._not_selected(run, partial)]:
            scope = (result.suite, result.model)
            if scope not in scopes:
                continue
            if result.key not in entries and (result.checked or scope in unstored):
                self._new[scope] += 1
            else:
                self._shared[scope].append(result)

        again = {*self._new, *partial}
        self._now = {f.key: rounded(f.value) for f in run.info.metrics if _scope(f) not in again}
        self._now |= _measured(run.info, self._results(again), measure)
        self._before = self._from_entries(self._results(unstored))
        self._before |= {m.key: m.value for m in saved if not m.stale and m.scope not in partial}

    def limit(self, figure: MetricValue, max_score_drop: float) -> float | None:
        goal = figure.goal
        if goal.max_drop is not None:
            return goal.max_drop
        if not _is_a_share(goal, self._before.get(figure.key), figure.value):
            return None
        if figure.value is not None and self._fell_by_chance(figure):
            return None
        return max_score_drop

    def trend(self, figure: MetricValue, limit: float | None) -> Trend | None:
        before, now = self._before.get(figure.key), self._now.get(figure.key)
        if not self._is_shared(figure) or before is None or now is None:
            return None
        verdict: Literal["better", "worse", "same"] = "same"
        if now != before:
            verdict = "better" if (now > before) == (figure.goal.better == "higher") else "worse"
        return Trend(*figure.key, before, now, verdict, self._new[_scope(figure)], limit)

    def fall(self, figure: MetricValue, trend: Trend) -> str:
        way = "fell" if trend.now < trend.before else "rose"
        limit = f"max_drop is {trend.limit:g}"
        if figure.goal.max_drop is None:
            limit = f"it has no max_drop, and max_score_drop is {trend.limit:g}"
        moved = [
            now.id
            for then, now in self._pairs(figure)
            if not (same_answer(now, then) and same_passages(now, then))
        ]
        which = f", with another answer to {listing(moved)}" if moved else ""
        return f"{way} from {trend.before:g} to {trend.now:g} ({limit}){which}"

    def why_no_trend(self, figure: MetricValue) -> str | None:
        """A drop that cannot be seen fails the gate, unless there was nothing to drop from."""
        had_value = self._before.get(figure.key) is not None
        if figure.value is None and (figure.goal.max_drop is not None or had_value):
            return "is not available, and its drop is limited"
        if self._is_shared(figure) and figure.key not in self._before:
            return "cannot be worked out from the baseline's entries. Save it again"
        if self._is_shared(figure) and had_value:
            return "cannot be worked out here without the new cases. Run pytest with --baseline"
        return None

    def _is_shared(self, figure: MetricValue) -> bool:
        return figure.key in self._saved and bool(self._shared[_scope(figure)])

    def _results(self, scopes: set[Scope]) -> list[CaseResult]:
        return [result for scope in scopes for result in self._shared[scope]]

    def _pairs(self, figure: MetricValue) -> list[tuple[BaselineEntry, CaseResult]]:
        results = self._shared[_scope(figure)]
        return [(self._entries[r.key], r) for r in results if r.key in self._entries]

    def _not_selected(self, run: Run, scopes: set[Scope]) -> list[CaseResult]:
        ran = {result.key for result in run.results}
        return [
            structs.replace(entry.as_result(), suite=suite, id=case_id, model=model)
            for (suite, case_id, model), entry in self._entries.items()
            if (suite, model) in scopes and (suite, case_id, model) not in ran
        ]

    def _from_entries(self, results: list[CaseResult]) -> _Values:
        """Work out the baseline's values from the entries of these results, if they hold enough.

        They do if the results, cut down to entries, still give the values that they gave.
        """
        lacking = set()
        for result in results:
            entry = self._entries[result.key]
            if entry.is_migrated or not entry.measures.keys() >= result.measures.keys():
                lacking.add((result.suite, result.model))
        results = [r for r in results if r.checked and (r.suite, r.model) not in lacking]
        cut_down = [_restored(BaselineEntry.of(r, for_metrics=True), r) for r in results]
        again = _measured(self._info, cut_down, self._measure)
        restored = [_restored(self._entries[result.key], result) for result in results]
        before = _measured(self._info, restored, self._measure)
        return {key: value for key, value in before.items() if again.get(key) == self._now.get(key)}

    def _fell_by_chance(self, figure: MetricValue) -> bool:
        """Whether each case that went wrong was right on a fresh sample, and they are few."""
        kind = builtin_registry().suite_metrics.get(figure.goal.name)
        if not (kind and kind.bind):  # It does not compare each case with what that expects.
            return False
        moved, mended = [], 0
        for then, now in self._pairs(figure):
            if not then.was_right:
                mended += now.status == "passed" and not now.missed
            elif (then.predictions, then.measures) != (now.predictions, now.measures):
                moved.append(now)
        is_few = mcnemar(len(moved), mended) > FALSE_ALARM_RATE / 2
        return bool(moved) and is_few and all(result.flaky for result in moved)


def _scope(figure: MetricValue) -> Scope:
    return (figure.goal.suite, figure.model)


def _restored(entry: BaselineEntry, result: CaseResult) -> CaseResult:
    facts = {name: getattr(result, name) for name in _OF_THE_CASE}
    return structs.replace(entry.as_result(), **facts)


def _is_a_share(goal: MetricSpec, *values: float | None) -> bool:
    """The project's own metrics declare no range, so they are known by their values."""
    kind = builtin_registry().suite_metrics.get(goal.name)
    if kind and goal.summary == "built-in":
        return kind.at_most == 1
    return all(0 <= value <= 1 for value in values if value is not None)

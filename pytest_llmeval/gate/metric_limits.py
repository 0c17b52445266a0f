"""Holds suite metrics to their limits and to the baseline, and the pass rate to its floor."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct, structs

from pytest_llmeval.core.result import Key, reaches
from pytest_llmeval.core.run import MetricValue, Run
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.engine.suite_metrics import metric_values
from pytest_llmeval.gate.baseline import Baseline, SavedMetric
from pytest_llmeval.gate.drops import Pair
from pytest_llmeval.system.text import listing, plural

Measure = Callable[[Run], list[MetricValue]]


class Trend(Struct, frozen=True, omit_defaults=True):
    suite: str
    name: str
    model: str
    before: float
    now: float
    verdict: Literal["better", "worse", "same"]
    new_left_out: int = 0
    """The suite's cases that the baseline lacks, and that `now` is worked out without."""
    new_counted: int = 0
    """Those that it holds after all, since the metric's own code was not at hand."""

    @property
    def key(self) -> Key:
        return (self.suite, self.name, self.model)

    def is_worse_by_over(self, limit: float) -> bool:
        return self.verdict == "worse" and not reaches(limit, abs(self.now - self.before))

    def __str__(self) -> str:
        return "same" if self.verdict == "same" else f"{self.now - self.before:+.3f} {self.verdict}"


def built_in_metrics(run: Run) -> list[MetricValue]:
    """Work out the metrics that take none of the project's code."""
    return metric_values(run, builtin_registry(), lambda role: None)


def trends(
    run: Run, baseline: Baseline, known: Container[Key], measure: Measure
) -> Iterator[Trend]:
    """Compare each metric on the `known` cases, so that new ones neither hide nor make a drop."""
    saved = _saved_metrics(run, baseline)
    whole = [figure for figure in run.info.metrics if figure.key in saved and not figure.partial]
    is_new = {r.key for r in (run.results if whole else ()) if r.checked and r.key not in known}
    new = Counter((suite, model) for suite, _, model in is_new)
    on_known = _without(is_new, run, measure) if is_new else {}
    for figure in whole:
        compared = on_known.get(figure.key, figure)
        before, now = saved[figure.key].value, SavedMetric.of(compared).value
        if before is None or now is None:
            continue
        better = (now > before) == (figure.goal.better == "higher")
        verdict: Literal["better", "worse"] = "better" if better else "worse"
        count = new[figure.goal.suite, figure.model]
        left_out, counted = (0, count) if compared is figure else (count, 0)
        yield Trend(
            *figure.key, before, now, "same" if now == before else verdict, left_out, counted
        )


def _saved_metrics(run: Run, baseline: Baseline) -> dict[Key, SavedMetric]:
    renamed = run.models[0] if len(run.models) == len(baseline.models) == 1 else None
    return {(saved.suite, saved.name, renamed or saved.model): saved for saved in baseline.metrics}


def _without(cases: Container[Key], run: Run, measure: Measure) -> dict[Key, MetricValue]:
    results = [result for result in run.results if result.key not in cases]
    return {f.key: f for f in measure(Run(structs.replace(run.info, problems=[]), results))}


def new_case_notes(found: Sequence[Trend]) -> Iterator[str]:
    for suite, count in {t.suite: t.new_left_out for t in found if t.new_left_out}.items():
        yield (
            f"The metrics of {suite} are compared with the baseline without its"
            f" {plural(count, 'new case')}."
        )
    if names := {f"{t.name} in {t.suite}": None for t in found if t.new_counted}:
        yield (
            f"{listing(list(names))} cannot be worked out here without the new cases, which may"
            " hide a drop or make one. Run pytest with --baseline."
        )


def metric_drops(run: Run, found: Sequence[Trend], pairs: Sequence[Pair]) -> Iterator[str]:
    """Hold each metric that has a `max_drop` to its value in the baseline."""
    by_key = {trend.key: trend for trend in found}
    for figure in run.info.metrics:
        if (limit := figure.goal.max_drop) is None or figure.partial:
            continue
        whose = f" of {figure.model}" * (len(run.models) > 1)
        name = f"{figure.goal.title}{whose} in {figure.goal.suite}"
        if figure.value is None:
            yield f"{name} is not available, and has a max_drop"
        elif (trend := by_key.get(figure.key)) and trend.is_worse_by_over(limit):
            way = "fell" if trend.now < trend.before else "rose"
            moved = _answered_otherwise(pairs, figure.goal.suite, figure.model)
            which = f", with another answer to {listing(moved)}" if moved else ""
            yield (
                f"{name} {way} from {trend.before:g} to {trend.now:g}"
                f" (max_drop is {limit:g}){which}"
            )


def _answered_otherwise(pairs: Sequence[Pair], suite: str, model: str) -> list[str]:
    return [
        now.id
        for then, now in pairs
        if (now.suite, now.model) == (suite, model)
        and (now.output, now.fingerprint.retrieved) != (then.output, then.fingerprint.retrieved)
    ]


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
            whose = f" of {figure.model}" * (len(run.models) > 1)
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

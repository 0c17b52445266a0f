"""Holds suite metrics to their limits and to the baseline, and the pass rate to its floor."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct, structs

from pytest_llmeval.core.result import Key, reaches
from pytest_llmeval.core.run import Run
from pytest_llmeval.gate.baseline import Baseline, SavedMetric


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

    def is_worse_by_over(self, limit: float) -> bool:
        return self.verdict == "worse" and not reaches(limit, abs(self.now - self.before))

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


def metric_drops(run: Run, found: Sequence[Trend]) -> Iterator[str]:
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
            yield f"{name} {way} from {trend.before:g} to {trend.now:g} (max_drop is {limit:g})"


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

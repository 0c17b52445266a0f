"""Pass rate against cost, for several ways to route the same cases."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from msgspec import Struct

from pytest_llmeval.core.reply import Step, total_cost
from pytest_llmeval.core.result import ROUTING_CHECKS, CaseResult, reaches
from pytest_llmeval.reports.tally import is_right, mean
from pytest_llmeval.reports.text import dollars, duration, percent, table

FRONTIER_SCHEMA = "llmeval.frontier.v1"

_BAR_WIDTH = 20


class FrontierPoint(Struct, frozen=True):
    name: str
    spec: str | None
    """The model that gives this point. The best possible routing has none."""
    passed: int
    total: int
    errors: int
    remote: int
    """Cases that called a remote model."""
    cost: float | None
    """Of a run with an empty cache."""
    latency_ms: float | None

    @classmethod
    def of(cls, name: str, spec: str | None, results: Sequence[CaseResult]) -> FrontierPoint:
        results = [result for result in results if result.status != "skipped"]
        return cls(
            name,
            spec,
            sum(map(_answered_well, results)),
            len(results),
            sum(result.status == "error" for result in results),
            sum(any(step.tier == "remote" for step in _paid_steps(r)) for r in results),
            total_cost(map(_cold_cost, results)),
            mean(result.latency_ms for result in results),
        )

    @property
    def pass_rate(self) -> float:
        return self.passed / self.total if self.total else 0.0

    def expense(self, by_time: bool) -> tuple[float, int]:
        """For ordering. Where the price is unknown, fewer remote calls are cheaper."""
        if by_time:
            return (round(self.latency_ms or 0.0, -1), self.remote)
        return (math.inf if self.cost is None else self.cost, self.remote)


class Frontier(Struct, frozen=True):
    """Pass rate against cost for each setting. It is stored as `frontier.json`."""

    schema: str
    points: list[FrontierPoint]
    target: float | None
    cheapest: FrontierPoint | None


def best_possible(tiers: Sequence[Sequence[CaseResult]]) -> FrontierPoint:
    """Each case on the first tier that passes it, or on the first of all if none does."""
    tries: dict[tuple[str, str], list[CaseResult]] = {}
    for results in tiers:
        for result in results:
            tries.setdefault((result.suite, result.id), []).append(result)
    chosen = [next(filter(_answered_well, results), results[0]) for results in tries.values()]
    return FrontierPoint.of("best possible routing", None, chosen)


def frontier(points: list[FrontierPoint], target: float | None) -> Frontier:
    enough = [p for p in points if p.spec and target is not None and reaches(p.pass_rate, target)]
    free = _all_free(points)
    cheapest = min(enough, key=lambda point: (point.expense(free), -point.passed), default=None)
    return Frontier(FRONTIER_SCHEMA, points, target, cheapest)


def _all_free(points: Sequence[FrontierPoint]) -> bool:
    """Whether every tier runs on this machine, so that time is the only cost."""
    return all(point.cost == 0 for point in points)


def describe(result: Frontier) -> Iterator[str]:
    rows = [["", "setting", "", "rate", "passed", "errors", "remote", "cost", "latency"]]
    for point in result.points:
        filled = round(point.pass_rate * _BAR_WIDTH)
        rows.append(
            [
                "*" if _is_efficient(point, result.points) else "",
                point.name,
                "█" * filled + "·" * (_BAR_WIDTH - filled),
                percent(point.pass_rate),
                f"{point.passed}/{point.total}",
                str(point.errors),
                str(point.remote),
                dollars(point.cost),
                duration(point.latency_ms),
            ]
        )
    yield from table(rows, text_columns=3)
    yield "* no other setting passes more for the same cost, or as many for less"
    if _all_free(result.points):
        yield "No tier costs money, so latency counts as the cost."
    if result.target is None:
        return
    if result.cheapest is None:
        yield f"No setting passes {result.target * 100:g}% of the cases."
    else:
        point = result.cheapest
        yield (
            f"Cheapest that passes {result.target * 100:g}%: {point.name}"
            f" ({percent(point.pass_rate)}, {dollars(point.cost)}). Its model is: {point.spec}"
        )


def _is_efficient(point: FrontierPoint, points: Sequence[FrontierPoint]) -> bool:
    free = _all_free(points)
    return point.spec is not None and not any(
        (other.passed, other.expense(free)) != (point.passed, point.expense(free))
        and other.passed >= point.passed
        and other.expense(free) <= point.expense(free)
        for other in points
        if other.spec
    )


def _answered_well(result: CaseResult) -> bool:
    """Whether a case passed, leaving out its checks of routing, which no setting can all meet."""
    missed = {check.name for check in result.checks if not check.passed}
    return is_right(result) or (bool(missed) and missed <= set(ROUTING_CHECKS))


def _paid_steps(result: CaseResult) -> Sequence[Step]:
    return () if result.answered_by == "cache" else result.steps


def _cold_cost(result: CaseResult) -> float | None:
    return total_cost(step.cost for step in _paid_steps(result))

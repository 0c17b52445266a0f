"""Counts a model's calls, tokens, dollars and time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct, field, structs

from pytest_llmeval.core.reply import Step, Usage, total_usage
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.reports.text import dollars, duration


class Latency(Struct, frozen=True):
    count: int
    mean: float
    p50: float
    p95: float

    @classmethod
    def of(cls, times: Sequence[float]) -> Latency | None:
        ordered = sorted(times)
        if not ordered:
            return None
        return cls(len(ordered), fmean(ordered), quantile(ordered, 0.5), quantile(ordered, 0.95))

    def __str__(self) -> str:
        return f"mean {duration(self.mean)}, p50 {duration(self.p50)}, p95 {duration(self.p95)}"


def quantile(ordered: Sequence[float], share: float) -> float:
    """Give a quantile, interpolated between the two nearest values."""
    below, part = divmod(share * (len(ordered) - 1), 1)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return low + (high - low) * part


class Money(Struct):
    dollars: float = 0.0
    unknown: int = 0
    """Calls with no known price, which `dollars` leaves out."""

    def add(self, cost: float | None) -> None:
        self.dollars += cost or 0.0
        self.unknown += cost is None

    def __str__(self) -> str:
        if self.unknown:
            return f"{dollars(self.dollars)} + unknown" if self.dollars else "unknown"
        return dollars(self.dollars)


class TierAccount(Struct):
    tier: str
    model: str
    calls: int = 0
    """Those made in this run. Their tokens are in `usage`."""
    reused: int = 0
    usage: Usage = Usage()
    spent: Money = field(default_factory=Money)
    saved: Money = field(default_factory=Money)
    latency: Latency | None = None
    """Of one call, when it was made."""


class Account(Struct, frozen=True):
    tiers: list[TierAccount]
    answered_by: dict[str, int]
    escalated: int
    escalations_wanted: int
    latency_with_hits: Latency | None
    latency_without_hits: Latency | None

    @classmethod
    def of(cls, results: Sequence[CaseResult]) -> Account:
        timed = [(r.lookup_ms, r.latency_ms) for r in results if r.latency_ms is not None]
        layers = Counter(result.answered_by for result in results if result.answered_by)
        own = [result for result in results if result.answered_by != "cache"]
        return cls(
            _tiers(results),
            {
                layer: layers[layer]
                for layer in ("cache", "math", "local", "remote")
                if layers[layer]
            },
            sum(len({step.model for step in result.steps}) > 1 for result in own),
            sum(result.escalation_wanted is not None for result in own),
            Latency.of([taken if lookup is None else lookup for lookup, taken in timed]),
            Latency.of([taken for lookup, taken in timed if lookup is None]),
        )

    @property
    def is_notable(self) -> bool:
        """Whether money or a router had a part in it."""
        costs = (money for tier in self.tiers for money in (tier.spent, tier.saved))
        return bool(self.answered_by) or any(money.dollars or money.unknown for money in costs)


def is_replayed(result: CaseResult) -> bool:
    """Whether recordings answered all of an application's calls."""
    return bool(result.model_calls) and all(call.replayed for call in result.model_calls)


def _tiers(results: Sequence[CaseResult]) -> list[TierAccount]:
    tiers: dict[tuple[str, str], TierAccount] = {}
    times: dict[tuple[str, str], list[float]] = {}
    verdicts: set[Step] = set()
    for result in results:
        for step in (*_steps(result), *result.judging):
            key: tuple[str, str] = (
                step.tier if result.steps or step.tier in ("judge", "user") else "",
                step.model,
            )
            if key not in tiers:
                tiers[key], times[key] = TierAccount(*key), []
            tier = tiers[key]
            times[key].append(step.latency_ms)
            reused = result.lookup_ms is not None or is_replayed(result)
            if step.tier in ("judge", "user"):
                # Equal answers share one call, whose measured time tells it from any other.
                reused = step.latency_ms > 0 and step in verdicts
                verdicts.add(step)
            if step.cached or reused:
                tier.reused += 1
                tier.saved.add(step.cost)
            else:
                tier.calls += 1
                tier.spent.add(step.cost)
                tier.usage = total_usage([tier.usage, step.usage]) or tier.usage
        if not result.steps and result.cost and result.spent and result.lookup_ms is None:
            # Some of its samples may have come from the cache.
            own = tiers["", result.answered_model or result.model]
            own.spent.add(result.spent - result.cost)
            own.saved.add(result.cost - result.spent)
    for key, tier in tiers.items():
        tier.latency = Latency.of(times[key])
    return [tiers[key] for key in sorted(tiers)]


def _steps(result: CaseResult) -> Sequence[Step]:
    """List a result's calls. For a model that is no router, the totals go to its first call."""
    if result.steps or (result.usage is None and not result.cost):
        return result.steps
    model, samples = result.answered_model or result.model, len(result.samples)
    calls = result.trace.turn_count if result.trace and not samples else len(result.replies)
    if result.model_calls and not samples:
        calls = len(result.model_calls)
    latency = (result.latency_ms or 0.0) * (samples or 1) / calls
    # Of the gate's further samples only the totals are kept, so each counts as the first does.
    calls += len(result.confirmations) * (1 if samples else calls)
    first = Step("local", model, result.usage, result.cost, latency, result.cached)
    return [first, *[structs.replace(first, usage=None, cost=0.0)] * (calls - 1)]

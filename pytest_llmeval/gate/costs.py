"""What the shared cases cost now and in the baseline, and whether that rose too far."""

import heapq
import math
from collections.abc import Iterator, Sequence

from msgspec import Struct

from pytest_llmeval.core.reply import Usage
from pytest_llmeval.core.result import CaseResult, reaches
from pytest_llmeval.gate.baseline import BaselineEntry, Pair, spending
from pytest_llmeval.system.text import listing

_LARGE_RISE = 0.2
_MOST_NAMED = 5


class CaseCost(Struct, frozen=True, gc=False):
    suite: str
    id: str
    cost_before: float | None
    cost: float | None
    tokens_before: int | None
    tokens: int | None

    @classmethod
    def of(cls, before: BaselineEntry, result: CaseResult) -> "CaseCost":
        usage, cost = spending(result)
        tokens = (_total(before.usage), _total(usage))
        return cls(result.suite, result.id, before.cost, cost, *tokens)

    @property
    def is_priced(self) -> bool:
        return self.cost_before is not None and self.cost is not None

    @property
    def is_counted(self) -> bool:
        return self.tokens_before is not None and self.tokens is not None

    def amounts(self, in_dollars: bool) -> tuple[float, float]:
        if in_dollars:
            return self.cost_before or 0.0, self.cost or 0.0
        return self.tokens_before or 0, self.tokens or 0

class CostChange(Struct, frozen=True, kw_only=True):
    """One model's totals, over the shared cases whose figures both sides know."""

    model: str
    cost_before: float | None
    cost: float | None
    tokens_before: int | None
    tokens: int | None
    measure: str
    """`cost`, unless that is always 0 or some case has only `tokens`."""
    rise: float | None
    """As a share of the baseline's. `None` is a rise from nothing."""
    failed: bool = False
    cases: list[CaseCost] = []
    """Those that rose most."""

    def rose_by_over(self, share: float) -> bool:
        return self.rise is None or not reaches(share, self.rise)

    @property
    def moved(self) -> bool:
        return self.rise != 0

    @property
    def large(self) -> bool:
        return self.rose_by_over(_LARGE_RISE)

    @property
    def headline(self) -> str:
        if self.rise is None:
            return f"{self.measure} up from 0"
        return f"{self.measure} {'down' if self.rise < 0 else 'up'} {abs(self.rise):.0%}"

    def __str__(self) -> str:
        return f"{self.headline}: {_figures(self)}"


def _total(usage: Usage | None) -> int | None:
    return usage.input_tokens + usage.output_tokens if usage else None


def _figures(change: CaseCost | CostChange) -> str:
    parts = []
    if None not in (change.cost_before, change.cost) and (change.cost_before or change.cost):
        parts.append(f"{_dollars(change.cost_before)} → {_dollars(change.cost)}")
    if None not in (change.tokens_before, change.tokens):
        parts.append(f"{change.tokens_before:,} → {change.tokens:,} tokens")
    return ", ".join(parts)


def _dollars(amount: float | None) -> str:
    """Give cents, or three digits of a smaller amount."""
    if not amount:
        return "$0"
    return f"${amount:,.{max(2, 2 - math.floor(math.log10(amount)))}f}"


def cost_changes(pairs: Sequence[Pair], limit: float | None) -> Iterator[CostChange]:
    by_model: dict[str, list[CaseCost]] = {}
    for before, result in pairs:
        if before.usage or before.cost or result.cost:
            by_model.setdefault(result.model, []).append(CaseCost.of(before, result))
    for model, cases in by_model.items():
        if change := _cost_change(model, cases, limit):
            yield change


def _cost_change(model: str, cases: Sequence[CaseCost], limit: float | None) -> CostChange | None:
    priced = [case for case in cases if case.is_priced]
    counted = [case for case in cases if case.is_counted]
    is_free = not any(c.cost_before or c.cost for c in priced)
    in_dollars = not is_free and all(case.is_priced for case in counted)
    before, now = _totals(priced if in_dollars else counted, in_dollars)
    if not before and not now:
        return None

    def risen(case: CaseCost) -> float:
        was, is_now = case.amounts(in_dollars)
        return is_now - was

    dearest = heapq.nlargest(_MOST_NAMED, priced if in_dollars else counted, key=risen)
    rise = round(now / before - 1, 6) if before else None
    tokens_before, tokens = _totals(counted, in_dollars=False)
    return CostChange(
        model=model,
        cost_before=before if in_dollars else None,
        cost=now if in_dollars else None,
        tokens_before=round(tokens_before) if counted else None,
        tokens=round(tokens) if counted else None,
        measure="cost" if in_dollars else "tokens",
        rise=rise,
        failed=limit is not None and (rise is None or not reaches(limit, rise)),
        cases=[case for case in dearest if risen(case) > 0],
    )


def _totals(cases: Sequence[CaseCost], in_dollars: bool) -> tuple[float, float]:
    amounts = [case.amounts(in_dollars) for case in cases]
    return math.fsum(was for was, _ in amounts), math.fsum(now for _, now in amounts)


def cost_reasons(
    changes: Sequence[CostChange], pairs: Sequence[Pair], limit: float | None, several_models: bool
) -> Iterator[str]:
    """Hold the run to `max_cost_increase`. What is not known cannot be within it."""
    if limit is None or not pairs:
        return
    for change in changes:
        if change.failed:
            whose = f"{change.model}: " if several_models else ""
            yield f"{whose}{change} (max_cost_increase is {limit:g})"
    unsaved, unreported, is_any_known = [], [], False
    for before, result in pairs:
        case = CaseCost.of(before, result)
        if case.is_priced or case.is_counted:
            is_any_known = True
        elif before.usage or before.cost:
            unreported.append(f"{result.suite}::{result.id}")
        elif result.usage or result.cost is not None:
            unsaved.append(f"{result.suite}::{result.id}")
    if unsaved:
        yield (
            f"max_cost_increase is set, but the baseline has no cost of {listing(unsaved, 3)}."
            " Save it again"
        )
    if unreported or not (is_any_known or unsaved):
        yield (
            f"max_cost_increase is set, but no cost or tokens were reported for"
            f" {listing(unreported, 3) or 'any case'}. Return a Reply with usage or cost"
        )

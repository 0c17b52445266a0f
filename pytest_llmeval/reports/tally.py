"""Counting results, overall and by group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from msgspec import Struct

from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.gate.statistics import Estimate, score_interval, wilson


class Tally(Struct, frozen=True):
    passed: int
    failed: int
    errors: int
    skipped: int
    score_interval: Estimate | None
    """The mean over checked cases."""
    latency_ms: float | None

    @classmethod
    def of(cls, results: Sequence[CaseResult]) -> Tally:
        counts = Counter(result.status for result in results)
        return cls(
            counts["passed"],
            counts["failed"],
            counts["error"],
            counts["skipped"],
            score_interval([result.score for result in results if result.score is not None]),
            mean(result.latency_ms for result in results),
        )

    @property
    def attempted(self) -> int:
        """An error counts against the pass rate, so that an outage cannot raise it."""
        return self.passed + self.failed + self.errors

    @property
    def score(self) -> float | None:
        return self.score_interval.value if self.score_interval else None

    @property
    def score_with_errors(self) -> float:
        """For ranking. Each counts as 0, or a model could come first by answering very little."""
        return (self.score or 0.0) * (1 - self.errors / max(1, self.attempted))

    @property
    def pass_interval(self) -> Estimate | None:
        return wilson(self.passed, self.attempted)

    @property
    def pass_rate(self) -> float | None:
        return self.passed / self.attempted if self.attempted else None


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


DIMENSIONS: dict[str, Callable[[CaseResult], Iterable[str | None]]] = {
    "suite": lambda result: (result.suite,),
    "category": lambda result: (result.category,),
    "difficulty": lambda result: (result.difficulty,),
    "tag": lambda result: result.tags,
}
_NATURAL_ORDER = {"easy": -3, "medium": -2, "hard": -1}


def grouped(results: Iterable[CaseResult], dimension: str) -> dict[str, list[CaseResult]]:
    groups: dict[str, list[CaseResult]] = {}
    for result in results:
        for value in filter(None, DIMENSIONS[dimension](result)):
            groups.setdefault(value, []).append(result)
    names = sorted(groups, key=lambda name: (_NATURAL_ORDER.get(name, 0), name))
    return {name: groups[name] for name in names}

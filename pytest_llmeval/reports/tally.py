"""Counts one model's results, overall and by group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from msgspec import Struct, structs

from pytest_llmeval.core.reply import total_cost
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.statistics import Estimate, pass_at_k, score_interval, wilson
from pytest_llmeval.gate.baseline import spending
from pytest_llmeval.reports.account import Account

_TOP_FAILURES = 10
_KS = (1, 2, 3, 5, 10, 100)


def is_right(result: CaseResult) -> bool:
    """It passed, and no suite metric counts it as wrong."""
    return result.status == "passed" and not result.missed


class Tally(Struct, frozen=True):
    passed: int
    missed: int
    """Cases that only a suite metric counts as wrong."""
    failed: int
    errors: int
    skipped: int
    score_interval: Estimate | None
    """The mean over checked cases."""
    latency_ms: float | None

    @classmethod
    def of(cls, results: Sequence[CaseResult]) -> Tally:
        counts = Counter("missed" if result.missed else result.status for result in results)
        return cls(
            counts["passed"],
            counts["missed"],
            counts["failed"],
            counts["error"],
            counts["skipped"],
            score_interval([result.score for result in results if result.score is not None]),
            mean(result.latency_ms for result in results),
        )

    @property
    def answered(self) -> int:
        return self.passed + self.missed + self.failed

    @property
    def attempted(self) -> int:
        """An error counts against the pass rate, so that an outage cannot raise it."""
        return self.answered + self.errors

    @property
    def score(self) -> float | None:
        return self.score_interval.value if self.score_interval else None

    @property
    def score_with_errors(self) -> float:
        """For ranking. Each counts as 0, or a model could come first by answering very little."""
        return (self.score or 0.0) * (1 - self.errors / max(1, self.attempted))

    @property
    def merit(self) -> float:
        """What models are ranked by: the mean of the pass rate and the score."""
        return round(((self.pass_rate or 0.0) + self.score_with_errors) / 2, 9)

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


class Repeats(Struct, frozen=True):
    """Figures of the cases that have `repeat`."""

    cases: int
    pass_at: dict[int, float]
    flaky: list[CaseResult]

    @classmethod
    def of(cls, results: Sequence[CaseResult]) -> Repeats | None:
        repeated = [result for result in results if result.samples and result.checked]
        if not repeated:
            return None
        counts = [(len(result.samples), result.passes) for result in repeated]
        fewest = min(samples for samples, _ in counts)
        return cls(
            len(repeated),
            {
                k: mean(pass_at_k(*count, k) for count in counts) or 0.0
                for k in sorted({*_KS, fewest})
                if k <= fewest
            },
            [result for result in repeated if 0 < result.passes < len(result.samples)],
        )


class ModelOverview(Struct, frozen=True):
    name: str
    results: list[CaseResult]
    tally: Tally
    groups: dict[str, dict[str, Tally]]
    """By suite, category, difficulty, tag, and field of a JSON answer."""
    dimensions: dict[str, float]
    """The mean score of each kind of check."""
    failure_tags: dict[str, int]
    """Cases that failed for each reason: a check's `tag`, or else its name."""
    top_failures: list[CaseResult]
    repeats: Repeats | None
    account: Account
    cost: float | None
    """Of a run with nothing cached on disk, and no further samples for the gate."""

    @classmethod
    def of(cls, name: str, results: list[CaseResult]) -> ModelOverview:
        failures = [result for result in results if result.status in ("failed", "error")]
        return cls(
            name,
            results,
            Tally.of(results),
            {
                dimension: {key: Tally.of(own) for key, own in grouped(results, dimension).items()}
                for dimension in DIMENSIONS
            }
            | {"field": _by_field(results)},
            _dimensions(results),
            dict(Counter(tag for r in failures for tag in r.failure_tags).most_common()),
            sorted(failures, key=_severity)[:_TOP_FAILURES],
            Repeats.of(results),
            Account.of(results),
            total_cost(spending(r)[1] for r in results if r.checked and r.answered_by != "cache"),
        )


def _by_field(results: Sequence[CaseResult]) -> dict[str, Tally]:
    """Tally each field of the `json` key, as if it were the only check of its cases."""
    fields: dict[str, list[CaseResult]] = {}
    for result in results:
        for check in result.checks:
            if check.name == "json" and check.subject:
                status = "passed" if check.passed else "failed"
                alone = structs.replace(result, status=status, score=check.score, metric_checks=())
                fields.setdefault(check.subject, []).append(alone)
    return {path: Tally.of(fields[path]) for path in sorted(fields)}


def _dimensions(results: Sequence[CaseResult]) -> dict[str, float]:
    scores: dict[str, list[float]] = {}
    for result in results:
        for name, score in result.dimensions.items():
            scores.setdefault(name, []).append(score)
    return {name: mean(scores[name]) or 0.0 for name in sorted(scores)}


def _severity(result: CaseResult) -> tuple[bool, bool, bool, float]:
    expected = result.xfail is not None and result.status != "error"
    return (expected, result.status != "error", not result.hard_failed, result.score or 0.0)

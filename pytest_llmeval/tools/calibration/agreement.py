"""How far verdicts agree with labels, and the threshold at which they agree best."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct

from pytest_llmeval.core.result import reaches
from pytest_llmeval.gate.statistics import Estimate, wilson

Scored = tuple[bool, float | None]
"""Whether an answer is good, and its score. With no score, it fails at every threshold."""

_FOLDS = 10


class Confusion(Struct, frozen=True):
    good_passed: int
    good_failed: int
    bad_passed: int
    bad_failed: int

    @classmethod
    def of(cls, verdicts: Iterable[tuple[bool, bool]]) -> Confusion:
        """Count pairs of whether an answer is good, and whether it passed."""
        counts = Counter[tuple[bool, ...]](verdicts)
        return cls(*(counts[cell] for cell in itertools.product((True, False), repeat=2)))

    @property
    def good(self) -> int:
        return self.good_passed + self.good_failed

    @property
    def bad(self) -> int:
        return self.bad_passed + self.bad_failed

    @property
    def agreement(self) -> Estimate | None:
        return wilson(self.good_passed + self.bad_failed, self.good + self.bad)

    @property
    def kappa(self) -> Estimate | None:
        """Cohen's, or `None` when all labels are alike, since it then says nothing of the check.

        The interval is the agreement's, rescaled. The usual one has no width at full agreement.
        """
        if not self.good or not self.bad or (agreement := self.agreement) is None:
            return None
        total, passed = self.good + self.bad, self.good_passed + self.bad_passed
        chance = (self.good * passed + self.bad * (total - passed)) / total**2
        shares = (agreement.value, agreement.low, agreement.high)
        return Estimate(*(max(-1.0, (share - chance) / (1 - chance)) for share in shares))


def at_threshold(scored: Iterable[Scored], threshold: float) -> Confusion:
    return Confusion.of((good, _passes(score, threshold)) for good, score in scored)


def best_threshold(scored: Sequence[Scored]) -> float | None:
    """Find the strictest threshold with the highest kappa, or `None` if none beats chance."""
    good_total = sum(good for good, _ in scored)
    counts = Counter(scored)
    scores = sorted({score for _, score in scored if score is not None}, reverse=True)
    best, best_kappa, good, bad = None, 0.0, 0, 0
    for score, below in itertools.zip_longest(scores, scores[1:]):
        good, bad = good + counts[True, score], bad + counts[False, score]
        kappa = Confusion(good, good_total - good, bad, len(scored) - good_total - bad).kappa
        if kappa and not reaches(best_kappa, kappa.value):
            best, best_kappa = score if below is None else _between(below, score), kappa.value
    return best


def held_out(scored: Sequence[Scored]) -> Confusion:
    """Each tenth of the answers, judged at the threshold that is best for the other nine."""
    verdicts = []
    for fold in range(_FOLDS):
        threshold = best_threshold([pair for n, pair in enumerate(scored) if n % _FOLDS != fold])
        verdicts += [(good, _passes(score, threshold)) for good, score in scored[fold::_FOLDS]]
    return Confusion.of(verdicts)


def _passes(score: float | None, threshold: float | None) -> bool:
    return score is not None and threshold is not None and reaches(score, threshold)


def _between(failing: float, passing: float) -> float:
    """Give a number midway, with no more digits than it takes."""
    rounded = (round((failing + passing) / 2, digits) for digits in range(2, 9))
    return next((value for value in rounded if failing < value <= passing), passing)

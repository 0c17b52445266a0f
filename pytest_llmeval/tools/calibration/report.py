"""How well a check agrees with the labels, as figures and in words."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from pytest_llmeval.core.result import reaches
from pytest_llmeval.core.statistics import Estimate, wilson
from pytest_llmeval.reports.text import excerpt, rate_cells, table, visible
from pytest_llmeval.system.text import listing, plural
from pytest_llmeval.tools.calibration.trials import Trial

Scored = tuple[bool, float | None]
"""Whether an answer is good, and its score. With no score, it fails at every threshold."""

_FOLDS = 10

ENOUGH_OF_EACH = 30
_HEADER = ("", "agreement", "95%", "kappa", "95%")
_CELLS = ("good passed", "good failed", "bad passed", "bad failed")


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


def as_set(trials: Sequence[Trial]) -> Confusion:
    """Count the verdicts at the threshold that is set. An error is no verdict."""
    return Confusion.of((trial.answer.good, trial.passed) for trial in trials if not trial.error)


def describe(kind: str, trials: Sequence[Trial], labelled: int, most: int) -> Iterator[str]:
    now, errors = as_set(trials), [trial for trial in trials if trial.error]
    yield visible(f"{kind}: {plural(now.good + now.bad, 'answer')}, {now.good} good, {now.bad} bad")
    if len(trials) < labelled:
        yield f"Left out: {plural(labelled - len(trials), 'answer')} whose case has no such check."
    if len(errors) < len(trials):
        yield from _figures([trial for trial in trials if not trial.error], now)
    if wrong := [t for t in trials if not t.error and t.passed != t.answer.good]:
        yield f"{plural(len(wrong), 'disagreement')}, as set:"
        # A bad answer that passes is the graver fault.
        yield from _listed(sorted(wrong, key=lambda trial: trial.answer.good), most)
    if errors:
        yield f"{plural(len(errors), 'error')}, left out of the figures:"
        yield from _listed(errors, most)


def _figures(trials: Sequence[Trial], now: Confusion) -> Iterator[str]:
    thresholds = sorted({t.threshold for t in trials if t.threshold is not None})
    scored = [(trial.answer.good, trial.score) for trial in trials]
    named = listing([f"{threshold:g}" for threshold in thresholds], 3)
    rows = {f"as set ({named})" if named else "as set": now}
    best = best_threshold(scored) if thresholds else None
    if best is not None:
        rows |= {f"best ({best})": at_threshold(scored, best), "best, held out": held_out(scored)}
    yield from table([(*_HEADER, *_CELLS), *(_row(name, row) for name, row in rows.items())])
    if now.kappa is None:
        yield "All labels are alike, so there is no kappa. Label good answers and bad ones."
    elif thresholds and best is None:
        yield "No threshold does better than chance: this check cannot tell these answers apart."
    elif not thresholds and reaches(0, now.kappa.value):
        yield "It does no better than chance: this check cannot tell these answers apart."
    if now.kappa and min(now.good, now.bad) < ENOUGH_OF_EACH:
        yield f"A small sample: label {ENOUGH_OF_EACH} or more good answers, and as many bad."


def _row(name: str, counts: Confusion) -> tuple[str, ...]:
    kappa = counts.kappa
    beyond = (f"{kappa.value:.2f}", f"{kappa.low:.2f} to {kappa.high:.2f}") if kappa else ("-", "")
    cells = (counts.good_passed, counts.good_failed, counts.bad_passed, counts.bad_failed)
    return (name, *rate_cells(counts.agreement), *beyond, *map(str, cells))


def _listed(trials: Sequence[Trial], most: int) -> Iterator[str]:
    for trial in trials[:most]:
        answer, verdict = trial.answer, "bad, but passed" if trial.passed else "good, but failed"
        why = trial.error or f"{verdict}: {trial.detail}"
        yield visible(f"  {answer.place}: {answer.id}: ") + excerpt(why, 300)
        yield f"    answer  {excerpt(answer.output, 160)}"
        if answer.note:
            yield f"    note    {excerpt(answer.note, 160)}"
    if len(trials) > most:
        yield f"  and {len(trials) - most:,} more; --show {len(trials)} lists them all"

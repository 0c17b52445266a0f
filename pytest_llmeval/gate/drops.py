"""Whether the mean score or the pass rate has dropped, overall or in a suite."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Literal

from msgspec import Struct, structs

from pytest_llmeval.core.result import reaches
from pytest_llmeval.core.settings.main import GateMode, Settings
from pytest_llmeval.gate.baseline import Pair, gated_score
from pytest_llmeval.gate.blame import is_sampled
from pytest_llmeval.gate.statistics import (
    Estimate,
    difference_interval,
    fewest_visible_breaks,
    mcnemar,
    mcnemar_size,
    sign_flip,
)

FALSE_ALARM_RATE = 0.05
# McNemar's test moves in steps and seldom uses all of its share. The score's test has the rest.
_PASS_RATE_SHARE = 0.8


class Shift(Struct, frozen=True, kw_only=True):
    """One measure, on the cases that both runs have."""

    model: str
    suite: str | None
    """`None` is all of them."""
    measure: Literal["pass rate", "score"]
    cases: int
    before: float
    now: float
    change: Estimate
    limit: float
    p_value: float
    alpha: float
    """The paired gate's share of the false-alarm rate for this test."""
    failed: bool

    @property
    def scope(self) -> str:
        return "overall" if self.suite is None else f"in {self.suite}"


class BlindSpot(Struct, frozen=True):
    """The paired test would probably miss a break of fewer cases than this."""

    model: str
    breaks: int
    cases: int

    def __str__(self) -> str:
        if self.breaks > self.cases:
            cases = "1 case" if self.cases == 1 else f"{self.cases} cases"
            return f"With {cases}, a paired test is likely to miss a drop of any size."
        return (
            f"With {self.cases:,} cases, a paired test is likely to miss a drop of less than"
            f" {self.breaks / self.cases * 100:.1f} points ({self.breaks} cases)."
        )


def shifts(pairs: Sequence[Pair], settings: Settings) -> list[Shift]:
    """Test each model's pass rate and score for a drop, overall and in each suite.

    Half of the false-alarm rate goes to the overall tests, and the suites share the rest.
    """
    by_model: dict[str, list[Pair]] = {}
    by_suite: dict[str, dict[str, list[Pair]]] = {}
    for pair in pairs:
        result = pair[1]
        by_model.setdefault(result.model, []).append(pair)
        by_suite.setdefault(result.model, {}).setdefault(result.suite, []).append(pair)
    found: list[Shift] = []
    # The confirm gate leaves the other half to flaky cases that fail every fresh sample.
    rate = FALSE_ALARM_RATE / 2 if settings.gate == "confirm" else FALSE_ALARM_RATE
    for model, own in by_model.items():
        alpha, suites = rate / 2 / len(by_model), by_suite[model]
        found += _shifts(own, model, None, alpha, settings)
        for suite in sorted(suites) if len(suites) > 1 else ():
            found += _shifts(suites[suite], model, suite, alpha / len(suites), settings)
    if settings.gate == "paired" and (untested := too_small(pairs, found)):
        for place, shift in enumerate(found):
            if shift.model in untested and not reaches(shift.limit, -shift.change.value):
                found[place] = structs.replace(shift, failed=True)
    return found


def drop_reasons(found: Sequence[Shift], mode: GateMode, several_models: bool) -> Iterator[str]:
    """One line for each scope, though its pass rate and its score may both have dropped."""
    told: set[tuple[str, str | None]] = set()
    for shift in found:
        if shift.failed and (shift.model, shift.suite) not in told:
            told.add((shift.model, shift.suite))
            whose = f" of {shift.model}" if several_models else ""
            setting = f"max_{shift.measure.replace(' ', '_')}_drop"
            was_tested = mode != "strict" and shift.p_value <= shift.alpha
            evidence = f", p = {shift.p_value:.2g}" if was_tested else ""
            yield (
                f"{shift.measure}{whose} {shift.scope} fell from {shift.before:.3f} to"
                f" {shift.now:.3f} ({setting} is {shift.limit:g}{evidence})"
            )


def blind_spots(pairs: Sequence[Pair], found: Sequence[Shift]) -> list[BlindSpot]:
    spots = []
    for shift in found:
        if shift.suite is None and shift.measure == "pass rate":
            flips = _flips([pair for pair in pairs if pair[1].model == shift.model])
            fewer, more = sorted([flips.count(-1), flips.count(1)])
            # Chance flips go both ways. Where one way has too many, the other tells their number.
            noise = fewer + (more if mcnemar(more, fewer) > shift.alpha else fewer)
            spots.append(
                BlindSpot(shift.model, fewest_visible_breaks(noise, shift.alpha), shift.cases)
            )
    return spots


def _shifts(
    pairs: Sequence[Pair], model: str, suite: str | None, alpha: float, settings: Settings
) -> Iterator[Shift]:
    flips = _flips(pairs)
    moves = moves_of(pairs, "score")
    sure = [
        bool(move or flip) and _is_sure(pair, settings)
        for move, flip, pair in zip(moves, flips, pairs, strict=True)
    ]
    flips_p = moves_p = mcnemar(flips.count(-1), flips.count(1))
    flips_alpha = moves_alpha = alpha
    # Where scores move only with the verdicts, the two tests are one, and need not share.
    if any((move > 0) - (move < 0) != flip for move, flip in zip(moves, flips, strict=True)):
        moves_p, flips_alpha = sign_flip(moves), alpha * _PASS_RATE_SHARE
        moves_alpha = alpha - mcnemar_size(len(flips) - flips.count(0), flips_alpha)

    def shift(
        measure: Literal["pass rate", "score"],
        before: float,
        differences: Sequence[float],
        limit: float,
        p_value: float,
        alpha: float,
    ) -> Shift:
        change = difference_interval(differences)
        assert change is not None
        sure_fall = -math.fsum(itertools.compress(differences, sure)) / len(pairs)
        is_no_chance = p_value <= alpha or not reaches(limit, sure_fall)
        return Shift(
            model=model,
            suite=suite,
            measure=measure,
            cases=len(pairs),
            before=before,
            now=before + change.value,
            change=change,
            limit=limit,
            p_value=p_value,
            alpha=alpha,
            failed=is_no_chance and not reaches(limit, -change.value),
        )

    passed = fmean(entry.status == "passed" for entry, _ in pairs)
    yield shift("pass rate", passed, flips, settings.max_pass_rate_drop, flips_p, flips_alpha)
    scored = fmean(entry.score for entry, _ in pairs)
    yield shift("score", scored, moves, settings.max_score_drop, moves_p, moves_alpha)


def _is_sure(pair: Pair, settings: Settings) -> bool:
    """Whether a case's move counts as it stands, with no test of whether it may be chance."""
    before, result = pair
    if settings.gate != "confirm":
        return settings.gate == "strict"
    if result.flaky or before.status == "flaky":
        return False
    is_checked_otherwise = result.output == before.output and not result.judging
    return result.given or is_checked_otherwise or not is_sampled(result)


def moves_of(pairs: Sequence[Pair], measure: str) -> Sequence[float]:
    """How far each case has moved in the `score` or the `pass rate`."""
    if measure == "pass rate":
        return _flips(pairs)
    return [gated_score(result) - entry.score for entry, result in pairs]


def too_small(pairs: Sequence[Pair], found: Sequence[Shift]) -> set[str]:
    """Name the models that the paired test would pass, even if every case of them broke."""
    can_fall = Counter(result.model for entry, result in pairs if entry.score > 0)
    overall = (s for s in found if s.suite is None and s.measure == "pass rate")
    return {s.model for s in overall if mcnemar(can_fall[s.model], 0) > s.alpha}


def _flips(pairs: Sequence[Pair]) -> list[int]:
    return [(result.status == "passed") - (entry.status == "passed") for entry, result in pairs]

"""The limits on a run as a whole: the drop of its pass rate and score, and the rise of its cost."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from msgspec import Struct

from pytest_llmeval.core.result import CaseResult, reaches
from pytest_llmeval.core.run import Run
from pytest_llmeval.core.settings.main import GateMode, Settings
from pytest_llmeval.core.statistics import (
    Estimate,
    difference_interval,
    fewest_visible_breaks,
    mcnemar,
    mcnemar_size,
    sign_flip,
)
from pytest_llmeval.gate import blame
from pytest_llmeval.gate.baseline import (
    BaselineEntry,
    Pair,
    case_name,
    gated_score,
    spending,
    total_tokens,
)
from pytest_llmeval.system.text import listing, plural

FALSE_ALARM_RATE = 0.05
MOST_NAMED = 5

# McNemar's test moves in steps and seldom uses all of its share. The score's test has the rest.
_PASS_RATE_SHARE = 0.8
_LARGE_RISE = 0.2


def of_model(model: str, run: Run) -> str:
    """Name a figure's model, where there are several."""
    return f" of {model}" if len(run.models) > 1 else ""


def broken_limits(run: Run, min_pass_rate: float | None) -> Iterator[str]:
    """Hold a run to the limits that need no baseline, and that none excuses."""
    for figure in run.info.metrics:
        if figure.breach:
            goal = figure.goal
            yield f"{goal.title}{of_model(figure.model, run)} in {goal.suite} {figure.breach}"
    if not min_pass_rate or run.info.shard:
        return
    for model in dict.fromkeys(result.model for result in run.results):
        # Xfailed cases count, as on the leaderboard.
        tried = [r for r in run.results if r.model == model and r.status != "skipped"]
        passed = sum(result.status == "passed" for result in tried)
        if not reaches(passed / max(1, len(tried)), min_pass_rate):
            share = f"{passed} of {len(tried)}"
            yield f"{model} passes {share}, below min_pass_rate ({min_pass_rate:g})"


def _grouped(pairs: Sequence[Pair], name: Callable[[CaseResult], str]) -> dict[str, list[Pair]]:
    groups: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        groups[name(pair[1])].append(pair)
    return groups


class Shift(Struct, frozen=True, kw_only=True):
    """How one mean has moved, on the cases that both runs have."""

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
        size = "any size"
        if self.breaks <= self.cases:
            size = f"less than {self.breaks / self.cases * 100:.1f} points ({self.breaks} cases)"
        cases = plural(self.cases, "case")
        return f"With {cases}, a paired test is likely to miss a drop of {size}."


class _Test(NamedTuple):
    """A paired test of one mean."""

    measure: Literal["pass rate", "score"]
    before: float
    moves: Sequence[float]
    """How far each case has moved."""
    p_value: float
    alpha: float


def _paired_tests(pairs: Sequence[Pair], alpha: float) -> tuple[_Test, _Test]:
    """Test the pass rate and the score, which share `alpha`."""
    passed = fmean(then.status == "passed" for then, _ in pairs)
    flips = [(now.status == "passed") - (then.status == "passed") for then, now in pairs]
    scored = fmean(then.score for then, _ in pairs)
    moves = [gated_score(now) - then.score for then, now in pairs]
    flips_p = moves_p = mcnemar(flips.count(-1), flips.count(1))
    flips_alpha = moves_alpha = alpha
    # Where scores move only with the verdicts, the two tests are one, and need not share.
    if [(move > 0) - (move < 0) for move in moves] != flips:
        moves_p = sign_flip(moves)
        flips_alpha = alpha * _PASS_RATE_SHARE
        moves_alpha = alpha - mcnemar_size(len(flips) - flips.count(0), flips_alpha)
    return (
        _Test("pass rate", passed, flips, flips_p, flips_alpha),
        _Test("score", scored, moves, moves_p, moves_alpha),
    )


class Drops:
    """Tests each model's pass rate and score for a drop, overall and in each suite.

    Half of the false-alarm rate goes to the overall tests, and the suites share the rest.
    """

    def __init__(self, pairs: Sequence[Pair], run: Run, settings: Settings) -> None:
        self._run = run
        self._settings = settings
        self.shifts: list[Shift] = []
        self.blind_spots: list[BlindSpot] = []
        self.untestable: set[str] = set()
        """The models that the paired gate's test would pass, even if every case broke."""
        self.reasons: list[str] = []
        self._notes: dict[str, str] = {}

        measured = [pair for pair in pairs if _counts_in_means(*pair, settings.gate)]
        by_model = _grouped(measured, lambda result: result.model)
        # The confirm gate leaves the other half to flaky cases that fail every fresh sample.
        rate = FALSE_ALARM_RATE / 2 if settings.gate == "confirm" else FALSE_ALARM_RATE
        for model, own in by_model.items():
            alpha = rate / 2 / len(by_model)
            self._test(own, model, None, alpha)
            by_suite = _grouped(own, lambda result: result.suite)
            if len(by_suite) > 1:
                for suite in sorted(by_suite):
                    self._test(by_suite[suite], model, suite, alpha / len(by_suite))

    @property
    def notes(self) -> list[str]:
        return list(self._notes.values())

    def _test(self, pairs: Sequence[Pair], model: str, suite: str | None, alpha: float) -> None:
        of_rate, of_score = _paired_tests(pairs, alpha)
        if suite is None and self._settings.gate == "paired":
            self._weigh(of_rate, pairs, model)
        shifts = [
            self._shift(of_rate, pairs, model, suite, self._settings.max_pass_rate_drop),
            self._shift(of_score, pairs, model, suite, self._settings.max_score_drop),
        ]
        self.shifts += shifts
        failed = [shift for shift in shifts if shift.failed]
        if failed:  # One reason will do, if both have dropped.
            self.reasons.append(self._reason(failed[0]))

    def _shift(
        self, test: _Test, pairs: Sequence[Pair], model: str, suite: str | None, limit: float
    ) -> Shift:
        change = difference_interval(test.moves)
        assert change is not None
        moved = [(by, pair) for by, pair in zip(test.moves, pairs, strict=True) if by]
        sure_fall = -math.fsum(by for by, pair in moved if self._is_sure(*pair)) / len(pairs)
        is_no_chance = test.p_value <= test.alpha or not reaches(limit, sure_fall)
        shift = Shift(
            model=model,
            suite=suite,
            measure=test.measure,
            cases=len(pairs),
            before=test.before,
            now=test.before + change.value,
            change=change,
            limit=limit,
            p_value=test.p_value,
            alpha=test.alpha,
            failed=is_no_chance and not reaches(limit, -change.value),
        )
        if shift.failed:
            self._name_fallen_cases(shift, moved)
        return shift

    def _weigh(self, test: _Test, pairs: Sequence[Pair], model: str) -> None:
        """Find what the test of a model's overall pass rate cannot see."""
        can_fall = sum(then.score > 0 for then, _ in pairs)
        if mcnemar(can_fall, 0) > test.alpha:
            self.untestable.add(model)
        fewer, more = sorted([test.moves.count(-1), test.moves.count(1)])
        # Chance flips go both ways. Where one way has too many, the other tells their number.
        noise = fewer + (more if mcnemar(more, fewer) > test.alpha else fewer)
        breaks = fewest_visible_breaks(noise, test.alpha)
        self.blind_spots.append(BlindSpot(model, breaks, len(pairs)))

    def _is_sure(self, before: BaselineEntry, result: CaseResult) -> bool:
        """Whether a case's move counts as it stands, with no test of whether it may be chance."""
        if self._settings.gate != "confirm":
            return self._settings.gate == "strict" or result.model in self.untestable
        if result.flaky or before.status == "flaky":
            return False
        is_checked_otherwise = result.output == before.output and not result.judging
        return result.given or is_checked_otherwise or not blame.is_sampled(result)

    def _reason(self, shift: Shift) -> str:
        setting = f"max_{shift.measure.replace(' ', '_')}_drop"
        was_tested = self._settings.gate != "strict" and shift.p_value <= shift.alpha
        evidence = f", p = {shift.p_value:.2g}" if was_tested else ""
        return (
            f"{self._title(shift)} fell from {shift.before:.3f} to {shift.now:.3f}"
            f" ({setting} is {shift.limit:g}{evidence})"
        )

    def _name_fallen_cases(self, shift: Shift, moved: list[tuple[float, Pair]]) -> None:
        names = []
        for by, (before, result) in sorted(moved, key=lambda move: move[0]):
            if by < 0:
                scores = f" (score {before.score:.2f} to {result.check_score:.2f})"
                names.append(case_name(result.key) + (scores if shift.measure == "score" else ""))
        cases = listing(names, MOST_NAMED)
        note = f"The {self._title(shift)} was pulled down by {cases}"
        self._notes.setdefault(shift.model + cases, note)

    def _title(self, shift: Shift) -> str:
        return f"{shift.measure}{of_model(shift.model, self._run)} {shift.scope}"


def _counts_in_means(before: BaselineEntry, result: CaseResult, mode: GateMode) -> bool:
    # Were only its falls left out, a flaky xfail's rises would hide the drops of other cases.
    if result.xfail is not None and not before.status == result.status == "passed":
        return False
    if mode == "strict" and before.status == "flaky":
        return False
    if before.status == result.status and (result.not_run or not blame.same_checks(result, before)):
        # Its score has moved with its checks, as when one is removed, or could not be run.
        no_worse = result.status == "failed" and not blame.new_failures(result, before)
        if no_worse or blame.same_answer(result, before):
            return False
    return mode == "paired" or not blame.drifted(result, before)


class Spending(Struct, frozen=True, kw_only=True, gc=False):
    """Dollars and tokens, in the baseline and now."""

    cost_before: float | None
    cost: float | None
    tokens_before: int | None
    tokens: int | None

    def amounts(self, measure: str) -> tuple[float, float] | None:
        """Its `cost` or its `tokens`, before and now, if both are known."""
        before, now = getattr(self, f"{measure}_before"), getattr(self, measure)
        return None if before is None or now is None else (before, now)

    def increase(self, measure: str) -> float:
        before, now = self.amounts(measure) or (0, 0)
        return now - before


class CaseCost(Spending, frozen=True, kw_only=True, gc=False):
    suite: str
    id: str

    @classmethod
    def of(cls, before: BaselineEntry, result: CaseResult) -> "CaseCost":
        usage, cost = spending(result)
        return cls(
            suite=result.suite,
            id=result.id,
            cost_before=before.cost,
            cost=cost,
            tokens_before=total_tokens(before.usage),
            tokens=total_tokens(usage),
        )


class CostChange(Spending, frozen=True, kw_only=True):
    """One model's totals, over the shared cases whose figures both sides know."""

    model: str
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
        parts = []
        if self.measure == "cost":
            parts.append(f"{_dollars(self.cost_before)} → {_dollars(self.cost)}")
        if self.amounts("tokens"):
            parts.append(f"{self.tokens_before:,} → {self.tokens:,} tokens")
        return f"{self.headline}: {', '.join(parts)}"


def _dollars(amount: float | None) -> str:
    """Give cents, or three digits of a smaller amount."""
    if not amount:
        return "$0"
    decimals = max(2, 2 - math.floor(math.log10(amount)))
    return f"${amount:,.{decimals}f}"


def compare_costs(
    pairs: Sequence[Pair], run: Run, limit: float | None
) -> tuple[list[CostChange], list[str]]:
    """Give each model's change in cost, and the reasons why it breaks `max_cost_increase`."""
    changes, reasons = [], []
    spent = [pair for pair in pairs if pair[0].usage or pair[0].cost or pair[1].cost]
    for model, own in _grouped(spent, lambda result: result.model).items():
        change = _cost_change(model, [CaseCost.of(*pair) for pair in own], limit)
        if change:
            changes.append(change)
        if change and change.failed:
            whose = f"{model}: " if len(run.models) > 1 else ""
            reasons.append(f"{whose}{change} (max_cost_increase is {limit:g})")
    if limit is not None and pairs:
        reasons += _unknown_costs(pairs)
    return changes, reasons


def _cost_change(model: str, cases: Sequence[CaseCost], limit: float | None) -> CostChange | None:
    dollars, tokens = _totals(cases, "cost"), _totals(cases, "tokens")
    lacks_a_price = any(case.amounts("tokens") and not case.amounts("cost") for case in cases)
    if lacks_a_price or dollars == (0, 0):
        dollars = None
    measure = "cost" if dollars else "tokens"
    before, now = dollars or tokens or (0, 0)
    if not before and not now:
        return None
    rise = round(now / before - 1, 6) if before else None
    dearest = heapq.nlargest(MOST_NAMED, cases, key=lambda case: case.increase(measure))
    return CostChange(
        model=model,
        cost_before=before if dollars else None,
        cost=now if dollars else None,
        tokens_before=round(tokens[0]) if tokens else None,
        tokens=round(tokens[1]) if tokens else None,
        measure=measure,
        rise=rise,
        failed=limit is not None and (rise is None or not reaches(limit, rise)),
        cases=[case for case in dearest if case.increase(measure) > 0],
    )


def _totals(cases: Sequence[CaseCost], measure: str) -> tuple[float, float] | None:
    known = list(filter(None, (case.amounts(measure) for case in cases)))
    if not known:
        return None
    return math.fsum(before for before, _ in known), math.fsum(now for _, now in known)


def _unknown_costs(pairs: Sequence[Pair]) -> Iterator[str]:
    """What is not known cannot be within `max_cost_increase`."""
    unsaved, unreported = [], []
    is_any_known = False
    for before, result in pairs:
        case = CaseCost.of(before, result)
        if case.amounts("cost") or case.amounts("tokens"):
            is_any_known = True
        elif before.usage or before.cost:
            unreported.append(case_name(result.key))
        elif result.usage or result.cost is not None:
            unsaved.append(case_name(result.key))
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

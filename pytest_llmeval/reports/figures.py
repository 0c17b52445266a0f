"""What results come to: each model's figures and spending, and the ranking of models."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from statistics import fmean, median, quantiles

from msgspec import Struct, field, structs

from pytest_llmeval.core.reply import Step, Usage, total_cost, total_usage
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.statistics import (
    difference_interval,
    pass_at_k,
    score_interval,
    sign_flip,
    wilson,
)
from pytest_llmeval.gate.baseline import spending
from pytest_llmeval.reports.text import dollars, duration
from pytest_llmeval.system.text import listing, plural

_KS = (1, 2, 3, 5, 10, 100)
_NATURAL_ORDER = {"easy": -3, "medium": -2, "hard": -1}
_LAYERS = ("cache", "math", "local", "remote")


def is_right(result: CaseResult) -> bool:
    """It passed, and no suite metric counts it as wrong."""
    return result.status == "passed" and not result.missed


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _fields(result: CaseResult) -> Iterator[tuple[str, CaseResult]]:
    """Each field of the `json` key, with the result as if that were its only check."""
    for check in result.checks:
        if check.name == "json":
            status = "passed" if check.passed else "failed"
            alone = structs.replace(result, status=status, score=check.score, metric_checks=())
            yield check.subject, alone


_GROUPS: dict[str, Callable[[CaseResult], Iterable[tuple[str | None, CaseResult]]]] = {
    "suite": lambda result: [(result.suite, result)],
    "category": lambda result: [(result.category, result)],
    "difficulty": lambda result: [(result.difficulty, result)],
    "tag": lambda result: [(tag, result) for tag in result.tags],
    "field": _fields,
}


class Tally:
    """The figures of one model's results, or of a group of them such as a suite."""

    def __init__(self, name: str, results: list[CaseResult]) -> None:
        self.name = name
        self.results = results
        counts = Counter("missed" if result.missed else result.status for result in results)
        self.passed = counts["passed"]
        self.missed = counts["missed"]
        self.errors = counts["error"]
        self.skipped = counts["skipped"]
        # An error counts against the pass rate, so that an outage cannot raise it.
        self.attempted = len(results) - self.skipped
        self.pass_interval = wilson(self.passed, self.attempted)
        self.pass_rate = self.passed / self.attempted if self.attempted else None
        self.score_interval = score_interval([r.score for r in results if r.score is not None])
        self.score = self.score_interval.value if self.score_interval else None
        self.latency_ms = mean(result.latency_ms for result in results)
        self._groups: dict[str, dict[str, Tally]] = {}

    @property
    def score_with_errors(self) -> float:
        """For ranking. Each counts as 0, or a model could come first by answering very little."""
        return (self.score or 0.0) * (1 - self.errors / max(1, self.attempted))

    @property
    def merit(self) -> float:
        """What models are ranked by: the mean of the pass rate and the score."""
        return round(((self.pass_rate or 0.0) + self.score_with_errors) / 2, 9)

    def by(self, dimension: str) -> dict[str, Tally]:
        """Tally each suite, category, difficulty, tag, or field of a JSON answer."""
        if dimension not in self._groups:
            groups = defaultdict(list)
            for result in self.results:
                for group, member in _GROUPS[dimension](result):
                    if group:
                        groups[group].append(member)
            names = sorted(groups, key=lambda name: (_NATURAL_ORDER.get(name, 0), name))
            self._groups[dimension] = {name: Tally(name, groups[name]) for name in names}
        return self._groups[dimension]

    @cached_property
    def dimensions(self) -> dict[str, float]:
        """The mean score of each kind of check."""
        scores = defaultdict(list)
        for result in self.results:
            for kind, score in result.dimensions.items():
                scores[kind].append(score)
        return {kind: fmean(scores[kind]) for kind in sorted(scores)}

    @cached_property
    def failure_tags(self) -> dict[str, int]:
        """Cases that failed for each reason: a check's `tag`, or else its name."""
        return dict(Counter(tag for r in self.results for tag in r.failure_tags).most_common())

    @cached_property
    def account(self) -> Account:
        return Account.of(self.results)

    @cached_property
    def cost(self) -> float | None:
        """Of a run with nothing cached on disk, and no further samples for the gate."""
        paid = (r for r in self.results if r.checked and r.answered_by != "cache")
        return total_cost(spending(result)[1] for result in paid)

    @cached_property
    def repeated(self) -> list[CaseResult]:
        return [result for result in self.results if result.samples and result.checked]

    @property
    def flaky(self) -> list[CaseResult]:
        return [result for result in self.repeated if 0 < result.passes < len(result.samples)]

    @property
    def pass_at(self) -> dict[int, float]:
        """pass@k of the repeated cases, up to the fewest samples that any of them has."""
        fewest = min((len(result.samples) for result in self.repeated), default=0)
        ks = sorted(k for k in {*_KS, fewest} if 0 < k <= fewest)
        return {k: fmean(pass_at_k(len(r.samples), r.passes, k) for r in self.repeated) for k in ks}


class Pairing:
    """Two models on the cases that both were checked on, by a two-sided test of their merits."""

    def __init__(self, better: Tally, worse: Tally) -> None:
        ours, theirs = _merits(better.results), _merits(worse.results)
        leads = [merit - theirs[case] for case, merit in ours.items() if case in theirs]
        if sum(leads) < 0:  # Its place in the ranking is owed to cases that the other lacks.
            better, worse = worse, better
            leads = [-lead for lead in leads]
        self.better = better.name
        self.worse = worse.name
        self.cases = len(leads)
        self.lead = difference_interval(leads)
        self.p_value = min(1.0, 2 * sign_flip([-lead for lead in leads]))
        self.decided = self.p_value <= 0.05
        both = (*better.results, *worse.results)
        self._errors = len({(r.suite, r.id) for r in both if r.status == "error"})

    def __str__(self) -> str:
        finding = f"{self.better} beats {self.worse}"
        if not self.decided:
            finding = f"{self.better} and {self.worse} cannot be told apart"
        finding += f" on {plural(self.cases, 'shared case')} (p = {self.p_value:.2g})"
        if self._errors:
            finding += f", leaving out {self._errors:,} that ended in an error"
        return finding


def _merits(results: Sequence[CaseResult]) -> dict[tuple[str, str], float]:
    """Each case's part in `Tally.merit`."""
    return {(r.suite, r.id): (is_right(r) + r.score) / 2 for r in results if r.score is not None}


class Ranking:
    """The models that were given the same cases, with their figures on those alone, best first."""

    def __init__(self, models: Iterable[Tally]) -> None:
        self.models = sorted(models, key=lambda model: -model.merit)
        self.suites = list(self.models[0].by("suite"))
        self.pairings = [Pairing(*pair) for pair in itertools.combinations(self.models, 2)]

    def rank(self, model: Tally) -> int:
        """Its place, from 1. Equal models share one."""
        return 1 + sum(other.merit > model.merit for other in self.models)

    @property
    def _unwon(self) -> Pairing | None:
        """The first pairing in which the best model's lead may be chance."""
        own = self.pairings[: len(self.models) - 1]
        return next((p for p in own if not p.decided or p.better != self.models[0].name), None)

    @property
    def winner(self) -> str | None:
        """The model that beats every other by more than chance, if there is one."""
        is_alone = self.rank(self.models[1]) > 1
        return self.models[0].name if is_alone and not self._unwon else None

    @property
    def finding(self) -> str:
        """Say which model wins, and whether its lead is significant."""
        best, second = self.models[:2]
        closest = self.pairings[0]
        where = f"on {listing(self.suites, 3)}"
        lead = _lead(best, second, significant=closest.decided)
        p_value = f"p = {closest.p_value:.2g}"
        if lead is None:
            return f"No winner {where}: {best.name} and {second.name} both score {_score(best)}"
        if self.rank(second) == 1:
            return f"No winner {where}: {best.name} has {lead}"
        if self.winner:
            return f"{best.name} wins {where}: {lead}. That is significant ({p_value})"
        if not closest.decided:
            return f"{best.name} leads {where}: {lead}. That is not significant ({p_value})"
        return f"{best.name} leads {where}: {lead}. But {self._unwon}"


def _score(tally: Tally, digits: int = 2) -> str:
    return f"{tally.score_with_errors:.{digits}f}"


def _lead(best: Tally, second: Tally, *, significant: bool) -> str | None:
    """Give the figures that differ. Only a significant lead may take more than two digits."""
    passes = f"{best.passed:,} of {best.attempted:,} passed, against {second.passed:,}"
    if best.attempted != second.attempted:
        passes += f" of {second.attempted:,}"
    same_rate = best.pass_rate == second.pass_rate
    tried = range(2, 7) if significant and same_rate else [2]
    digits = next((n for n in tried if _score(best, n) != _score(second, n)), None)
    if digits is None:
        return None if same_rate else f"{passes} for {second.name}"
    scores = f"{_score(best, digits)} against {_score(second, digits)} for {second.name}"
    rates_are_scores = all(_score(t) == f"{t.pass_rate or 0:.2f}" for t in (best, second))
    return scores if same_rate or rates_are_scores else f"{passes}, and a score of {scores}"


def rankings(models: Sequence[Tally]) -> Iterator[Ranking]:
    """Rank each set of models on the cases that just they were given, the largest first."""
    if len(models) < 2:
        return
    by_case: dict[tuple[str, str], dict[str, CaseResult]] = defaultdict(dict)
    for model in models:
        for result in model.results:
            by_case[result.suite, result.id][model.name] = result
    by_models = defaultdict(list)
    for results in by_case.values():
        by_models[tuple(results)].append(results)
    for names, cases in sorted(by_models.items(), key=lambda group: -len(group[1])):
        if len(names) > 1:
            yield Ranking(Tally(name, [case[name] for case in cases]) for name in names)


class Latency(Struct, frozen=True):
    count: int
    mean: float
    p50: float
    p95: float

    @classmethod
    def of(cls, times: Sequence[float]) -> Latency | None:
        if not times:
            return None
        p95 = quantiles(times, n=20, method="inclusive")[-1] if len(times) > 1 else times[0]
        return cls(len(times), fmean(times), median(times), p95)

    def __str__(self) -> str:
        return f"mean {duration(self.mean)}, p50 {duration(self.p50)}, p95 {duration(self.p95)}"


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
            {layer: layers[layer] for layer in _LAYERS if layers[layer]},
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
    times = defaultdict(list)
    verdicts: set[Step] = set()
    for result in results:
        for step in (*_steps(result), *result.judging):
            is_helper = step.tier in ("judge", "user")
            key: tuple[str, str] = (step.tier if result.steps or is_helper else "", step.model)
            if key not in tiers:
                tiers[key] = TierAccount(*key)
            tier = tiers[key]
            times[key].append(step.latency_ms)
            reused = result.lookup_ms is not None or is_replayed(result)
            if is_helper:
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

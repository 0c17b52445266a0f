"""Ranks the models that were given the same cases, and says which can be told apart."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.statistics import Estimate, difference_interval, sign_flip
from pytest_llmeval.reports.tally import ModelOverview, Tally, is_right
from pytest_llmeval.system.text import listing, plural


class PairedComparison(Struct, frozen=True):
    """Two models on the cases that both were checked on."""

    better: str
    worse: str
    cases: int
    lead: Estimate | None
    """In the mean of pass rate and score."""
    p_value: float
    """Two-sided."""
    left_out: int = 0
    """Cases on which either model ended in an error."""

    @classmethod
    def of(cls, better: ModelOverview, worse: ModelOverview) -> PairedComparison:
        ours, theirs = _merits(better.results), _merits(worse.results)
        leads = [merit - theirs[case] for case, merit in ours.items() if case in theirs]
        if sum(leads) < 0:  # Its place in the ranking is owed to cases that the other lacks.
            better, worse, leads = worse, better, [-lead for lead in leads]
        p_value = min(1.0, 2 * sign_flip([-lead for lead in leads]))
        errors = {(r.suite, r.id) for r in (*better.results, *worse.results) if r.status == "error"}
        lead = difference_interval(leads)
        return cls(better.name, worse.name, len(leads), lead, p_value, len(errors))

    @property
    def decided(self) -> bool:
        return self.p_value <= 0.05

    def __str__(self) -> str:
        finding = f"{self.better} beats {self.worse}"
        if not self.decided:
            finding = f"{self.better} and {self.worse} cannot be told apart"
        finding += f" on {plural(self.cases, 'shared case')} (p = {self.p_value:.2g})"
        if self.left_out:
            finding += f", leaving out {self.left_out:,} that ended in an error"
        return finding


def _merits(results: Sequence[CaseResult]) -> dict[tuple[str, str], float]:
    """Each case's part in `Tally.merit`."""
    return {(r.suite, r.id): (is_right(r) + r.score) / 2 for r in results if r.score is not None}


class Ranking(Struct, frozen=True):
    """The models that were given the same cases, with their figures on those alone."""

    suites: list[str]
    models: list[ModelOverview]
    """The best first."""
    pairings: list[PairedComparison]
    """Those of the best model first."""

    @classmethod
    def of(cls, models: Iterable[ModelOverview]) -> Ranking:
        ranked = sorted(models, key=lambda model: -model.tally.merit)
        pairs = [PairedComparison.of(*pair) for pair in itertools.combinations(ranked, 2)]
        return cls(list(ranked[0].groups["suite"]), ranked, pairs)

    def rank(self, model: ModelOverview) -> int:
        """Its place, from 1. Equal models share one."""
        return 1 + sum(other.tally.merit > model.tally.merit for other in self.models)

    @property
    def winner(self) -> str | None:
        """The model that beats every other by more than chance, if there is one."""
        best = self.models[0].name
        own = self.pairings[: len(self.models) - 1]
        is_alone = self.rank(self.models[1]) > 1
        return best if is_alone and all(p.decided and p.better == best for p in own) else None

    @property
    def finding(self) -> str:
        """Say which model wins, and whether its lead is significant."""
        best, second = self.models[:2]
        where, closest = f"on {listing(self.suites, 3)}", self.pairings[0]
        lead = _lead(best.tally, second.tally, second.name, significant=closest.decided)
        if lead is None:
            return (
                f"No winner {where}: {best.name} and {second.name} both score {_score(best.tally)}"
            )
        if self.rank(second) == 1:
            return f"No winner {where}: {best.name} has {lead}"
        p_value = f"p = {closest.p_value:.2g}"
        if self.winner:
            return f"{best.name} wins {where}: {lead}. That is significant ({p_value})"
        if not closest.decided:
            return f"{best.name} leads {where}: {lead}. That is not significant ({p_value})"
        unwon = next(p for p in self.pairings if not p.decided or p.better != best.name)
        return f"{best.name} leads {where}: {lead}. But {unwon}"

    @property
    def notes(self) -> list[str]:
        """Explain each place that does not follow from the model's mean score."""
        return [
            f"{model.name} is ranked by {_score(model.tally)}, with its"
            f" {plural(model.tally.errors, 'error')} counted as 0. Its score of"
            f" {model.tally.score:.2f} is over the {plural(model.tally.answered, 'case')} that it"
            " answered."
            for model in self.models
            if model.tally.errors and model.tally.score
        ]


def _score(tally: Tally, digits: int = 2) -> str:
    return f"{tally.score_with_errors:.{digits}f}"


def _lead(best: Tally, second: Tally, name: str, *, significant: bool) -> str | None:
    """Give the figures that differ. Only a significant lead may take more than two digits."""
    passes = f"{best.passed:,} of {best.attempted:,} passed, against {second.passed:,}"
    if best.attempted != second.attempted:
        passes += f" of {second.attempted:,}"
    same_rate = best.pass_rate == second.pass_rate
    tried = range(2, 7) if significant and same_rate else [2]
    digits = next((n for n in tried if _score(best, n) != _score(second, n)), None)
    if digits is None:
        return None if same_rate else f"{passes} for {name}"
    scores = f"{_score(best, digits)} against {_score(second, digits)} for {name}"
    rates_are_scores = all(_score(t) == f"{t.pass_rate or 0:.2f}" for t in (best, second))
    if same_rate or rates_are_scores:
        return scores
    return f"{passes}, and a score of {scores}"


def rankings(models: Sequence[ModelOverview]) -> Iterator[Ranking]:
    """Rank each set of models on the cases that just they were given, the largest first."""
    given: dict[tuple[str, str], dict[str, CaseResult]] = {}
    for model in models if len(models) > 1 else ():
        for result in model.results:
            given.setdefault((result.suite, result.id), {})[model.name] = result
    groups: dict[tuple[str, ...], list[dict[str, CaseResult]]] = {}
    for results in given.values():
        groups.setdefault(tuple(results), []).append(results)
    for names, cases in sorted(groups.items(), key=lambda group: -len(group[1])):
        if len(names) > 1:
            yield Ranking.of(
                model
                if len(model.results) == len(cases)
                else ModelOverview.of(model.name, [case[model.name] for case in cases])
                for model in models
                if model.name in names
            )

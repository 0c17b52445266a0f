"""The figures of a run, worked out once for every report."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct, structs

from pytest_llmeval.core.reply import total_cost
from pytest_llmeval.core.result import CaseResult, reaches
from pytest_llmeval.core.run import MetricValue, Run
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.gate.metric_limits import Trend
from pytest_llmeval.gate.statistics import Estimate, difference_interval, pass_at_k, sign_flip
from pytest_llmeval.gate.verdict import RunVerdict
from pytest_llmeval.reports.tally import DIMENSIONS, Account, Tally, grouped, mean
from pytest_llmeval.system.text import listing, plural

_TOP_FAILURES = 10
_KS = (1, 2, 3, 5, 10, 100)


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
    """Of a run with nothing cached on disk."""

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
            total_cost(r.cost for r in results if r.checked and r.answered_by != "cache"),
        )


class PairedComparison(Struct, frozen=True):
    """Two models on the cases that both were checked on."""

    better: str
    worse: str
    cases: int
    lead: Estimate | None
    p_value: float
    """Two-sided."""
    left_out: int = 0
    """Cases on which either model ended in an error."""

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


class Ranking(Struct, frozen=True):
    """The models that were given the same cases, with their figures on those alone."""

    suites: list[str]
    models: list[ModelOverview]
    """The best first."""
    pairings: list[PairedComparison]

    @classmethod
    def of(cls, models: Iterable[ModelOverview]) -> Ranking:
        ranked = sorted(models, key=lambda model: -model.tally.score_with_errors)
        pairs = [_compare_models(*pair) for pair in itertools.combinations(ranked, 2)]
        return cls(list(ranked[0].groups["suite"]), ranked, pairs)

    @property
    def winner(self) -> str | None:
        """The model that beats every other by more than chance, if there is one."""
        best = self.models[0].name
        own = [pairing for pairing in self.pairings if best in (pairing.better, pairing.worse)]
        return best if all(p.decided and p.better == best for p in own) else None

    @property
    def finding(self) -> str:
        """Say which model wins, and whether its lead is significant."""
        best, second = self.models[:2]
        scores = [model.tally.score_with_errors for model in (best, second)]
        where = f"on {listing(self.suites, 3)}"
        if reaches(scores[1], scores[0]):
            return f"No winner {where}: {best.name} and {second.name} both score {scores[0]:.2f}"
        lead = f"{scores[0]:.2f} against {scores[1]:.2f} for {second.name}"
        p_value = f"p = {self.pairings[0].p_value:.2g}"
        if self.winner:
            return f"{best.name} wins {where}: {lead}. That is significant ({p_value})"
        if not self.pairings[0].decided:
            return f"{best.name} leads {where}: {lead}. That is not significant ({p_value})"
        # The best model's own pairings come first.
        unwon = next(p for p in self.pairings if not p.decided or p.better != best.name)
        return f"{best.name} leads {where}: {lead}. But {unwon}"


def _rankings(models: Sequence[ModelOverview]) -> Iterator[Ranking]:
    """Rank each set of models on the cases that just they were given."""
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


class Overview(Struct, frozen=True):
    """A run, its verdict and its figures: all that a report is given."""

    run: Run
    comparison: Comparison | None
    verdict: RunVerdict
    models: list[ModelOverview]
    """The best first."""
    rankings: list[Ranking]
    """The one with the most cases first."""

    @classmethod
    def of(cls, run: Run, comparison: Comparison | None = None) -> Overview:
        own = {name: [r for r in run.results if r.model == name] for name in run.models}
        models = [ModelOverview.of(name, results) for name, results in own.items() if results]
        rankings = list(_rankings(models))
        models.sort(key=lambda model: -model.tally.score_with_errors)
        return cls(run, comparison, RunVerdict.of(run, comparison), models, rankings)

    @property
    def pairings(self) -> list[PairedComparison]:
        return [pairing for ranking in self.rankings for pairing in ranking.pairings]

    @property
    def ranking_notes(self) -> list[str]:
        """Explain each place in the ranking that does not follow from the model's mean score."""
        return [
            f"{model.name} is ranked by {tally.score_with_errors:.2f}, with its"
            f" {plural(tally.errors, 'error')} counted as 0. Its score of {tally.score:.2f} is over"
            f" the {plural(tally.attempted - tally.errors, 'case')} that it answered."
            for ranking in self.rankings
            for model in ranking.models
            if (tally := model.tally).errors and tally.score
        ]


def _compare_models(better: ModelOverview, worse: ModelOverview) -> PairedComparison:
    theirs = {(r.suite, r.id): r.score for r in worse.results if r.score is not None}
    leads = [
        result.score - theirs[result.suite, result.id]
        for result in better.results
        if result.score is not None and (result.suite, result.id) in theirs
    ]
    if sum(leads) < 0:  # Its place in the ranking is owed to cases that the other lacks.
        better, worse, leads = worse, better, [-lead for lead in leads]
    p_value = min(1.0, 2 * sign_flip([-lead for lead in leads]))
    errors = {(r.suite, r.id) for r in (*better.results, *worse.results) if r.status == "error"}
    return PairedComparison(
        better.name, worse.name, len(leads), difference_interval(leads), p_value, len(errors)
    )


def _by_field(results: Sequence[CaseResult]) -> dict[str, Tally]:
    """Tally each field of the `json` key, as if it were the only check of its cases."""
    fields: dict[str, list[CaseResult]] = {}
    for result in results:
        for check in result.checks:
            if check.name == "json" and check.subject:
                status = "passed" if check.passed else "failed"
                alone = structs.replace(result, status=status, score=check.score)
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


def metric_rows(run: Run, comparison: Comparison | None) -> list[list[str]]:
    """Make the table of metrics, with a header, or nothing. The first three columns are names."""
    trends = {trend.key: trend for trend in comparison.metrics} if comparison else {}
    rows = [["suite", "model", "metric", "value", "better", "of", "limit"]]
    rows[0] += ["baseline", "change"] * bool(trends)
    for figure in run.info.metrics:
        goal, trend = figure.goal, trends.get(figure.key)
        row = [goal.suite, figure.model, goal.title, shown(figure.value), goal.better]
        row += [f"{figure.count:,}" if figure.count else "-", _limit(figure, trend)]
        if trend:
            row += [shown(trend.before), str(trend)]
        rows.append(row + ["-"] * (len(rows[0]) - len(row)))
    return rows if run.info.metrics else []


def shown(value: float | None) -> str:
    return "not available" if value is None else f"{value:,.3f}"


def _limit(figure: MetricValue, trend: Trend | None) -> str:
    parts = []
    if figure.limited:
        limits = (("≥", figure.goal.min), ("≤", figure.goal.max))
        text = ", ".join(f"{sign} {limit:g}" for sign, limit in limits if limit is not None)
        parts.append(f"{text} {'not applied' if figure.partial else '✗' if figure.breach else '✓'}")
    if (most := figure.goal.max_drop) is not None:
        mark = "not applied" if trend is None else "✗" if trend.is_worse_by_over(most) else "✓"
        parts.append(f"drop ≤ {most:g} {mark}")
    return ", ".join(parts) or "-"

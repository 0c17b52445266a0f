"""The tables and findings of a run. Each is built here once, and drawn by all three reports."""

import itertools
from collections.abc import Iterator, Sequence

from pytest_llmeval.core.run import MetricValue
from pytest_llmeval.core.statistics import Estimate
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.gate.decision import CaseChange, Change
from pytest_llmeval.gate.limits import CostChange, Shift
from pytest_llmeval.gate.metrics import Trend
from pytest_llmeval.reports.blame import CHANGES, NOT_RUN, tool_change
from pytest_llmeval.reports.blocks import Block, CaseList, Cell, Command, Table, name
from pytest_llmeval.reports.confusion import confusions
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.ranking import Ranking
from pytest_llmeval.reports.tally import ModelOverview, Tally
from pytest_llmeval.reports.text import (
    Line,
    Tone,
    dollars,
    duration,
    metric_value,
    percent,
    rate_cells,
    score_cells,
)
from pytest_llmeval.system.text import plural

FIGURES = ("passed", "pass rate", "score", "latency", "")
SHIFTS_NOTE = (
    "Only the cases that both runs checked count here, and no xfail that failed."
    " p is one-sided: it tests only for a drop."
)
_MOST_PAIRS = 6
_FILTERED = ("suite", "category")
"""The dimensions that the HTML report can filter by."""


def figures(tally: Tally) -> list[Cell]:
    """The cells under `FIGURES`."""
    rate, rate_interval = rate_cells(tally.pass_interval)
    score, interval = score_cells(tally.score_interval)
    others = [plural(tally.errors, "error")] if tally.errors else []
    counts = {"missed": tally.missed, "skipped": tally.skipped}
    others += [f"{count:,} {what}" for what, count in counts.items() if count]
    return [
        Cell(f"{tally.passed:,}/{tally.attempted:,}"),
        Cell(rate, interval=rate_interval, bar=tally.pass_interval),
        Cell(score, interval=interval),
        Cell(duration(tally.latency_ms)),
        Cell(", ".join(others), "bad" if tally.errors else "quiet"),
    ]


def leaderboard(overview: Overview) -> Iterator[Block]:
    """Each ranking, and then the models whose figures no ranking gives in full."""
    for ranking in overview.rankings:
        yield Line(ranking.finding, "title")
        yield _models(ranking.models, "model", ranking)
        yield from _pairings(ranking)
        yield from (Line(note, "warning") for note in ranking.notes)
    ranked = {(m.name, len(m.results)) for ranking in overview.rankings for m in ranking.models}
    if rest := [m for m in overview.models if (m.name, len(m.results)) not in ranked]:
        yield _models(rest, "model, on all its cases" if overview.rankings else "model")


def _models(models: Sequence[ModelOverview], title: str, ranking: Ranking | None = None) -> Table:
    rows: list[list[Cell | str]] = []
    for model in models:
        *shown, others = figures(model.tally)
        rank = str(ranking.rank(model)) if ranking else ""
        rows.append([rank, name(model.name), *shown, dollars(model.cost), others])
    return Table.of(["", title, *FIGURES[:-1], "cost", ""], rows, text_columns=2)


def _pairings(ranking: Ranking) -> Iterator[Line]:
    """Those of the best model, and those that are too close to call."""
    best = ranking.models[0].name
    pairings = [p for p in ranking.pairings if p.better == best or not p.decided]
    yield from (Line(str(pairing)) for pairing in pairings[:_MOST_PAIRS])
    if more := pairings[_MOST_PAIRS:]:
        yield Line(f"and {plural(len(more), 'more pair')}, in ranking.json")


def breakdowns(models: Sequence[ModelOverview], dimensions: Sequence[str]) -> Iterator[Table]:
    """The figures of each suite, category and so on, where that tells more than the total does."""
    for dimension in dimensions:
        groups = dict.fromkeys(group for model in models for group in model.groups[dimension])
        totals = [model.tally for model in models]
        tallies = [tally for model in models for tally in model.groups[dimension].values()]
        if not groups or (len(groups) == 1 and dimension != "field" and tallies == totals):
            continue
        rows = []
        for group in groups:
            label = name(group, **{dimension: group}) if dimension in _FILTERED else name(group)
            for model in models:
                if tally := model.groups[dimension].get(group):
                    rows.append([label, _owner(model, models), *figures(tally)])
        yield Table.of([dimension, "model", *FIGURES], rows, text_columns=2)


def _owner(model: ModelOverview, models: Sequence[ModelOverview]) -> Cell:
    """The model of a row. Where there is only one, its column is empty, and so left out."""
    return name(model.name if len(models) > 1 else "")


def by_check(models: Sequence[ModelOverview]) -> Iterator[Table]:
    """The mean score of each kind of check, and how many cases failed on it."""
    kinds = dict.fromkeys(k for model in models for k in (*model.failure_tags, *model.dimensions))
    rows: list[list[Cell | str]] = []
    for kind, model in itertools.product(kinds, models):
        score, failed = model.dimensions.get(kind), model.failure_tags.get(kind, 0)
        if score is not None:
            mean = Cell(f"{score:.2f}", bar=Estimate(score, score, score))
            rows.append([name(kind), _owner(model, models), mean, f"{failed:,}"])
        elif failed:
            rows.append([name(kind), _owner(model, models), "", f"{failed:,}"])
    if rows:
        yield Table.of(["check", "model", "score", "cases failed"], rows, text_columns=2)


def repeats(models: Sequence[ModelOverview]) -> Iterator[Block]:
    for model in models:
        if (own := model.repeats) is None:
            continue
        whose = f"{model.name}: " if len(models) > 1 else ""
        at_k = ", ".join(f"pass@{k} {percent(rate)}" for k, rate in own.pass_at.items())
        yield Line(f"{whose}{plural(own.cases, 'repeated case')}: {at_k}")
        if flaky := [f"{r.suite}::{r.id} {r.passes}/{len(r.samples)}" for r in own.flaky]:
            yield CaseList("flaky", flaky, "warning", {"status": "flaky"})


def costs(models: Sequence[ModelOverview]) -> Iterator[Block]:
    """What each tier was asked and paid in this run, and which layer of a router answered."""
    rows: list[list[Cell | str]] = []
    for model in models:
        for tier in model.account.tiers:
            counts = (tier.calls, tier.usage.input_tokens, tier.usage.output_tokens)
            row: list[Cell | str] = [_owner(model, models), tier.tier, name(tier.model)]
            row += [*(f"{count:,}" for count in counts), str(tier.spent)]
            row += [f"{tier.reused:,}", str(tier.saved)]
            rows.append([*row, duration(tier.latency.mean if tier.latency else None)])
    if rows:
        header = ["model", "tier", "answered by", "calls", "tokens in", "out", "spent"]
        yield Table.of([*header, "reused", "saved", "latency"], rows, text_columns=3)
    for model in models:
        account, whose = model.account, f"{model.name}: " if len(models) > 1 else ""
        if account.answered_by:
            layers = ", ".join(f"{layer} {n:,}" for layer, n in account.answered_by.items())
            yield Line(f"{whose}answered by: {layers}; {account.escalated:,} escalated")
        if account.escalations_wanted:
            wanted = f"{whose}{plural(account.escalations_wanted, 'escalation')} wanted"
            yield Line(f"{wanted}, with no tier to escalate to (see router.remote)", "warning")
        hits, misses = account.latency_with_hits, account.latency_without_hits
        tone: Tone = "plain" if account.answered_by else "quiet"
        if hits != misses:
            yield Line(f"{whose}latency with cache hits: {hits}", tone)
            yield Line(f"{whose}latency without cache hits: {misses or 'no answer to time'}", tone)
        elif hits:
            yield Line(f"{whose}latency: {hits}", tone)


def metrics(overview: Overview) -> Iterator[Table]:
    comparison = overview.comparison
    trends = {trend.key: trend for trend in comparison.metrics} if comparison else {}
    rows: list[list[Cell | str]] = []
    for figure in overview.run.info.metrics:
        goal, trend = figure.goal, trends.get(figure.key)
        row: list[Cell | str] = [name(goal.suite), name(figure.model), name(goal.title)]
        row += [metric_value(figure.value), goal.better]
        row += [f"{figure.count:,}" if figure.count else "-", _limit(figure, trend)]
        unknown = "-" if trends else ""
        rows.append(row + ([metric_value(trend.before), str(trend)] if trend else [unknown] * 2))
    if rows:
        header = ["suite", "model", "metric", "value", "better", "of", "limit"]
        yield Table.of([*header, "baseline", "change"], rows, text_columns=3)


def matrices(models: Sequence[ModelOverview], most_labels: int) -> Iterator[Table]:
    for model in models:
        yield from (confusion.table(most_labels) for confusion in confusions(model.results))


def _limit(figure: MetricValue, trend: Trend | None) -> Cell:
    parts = []
    if figure.limited:
        limits = (("≥", figure.goal.min), ("≤", figure.goal.max))
        text = ", ".join(f"{sign} {limit:g}" for sign, limit in limits if limit is not None)
        parts.append(f"{text} {'not applied' if figure.partial else '✗' if figure.breach else '✓'}")
    # An earlier release stored no limit with a trend.
    most = trend.limit if trend and trend.limit is not None else figure.goal.max_drop
    if most is not None:
        mark = "not applied" if trend is None else "✗" if trend.is_worse_by_over(most) else "✓"
        parts.append(f"drop ≤ {most:g} {mark}")
    text = ", ".join(parts) or "-"
    return Cell(text, "bad" if "✗" in text else "plain")


def next_steps(comparison: Comparison | None) -> Iterator[Block]:
    """How to rerun what got worse, and how to accept the run, or what stands in the way."""
    if comparison is None:
        return
    if comparison.cannot_accept:
        yield Line(f"This run cannot be accepted. {comparison.cannot_accept}", "title")
    if comparison.rerun:
        yield Command("To rerun what got worse", comparison.rerun)
    if comparison.accept:
        yield Command("To accept the change", comparison.accept)


def _late_notes(overview: Overview) -> list[str]:
    """Where cases are to blame, the gate's notes name them again, and so come after them."""
    is_explained = overview.blamed and not overview.verdict.passed
    return overview.comparison.notes if overview.comparison and is_explained else []


def warnings(overview: Overview) -> list[str]:
    """The warnings that stand under the verdict."""
    late = _late_notes(overview)
    return [warning for warning in overview.verdict.warnings if warning not in late]


def changes_with_notes(overview: Overview) -> Iterator[Block]:
    if overview.comparison:
        yield from changes(overview.comparison)
        yield from map(Line, _late_notes(overview))


def changes(comparison: Comparison) -> Iterator[Block]:
    """Which cases are not as the baseline has them, and how the means have moved."""
    if comparison.model_changed:
        before, now = comparison.model_changed
        yield Line(f"The model changed: the baseline is of {before}, this run of {now}.")
    models = {shift.model for shift in comparison.shifts}
    models |= {case.model for case in comparison.cases if case.change not in NOT_RUN}
    several = len(models) > 1
    for change, tone in CHANGES.items():
        title = change.heading
        cases = [case for case in comparison.cases if change in (case.change, *case.kinds)]
        if cases and change in NOT_RUN:
            yield Line(f"{title} ({len(cases):,})", tone)
        elif cases:
            names = [_case_name(case, change, several) for case in cases]
            yield CaseList(title, names, tone, {"change": title})
    rows = [_shift(shift, several) for shift in comparison.shifts if _is_notable(shift)]
    moved = [cost for cost in comparison.costs if cost.moved]
    if rows or moved:
        spending = [row for cost in moved for row in _spending(cost, several)]
        header = ["model", "measure", "before", "now", "change", "p"]
        yield Table.of(header, [*rows, *spending], text_columns=2)
    if rows:
        yield Line(SHIFTS_NOTE, "quiet")
    if dearer := [cost for cost in moved if cost.large or cost.failed]:
        yield _dearest_cases(dearer, several)
    for spot in comparison.blind_spots_to_tell:
        yield Line(f"{spot.model}: {spot}" if several else str(spot))


def _case_name(case: CaseChange, listed_under: Change, with_model: bool) -> str:
    old = f"{case.renamed_from} -> " if listed_under is Change.RENAMED else ""
    model = f" ({case.model})" if with_model else ""
    tools = f" ({tool_change(case)})" if listed_under is Change.TOOLS_CHANGED else ""
    return f"{old}{case.suite}::{case.id}{model}{tools}"


def _is_notable(shift: Shift) -> bool:
    has_moved = shift.change.value != 0 or shift.p_value < 1
    return shift.failed or (shift.suite is None and has_moved)


def _shift(shift: Shift, with_model: bool) -> list[Cell | str]:
    change = shift.change
    return [
        name(shift.model if with_model else ""),
        Cell(f"{shift.measure} {shift.scope}", is_name=shift.suite is not None),
        f"{shift.before:.3f}",
        f"{shift.now:.3f}",
        Cell(
            f"{change.value:+.3f} ✗" if shift.failed else f"{change.value:+.3f}",
            "bad" if shift.failed else "plain",
            interval=f"{change.low:+.3f} to {change.high:+.3f}",
        ),
        f"{shift.p_value:.2g}",
    ]


def _spending(change: CostChange, with_model: bool) -> Iterator[list[Cell | str]]:
    """The rows of cost and tokens, under the same columns as a shift's."""
    measures = (
        ("cost", change.cost_before, change.cost, dollars),
        ("tokens", change.tokens_before, change.tokens, _tokens),
    )
    for measure, before, now, write in measures:
        if before is None or now is None:
            continue
        rise = Cell(f"{now / before - 1:+,.0%}" if before else "from 0")
        if measure == change.measure and change.failed:
            rise = Cell(f"{rise.text} ✗", "bad")
        elif measure == change.measure and change.large:
            rise = Cell(rise.text, "warning")
        yield [
            name(change.model if with_model else ""),
            measure,
            write(before),
            write(now),
            rise,
            "",
        ]


def _tokens(count: float) -> str:
    return f"{count:,.0f}"


def _dearest_cases(changes: Sequence[CostChange], with_model: bool) -> Table:
    rows: list[list[Cell | str]] = []
    for change in changes:
        for case in change.cases:
            title = f"{case.suite}::{case.id}"
            cost = tokens = ""
            if case.cost_before or case.cost:
                cost = f"{dollars(case.cost_before)} → {dollars(case.cost)}"
            if case.tokens_before is not None and case.tokens is not None:
                tokens = f"{case.tokens_before:,} → {case.tokens:,}"
            model = name(change.model if with_model else "")
            rows.append([name(title, case=title, answer=change.model), model, cost, tokens])
    return Table.of(["rose most", "model", "cost", "tokens"], rows, text_columns=2)

"""The tables and findings of a run. Each is built here once, and drawn by all three reports."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.run import MetricValue
from pytest_llmeval.core.statistics import Estimate
from pytest_llmeval.gate.baseline import case_name
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.gate.decision import CaseChange, Change
from pytest_llmeval.gate.limits import CostChange, Shift
from pytest_llmeval.gate.metrics import Trend
from pytest_llmeval.reports.blocks import Block, CaseList, Cell, Command, Row, Table, link_to, name
from pytest_llmeval.reports.card import tool_change
from pytest_llmeval.reports.figures import Ranking, Tally
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.text import Line, Tone, dollars, duration, metric_value, percent
from pytest_llmeval.system.text import plural

_WORRYING = (
    *(Change.NEWLY_MISSED, Change.DRIFT, Change.FLAKY, Change.WORSE, Change.CHECKS_CHANGED),
    *(Change.NEWLY_XFAILED, Change.NEWLY_XFAIL, Change.STILL_FAILING, Change.TOOLS_CHANGED),
)
_BAD = (Change.ERROR, Change.HARD_FAIL, Change.REGRESSED, Change.NEW_FAILURE, Change.LOST)
TONES: dict[Change, Tone] = {
    **dict.fromkeys(_BAD, "bad"),
    **dict.fromkeys(_WORRYING, "warning"),
    Change.FIXED: "good",
    **dict.fromkeys((Change.RENAMED, Change.NEW, Change.REMOVED), "plain"),
}
"""The changes whose cases are listed, the gravest first."""
NOT_RUN: dict[Change, Tone] = {Change.NOT_REACHED: "warning", Change.NOT_SELECTED: "plain"}
"""Those that are only counted."""

FIGURES = ("passed", "pass rate", "score", "latency", "")
_SHIFTS_NOTE = (
    "Only the cases that both runs checked count here, and no xfail that failed."
    " p is one-sided: it tests only for a drop."
)
_MOST_PAIRS = 6
_MOST_MIX_UPS = 10


def figures(tally: Tally) -> list[Cell]:
    """The cells under `FIGURES`."""
    rate, score = Cell("-"), Cell("-")
    if found := tally.pass_interval:
        interval = f"{found.low * 100:.0f}-{found.high:.0%}"
        rate = Cell(percent(found.value), interval=interval, bar=found)
    if found := tally.score_interval:
        score = Cell(f"{found.value:.2f}", interval=f"{found.low:.2f}-{found.high:.2f}")
    others = [plural(tally.errors, "error")] if tally.errors else []
    counts = {"missed": tally.missed, "skipped": tally.skipped}
    others += [f"{count:,} {what}" for what, count in counts.items() if count]
    passed, latency = (
        Cell(f"{tally.passed:,}/{tally.attempted:,}"),
        Cell(duration(tally.latency_ms)),
    )
    return [
        passed,
        rate,
        score,
        latency,
        Cell(", ".join(others), "bad" if tally.errors else "quiet"),
    ]


def _table(header: Row, rows: Iterable[Row], text_columns: int) -> list[Table]:
    """A table, or none if it would have no row."""
    table = Table.of(header, rows, text_columns)
    return [table] if table.rows else []


def _owner(model: str, several: bool) -> Cell:
    """The model of a row. Where there is only one, its column is empty, and so left out."""
    return name(model if several else "")


def leaderboard(overview: Overview) -> Iterator[Block]:
    """Each ranking, and then the models whose figures no ranking gives in full."""
    for ranking in overview.rankings:
        yield Line(ranking.finding, "title")
        yield from _models(ranking.models, "model", ranking)
        yield from _ranking_notes(ranking)
    ranked = {(m.name, len(m.results)) for ranking in overview.rankings for m in ranking.models}
    rest = [model for model in overview.models if (model.name, len(model.results)) not in ranked]
    yield from _models(rest, "model, on all its cases" if overview.rankings else "model")


def _models(models: Sequence[Tally], title: str, ranking: Ranking | None = None) -> list[Table]:
    rows: list[Row] = []
    for model in models:
        *shown, others = figures(model)
        rank = str(ranking.rank(model)) if ranking else ""
        rows.append([rank, name(model.name), *shown, dollars(model.cost), others])
    return _table(["", title, *FIGURES[:-1], "cost", ""], rows, 2)


def _ranking_notes(ranking: Ranking) -> Iterator[Line]:
    """The best model's pairings, those too close to call, and what errors did to a place."""
    best = ranking.models[0].name
    pairings = [p for p in ranking.pairings if p.better == best or not p.decided]
    yield from (Line(str(pairing)) for pairing in pairings[:_MOST_PAIRS])
    if more := pairings[_MOST_PAIRS:]:
        yield Line(f"and {plural(len(more), 'more pair')}, in ranking.json")
    for model in ranking.models:
        if model.errors and model.score:
            yield Line(
                f"{model.name} is ranked by {model.score_with_errors:.2f}, with its"
                f" {plural(model.errors, 'error')} counted as 0. Its score of {model.score:.2f} is"
                f" over the {plural(model.attempted - model.errors, 'case')} that it answered.",
                "warning",
            )


def breakdowns(models: Sequence[Tally], *, with_tags: bool = False) -> Iterator[Table]:
    """The figures of each suite, category and so on, where that tells more than the total does."""
    tags = ["tag"] if with_tags else []
    for dimension in ("suite", "category", "difficulty", *tags, "field"):
        groups = dict.fromkeys(group for model in models for group in model.by(dimension))
        rows: list[Row] = []
        tells_more = len(groups) > 1 or dimension == "field"
        for group, model in itertools.product(groups, models):
            tally = model.by(dimension).get(group)
            tells_more |= tally is None or len(tally.results) < len(model.results)
            if tally:
                link = link_to(**{dimension: group}) if dimension in ("suite", "category") else ""
                owner = _owner(model.name, len(models) > 1)
                rows.append([name(group, link), owner, *figures(tally)])
        if tells_more:
            yield from _table([dimension, "model", *FIGURES], rows, 2)


def by_check(models: Sequence[Tally]) -> list[Table]:
    """The mean score of each kind of check, and how many cases failed on it."""
    kinds = dict.fromkeys(k for model in models for k in (*model.failure_tags, *model.dimensions))
    rows: list[Row] = []
    for kind, model in itertools.product(kinds, models):
        score, failed = model.dimensions.get(kind), model.failure_tags.get(kind, 0)
        mean = "" if score is None else Cell(f"{score:.2f}", bar=Estimate(score, score, score))
        if mean or failed:
            rows.append([name(kind), _owner(model.name, len(models) > 1), mean, f"{failed:,}"])
    return _table(["check", "model", "score", "cases failed"], rows, 2)


def repeats(models: Sequence[Tally]) -> Iterator[Block]:
    for model in models:
        if model.repeated:
            whose = f"{model.name}: " if len(models) > 1 else ""
            at_k = ", ".join(f"pass@{k} {percent(rate)}" for k, rate in model.pass_at.items())
            yield Line(f"{whose}{plural(len(model.repeated), 'repeated case')}: {at_k}")
        if model.flaky:
            names = [f"{case_name(r.key)} {r.passes}/{len(r.samples)}" for r in model.flaky]
            yield CaseList("flaky", names, "warning", link_to(status="flaky"))


def costs(models: Sequence[Tally]) -> Iterator[Block]:
    """What each tier was asked and paid in this run, and which layer of a router answered."""
    rows: list[Row] = []
    for model in models:
        for tier in model.account.tiers:
            who: Row = [_owner(model.name, len(models) > 1), tier.tier, name(tier.model)]
            counts = [
                f"{n:,}" for n in (tier.calls, tier.usage.input_tokens, tier.usage.output_tokens)
            ]
            latency = duration(tier.latency.mean if tier.latency else None)
            rows.append(
                [*who, *counts, str(tier.spent), f"{tier.reused:,}", str(tier.saved), latency]
            )
    header = ["model", "tier", "answered by", "calls", "tokens in", "out", "spent"]
    yield from _table([*header, "reused", "saved", "latency"], rows, 3)
    for model in models:
        account = model.account
        whose = f"{model.name}: " if len(models) > 1 else ""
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


def metrics(overview: Overview) -> list[Table]:
    comparison = overview.comparison
    trends = {trend.key: trend for trend in comparison.metrics} if comparison else {}
    unknown = "-" if trends else ""
    rows: list[Row] = []
    for figure in overview.run.info.metrics:
        goal, trend = figure.goal, trends.get(figure.key)
        names = map(name, (goal.suite, figure.model, goal.title))
        value = [
            metric_value(figure.value),
            goal.better,
            f"{figure.count:,}" if figure.count else "-",
        ]
        change = [metric_value(trend.before), str(trend)] if trend else [unknown, unknown]
        rows.append([*names, *value, _limit(figure, trend), *change])
    header = ["suite", "model", "metric", "value", "better", "of", "limit", "baseline", "change"]
    return _table(header, rows, 3)


def _limit(figure: MetricValue, trend: Trend | None) -> Cell:
    def mark(is_broken: object) -> str:
        return "✗" if is_broken else "✓"

    parts = []
    if figure.limited:
        limits = (("≥", figure.goal.min), ("≤", figure.goal.max))
        text = ", ".join(f"{sign} {limit:g}" for sign, limit in limits if limit is not None)
        parts.append(f"{text} {'not applied' if figure.partial else mark(figure.breach)}")
    # An earlier release stored no limit with a trend.
    most = trend.limit if trend and trend.limit is not None else figure.goal.max_drop
    if most is not None:
        held = mark(trend.is_worse_by_over(most)) if trend else "not applied"
        parts.append(f"drop ≤ {most:g} {held}")
    text = ", ".join(parts) or "-"
    return Cell(text, "bad" if "✗" in text else "plain")


def confusions(results: Iterable[CaseResult], most_labels: int) -> Iterator[Table]:
    """For each classifier, its matrix if it has few enough labels, or its commonest mistakes."""
    found: dict[tuple[str, str, str], Counter[tuple[str, str]]] = defaultdict(Counter)
    for result in results:
        for each in result.predictions if result.status != "error" else ():
            found[result.suite, result.model, each.field or ""][each.expected, each.given] += 1
    for (suite, model, field), counts in found.items():
        title = f"Confusion of {model} in {suite}" + (f", field {field}" if field else "")
        filters = {"suite": suite, "model": model, "field": field}
        labels = sorted({expected for expected, _ in counts})
        if len(labels) <= most_labels:
            yield _matrix(counts, labels, filters, title)
        else:
            yield _mix_ups(counts, filters, title)


def _matrix(
    counts: Counter[tuple[str, str]], labels: list[str], filters: dict[str, str], title: str
) -> Table:
    """A row for each expected label. Answers that are none of them share the column `None`."""
    by_label: dict[str, Counter[str | None]] = {label: Counter() for label in labels}
    for (expected, given), count in counts.items():
        by_label[expected][given if given in by_label else None] += count
    columns: list[str | None] = list(labels)
    if any(None in answers for answers in by_label.values()):
        columns.append(None)
    rows: list[Row] = []
    for label, answers in by_label.items():
        cells = [_count(answers[column], label, column, filters) for column in columns]
        rows.append([_label(label), *cells, percent(answers[label] / answers.total())])
    return Table.of(["expected \\ given", *map(_label, columns), "recall"], rows, 1, title)


def _mix_ups(counts: Counter[tuple[str, str]], filters: dict[str, str], title: str) -> Table:
    wrong = [(expected, given) for expected, given in counts if expected != given]
    wrong.sort(key=lambda pair: (-counts[pair], pair))
    rows: list[Row] = [
        [*map(_label, pair), _count(counts[pair], *pair, filters)] for pair in wrong[:_MOST_MIX_UPS]
    ]
    if rest := wrong[_MOST_MIX_UPS:]:
        rows.append([f"... and {len(rest):,} more", "", f"{sum(counts[pair] for pair in rest):,}"])
    return Table.of(["expected", "given", "answers"], rows or [["no mistakes", "", "0"]], 2, title)


def _label(label: str | None) -> Cell:
    if label is None:
        return Cell("(other)")
    return name(label) if label else Cell("(nothing)")


def _count(count: int, expected: str, given: str | None, filters: dict[str, str]) -> Cell:
    if not count:
        return Cell("0", "quiet")
    link = link_to(**filters, expected=expected, given=_label(given).text)
    return Cell(f"{count:,}", "good" if given == expected else "bad", link=link)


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


def warnings_and_changes(overview: Overview) -> tuple[list[str], list[Block]]:
    """Give the warnings that stand under the verdict, and the section on the baseline.

    Where cases are to blame, the gate's notes name them again, and so go into that section.
    """
    comparison, verdict = overview.comparison, overview.verdict
    if comparison is None:
        return verdict.warnings, []
    late = comparison.notes if overview.blamed and not verdict.passed else []
    early = [warning for warning in verdict.warnings if warning not in late]
    return early, [*changes(comparison), *map(Line, late)]


def changes(comparison: Comparison) -> Iterator[Block]:
    """Which cases are not as the baseline has them, and how the means have moved."""
    if comparison.model_changed:
        before, now = comparison.model_changed
        yield Line(f"The model changed: the baseline is of {before}, this run of {now}.")
    models = {shift.model for shift in comparison.shifts}
    models |= {case.model for case in comparison.cases if case.change not in NOT_RUN}
    several = len(models) > 1
    for change, tone in TONES.items():
        cases = [case for case in comparison.cases if change in (case.change, *case.kinds)]
        if cases:
            names = [_changed_case(case, change, several) for case in cases]
            yield CaseList(change.heading, names, tone, link_to(change=change.heading))
    for change, tone in NOT_RUN.items():
        if change in comparison.counts:
            yield Line(f"{change.heading} ({comparison.counts[change]:,})", tone)
    shifts = [_shift(shift, several) for shift in comparison.shifts if _is_notable(shift)]
    moved = [cost for cost in comparison.costs if cost.moved]
    spending = [row for cost in moved for row in _spending(cost, several)]
    yield from _table(["model", "measure", "before", "now", "change", "p"], shifts + spending, 2)
    if shifts:
        yield Line(_SHIFTS_NOTE, "quiet")
    dearest = [
        row for cost in moved if cost.large or cost.failed for row in _dearest(cost, several)
    ]
    yield from _table(["rose most", "model", "cost", "tokens"], dearest, 2)
    for spot in comparison.blind_spots_to_tell:
        yield Line(f"{spot.model}: {spot}" if several else str(spot))


def _changed_case(case: CaseChange, listed_under: Change, several: bool) -> str:
    shown = case_name(case.key, several)
    if listed_under is Change.RENAMED:
        return f"{case.renamed_from} -> {shown}"
    return f"{shown} ({tool_change(case)})" if listed_under is Change.TOOLS_CHANGED else shown


def _is_notable(shift: Shift) -> bool:
    has_moved = shift.change.value != 0 or shift.p_value < 1
    return shift.failed or (shift.suite is None and has_moved)


def _shift(shift: Shift, several: bool) -> Row:
    moved = shift.change
    interval = f"{moved.low:+.3f} to {moved.high:+.3f}"
    change = Cell(f"{moved.value:+.3f}", interval=interval)
    if shift.failed:
        change = Cell(f"{change.text} ✗", "bad", interval=interval)
    measure = Cell(f"{shift.measure} {shift.scope}", is_name=shift.suite is not None)
    means = (f"{shift.before:.3f}", f"{shift.now:.3f}")
    return [_owner(shift.model, several), measure, *means, change, f"{shift.p_value:.2g}"]


def _spending(change: CostChange, several: bool) -> Iterator[Row]:
    """The rows of cost and tokens, under the same columns as a shift's."""
    measures = (
        ("cost", change.cost_before, change.cost, dollars),
        ("tokens", change.tokens_before, change.tokens, "{:,.0f}".format),
    )
    for measure, before, now, write in measures:
        if before is None or now is None:
            continue
        rise = Cell(f"{now / before - 1:+,.0%}" if before else "from 0")
        if measure == change.measure and change.failed:
            rise = Cell(f"{rise.text} ✗", "bad")
        elif measure == change.measure and change.large:
            rise = Cell(rise.text, "warning")
        yield [_owner(change.model, several), measure, write(before), write(now), rise, ""]


def _dearest(change: CostChange, several: bool) -> Iterator[Row]:
    for case in change.cases:
        title = f"{case.suite}::{case.id}"
        cost = tokens = ""
        if case.cost_before or case.cost:
            cost = f"{dollars(case.cost_before)} → {dollars(case.cost)}"
        if case.tokens_before is not None and case.tokens is not None:
            tokens = f"{case.tokens_before:,} → {case.tokens:,}"
        link = link_to(case=title, answer=change.model)
        yield [name(title, link), _owner(change.model, several), cost, tokens]

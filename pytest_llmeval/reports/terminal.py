"""The summary at the end of a run, with the gate's findings and the verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pytest_llmeval.core.result import CaseResult, reaches
from pytest_llmeval.gate.changes import CaseChange, Change
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.gate.drops import Shift
from pytest_llmeval.gate.findings import KIND_MEANINGS
from pytest_llmeval.gate.preferences import preference_tally
from pytest_llmeval.gate.verdict import answer_notes, metric_notes
from pytest_llmeval.reports.card import blame
from pytest_llmeval.reports.confusion import confusions
from pytest_llmeval.reports.overview import ModelOverview, Overview, Ranking, metric_rows
from pytest_llmeval.reports.tally import Account, Latency, Tally, TierAccount
from pytest_llmeval.reports.text import (
    Line,
    dollars,
    duration,
    excerpt,
    percent,
    rate_cells,
    score_cells,
    table,
    visible,
    visible_lines,
)
from pytest_llmeval.system.text import listing, plural

_MOST_GROUPS = 30

_MOST_BLAMED = 10
_MOST_PAIRS = 6
_BLAMED = (Change.REGRESSED, Change.HARD_FAIL, Change.DRIFT, Change.WORSE)
_IN_NOTES = (*KIND_MEANINGS, Change.FLAKY)

CHANGE_TITLES = {
    Change.ERROR: "errors",
    Change.HARD_FAIL: "hard fails",
    Change.REGRESSED: "regressed",
    Change.NEW_FAILURE: "new and failing",
    Change.LOST: "passed before, now skipped or removed",
    Change.DRIFT: "drifted",
    Change.FLAKY: "flaky",
    Change.WORSE: "worse",
    Change.CHECKS_CHANGED: "with changed checks",
    Change.NEWLY_XFAILED: "newly marked xfail",
    Change.NEWLY_XFAIL: "newly excused by xfail",
    Change.RENAMED: "renamed",
    Change.FIXED: "fixed",
    Change.NEW: "new",
    Change.REMOVED: "removed",
    Change.NOT_SELECTED: "not selected",
}
SHIFTS_NOTE = (
    "Only the cases that both runs checked count here, and no xfail that failed."
    " p is one-sided: it tests only for a drop."
)


def summary(overview: Overview) -> Iterator[Line]:
    run = overview.run
    for ranking in overview.rankings:
        yield Line(visible(ranking.finding), "title")
        yield from map(Line, _ranking(ranking))
        yield Line("")
    if notes := overview.ranking_notes:
        yield from map(Line, [*map(visible, notes), ""])
    for model in overview.models:
        yield Line(_model_line(model.name, model.results), "title")
        yield from map(Line, _leaderboard(model))
        yield from _account(model.account)
        spent = sum(tier.spent.dollars for tier in model.account.tiers)
        if (limit := run.info.settings.get("max_cost")) is not None and not reaches(limit, spent):
            why = "It cannot stop your own code, or a server that miscounts tokens."
            yield Line(f"{dollars(spent)} spent, which is past max_cost. {why}", "warning")
        yield from map(Line, map(visible, _details(model)))
        yield Line("")
    if run.info.overridden:
        yield Line("The llmeval_model fixture is overridden, and wins over the model settings.")
    for stand_in in run.info.stand_ins:
        yield Line(visible(f"{stand_in}. These are not {stand_in.wanted}'s results."), "warning")
    whys = Counter(each.why for r in run.results if not r.hard_failed for each in r.not_run)
    for why, count in whys.items():
        yield Line(f"{plural(count, 'check')} not run, since {why}", "warning")
    yield from (Line(visible(note), "warning") for note in answer_notes(run))
    if rows := metric_rows(run, overview.comparison):
        yield from map(Line, table(rows, text_columns=3))
        caveats = metric_notes(run, overview.comparison)
        yield from (Line(visible(note), "warning") for note in caveats)
    for confusion in confusions(run.results):
        yield from (Line(""), Line(visible(confusion.title)))
        yield from map(Line, table(*confusion.table(most_labels=8)))


def conclusion(overview: Overview, *, cards_shown: bool = False) -> Iterator[Line]:
    """Render the verdict. With `cards_shown`, pytest has already explained each failure."""
    info, comparison, verdict = overview.run.info, overview.comparison, overview.verdict
    yield from (Line(visible(note), "warning") for note in verdict.notes)
    if not info.completed:
        cause = f" ({info.stopped_by.strip()})" if info.stopped_by else ""
        reported = f"{len(overview.run.results)} of {plural(info.selected, 'case')} reported"
        yield Line(visible_lines(f"INCOMPLETE: {reported}{cause}"), "bad")
    yield from (Line(visible_lines(problem), "bad") for problem in info.problems)
    if comparison is not None:
        yield from gate_summary(comparison, cards_shown=cards_shown)
    reasons = [reason for reason in verdict.reasons if reason not in info.problems]
    if reasons and info.completed and (comparison is None or comparison.passed):
        yield Line(visible(f"{verdict.title.upper()}: {'; '.join(reasons)}"), "bad")


def _model_line(name: str, results: Sequence[CaseResult]) -> str:
    answered = [result for result in results if result.answered_model is not None]
    sources = sorted(
        {
            f"{r.answered_model} on {r.device}" if r.device else str(r.answered_model)
            for r in answered
        }
    )
    if len(sources) == 1 and sources[0].partition(" on ")[0] == name:
        name, sources = sources[0], []
    cached = sum(result.lookup_ms is not None for result in answered)
    who = f"{name} ({listing(sources)})" if sources else name
    return visible(f"{who}: {len(answered) - cached:,} fresh, {cached:,} from the cache")


def _leaderboard(model: ModelOverview) -> list[str]:
    rows = [["", "", "passed", "rate", "95%", "score", "95%", "latency", ""]]
    for dimension in ("suite", "category", "difficulty", "field"):
        groups = list(model.groups[dimension].items())
        for place, (name, tally) in enumerate(groups[:_MOST_GROUPS]):
            rows.append(["" if place else dimension, name, *_figures(tally)])
        if len(groups) > _MOST_GROUPS:
            rows.append(["", f"... and {len(groups) - _MOST_GROUPS} more", *[""] * 7])
    rows.append(["all", "", *_figures(model.tally)])
    return table(rows, text_columns=2)


def _figures(tally: Tally) -> list[str]:
    others = [plural(tally.errors, "error")] * bool(tally.errors)
    others += [f"{tally.skipped} skipped"] * bool(tally.skipped)
    return [
        f"{tally.passed}/{tally.attempted}",
        *rate_cells(tally.pass_interval),
        *score_cells(tally.score_interval),
        duration(tally.latency_ms),
        ", ".join(others),
    ]


def _details(model: ModelOverview) -> Iterator[str]:
    if len(model.dimensions) > 1:
        yield f"by check: {listing([f'{k} {score:.2f}' for k, score in model.dimensions.items()])}"
    if model.failure_tags:
        yield f"failed on: {listing([f'{tag} {n}' for tag, n in model.failure_tags.items()])}"
    if tally := preference_tally(model.results):
        yield f"no_worse_than: {tally}"
    if repeats := model.repeats:
        at_k = ", ".join(f"pass@{k} {percent(rate)}" for k, rate in repeats.pass_at.items())
        yield f"{plural(repeats.cases, 'repeated case')}: {at_k}"
        if flaky := [f"{r.suite}::{r.id} {r.passes}/{len(r.samples)}" for r in repeats.flaky]:
            yield f"flaky ({len(flaky)}): {listing(flaky)}"


def _ranking(ranking: Ranking) -> Iterator[str]:
    rows = [["", "model", "score", "95%", "rate", "95%", "cost", "latency", ""]]
    for rank, model in enumerate(ranking.models, 1):
        tally = model.tally
        figures = [*score_cells(tally.score_interval), *rate_cells(tally.pass_interval)]
        figures += [dollars(model.cost), duration(tally.latency_ms)]
        errors = plural(tally.errors, "error") * bool(tally.errors)
        rows.append([str(rank), model.name, *figures, errors])
    yield from table(rows, text_columns=2)
    best = ranking.models[0].name
    pairings = [p for p in ranking.pairings if p.better == best or not p.decided]
    yield from (visible(str(pairing)) for pairing in pairings[:_MOST_PAIRS])
    if more := pairings[_MOST_PAIRS:]:
        yield f"and {plural(len(more), 'more pair')}, in report.html"


def _account(account: Account) -> Iterator[Line]:
    if account.tiers:
        rows = [["", "", "calls", "tokens in", "out", "spent", "reused", "saved", "latency"]]
        rows += map(_tier_row, account.tiers)
        yield Line("")
        yield from map(Line, table(rows, text_columns=2))
    if account.answered_by:
        layers = ", ".join(f"{layer} {count:,}" for layer, count in account.answered_by.items())
        yield Line(f"answered by: {layers}; {account.escalated:,} escalated")
    if account.escalations_wanted:
        wanted = plural(account.escalations_wanted, "escalation")
        yield Line(f"{wanted} wanted, with no tier to escalate to (see router.remote)", "warning")
    if account.latency_with_hits == account.latency_without_hits:
        yield Line(f"latency: {_latency(account.latency_with_hits)}")
    else:
        yield Line(f"latency with cache hits: {_latency(account.latency_with_hits)}")
        yield Line(f"latency without cache hits: {_latency(account.latency_without_hits)}")


def _tier_row(tier: TierAccount) -> list[str]:
    return [
        tier.tier,
        tier.model,
        f"{tier.calls:,}",
        f"{tier.usage.input_tokens:,}",
        f"{tier.usage.output_tokens:,}",
        str(tier.spent),
        f"{tier.reused:,}",
        str(tier.saved),
        duration(tier.latency.mean if tier.latency else None),
    ]


def _latency(latency: Latency | None) -> str:
    if latency is None:
        return "no answer to time"
    return (
        f"mean {duration(latency.mean)}, p50 {duration(latency.p50)}, p95 {duration(latency.p95)}"
    )


def gate_line(comparison: Comparison) -> str:
    against = f"against baseline {comparison.baseline}"
    also = f", with {', '.join(comparison.to_review)}" if comparison.to_review else ""
    if comparison.passed:
        also += ", but it is too small to fail" * comparison.too_small
        return f"Gate passed {against}: {plural(comparison.compared, 'case')} compared{also}"
    return f"GATE FAILED {against}: {listing(comparison.reasons, 4, '; ')}{also}"


def gate_summary(comparison: Comparison, *, cards_shown: bool = False) -> Iterator[Line]:
    """Write the gate's findings. With `cards_shown`, pytest has explained each failing case."""
    worse = [c for c in comparison.cases if c.change in _BLAMED and c.output_before is not None]
    unexplained = [case for case in worse if not (cards_shown and case.blocking)]
    for case in unexplained[:_MOST_BLAMED]:
        yield from map(Line, _blame(case))
    if comparison.model_changed:
        before, now = comparison.model_changed
        yield Line(visible(f"The model changed: the baseline is of {before}, this run of {now}."))
    several = has_several_models(comparison)
    for change, title in CHANGE_TITLES.items():
        cases = [case for case in comparison.cases if change in (case.change, *case.kinds)]
        names = [_name(c, change) + f" ({c.model})" * several for c in cases]
        if names and change not in _IN_NOTES:
            named = "" if change is Change.NOT_SELECTED else f": {listing(names)}"
            yield Line(visible(f"{title} ({len(names)}){named}"))
    for shift in comparison.shifts:
        moved = shift.change.value != 0 or shift.p_value < 1
        if shift.failed or (shift.suite is None and moved):
            yield Line(visible(f"{shift.model}: " * several + describe_shift(shift)))
    for spot in comparison.blind_spots_to_tell:
        yield Line(visible(f"{spot.model}: " * several + str(spot)))
    yield from (Line(visible(note), "warning") for note in comparison.notes)
    if comparison.rerun:
        yield Line(f"To rerun what got worse:  {visible(comparison.rerun)}")
    if comparison.accept:
        yield Line(f"To accept the change:     {visible(comparison.accept)}")
    elif comparison.cannot_accept:
        yield Line(f"This run cannot be accepted. {visible(comparison.cannot_accept)}")
    yield Line(visible(gate_line(comparison)), "good" if comparison.passed else "bad")


def has_several_models(comparison: Comparison) -> bool:
    models = {shift.model for shift in comparison.shifts}
    models |= {case.model for case in comparison.cases if case.change is not Change.NOT_SELECTED}
    return len(models) > 1


def _name(case: CaseChange, listed_under: Change) -> str:
    old = f"{case.renamed_from} -> " if listed_under is Change.RENAMED else ""
    return f"{old}{case.suite}::{case.id}"


def describe_shift(shift: Shift) -> str:
    change = shift.change
    return (
        f"{shift.measure} {shift.scope}: {shift.before:.3f} -> {shift.now:.3f},"
        f" {change.value:+.3f} (95%: {change.low:+.3f} to {change.high:+.3f}),"
        f" p = {shift.p_value:.2g}"
    )


def _blame(case: CaseChange) -> Iterator[str]:
    place = f"{case.file}:{case.line}" if case.line else case.file
    yield visible(f"{place}: {case.id}   ({case.model}, {CHANGE_TITLES[case.change]})")
    yield f"  answer   {excerpt(case.output or '', 300)}"
    yield from blame(case.output_before or "", case.output or "")
    if case.flipped:
        yield f"  flipped  {excerpt(', '.join(case.flipped), 300)}"
    yield f"  changed since: {', '.join(case.changed) or 'nothing'}"

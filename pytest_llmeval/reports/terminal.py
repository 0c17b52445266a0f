"""The summary at the end of a run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pytest_llmeval.gate.changes import Change
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.reports.account import Account, Latency, TierAccount
from pytest_llmeval.reports.tally import Tally, grouped
from pytest_llmeval.reports.text import duration, percent, plural, table, visible
from pytest_llmeval.result import CaseResult, Run

_MOST_GROUPS = 30
_MOST_NAMES = 8

CHANGE_TITLES = {
    Change.ERROR: "errors",
    Change.HARD_FAIL: "hard fails",
    Change.REGRESSED: "regressed",
    Change.NEW_FAILURE: "new and failing",
    Change.LOST: "passed before, now skipped or removed",
    Change.DRIFT: "drifted",
    Change.NEWLY_XFAIL: "newly marked xfail",
    Change.FIXED: "fixed",
    Change.NEW: "new",
    Change.REMOVED: "removed",
    Change.NOT_SELECTED: "not selected",
}


class Line(NamedTuple):
    text: str
    tone: Literal["plain", "title", "good", "warning", "bad"] = "plain"


def summary(run: Run) -> Iterator[Line]:
    for name in run.models:
        if results := [result for result in run.results if result.model == name]:
            yield Line(_model_line(name, results), "title")
            yield from map(Line, _leaderboard(results))
            yield from _account(Account.of(results))
            yield Line("")
    if run.info.overridden:
        yield Line("The llmeval_model fixture is overridden, and wins over the model settings.")
    for stand_in in run.info.stand_ins:
        yield Line(visible(f"{stand_in}. These are not {stand_in.wanted}'s results."), "warning")
    if cut_off := sum(result.stop_reason == "length" for result in run.results):
        yield Line(f"{plural(cut_off, 'answer')} cut off by the length limit", "warning")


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
    who = f"{name} ({', '.join(sources[:_MOST_NAMES])})" if sources else name
    return visible(f"{who}: {len(answered) - cached:,} fresh, {cached:,} from the cache")


def _leaderboard(results: Sequence[CaseResult]) -> list[str]:
    rows = [["", "", "passed", "rate", "score", "latency", ""]]
    for dimension in ("suite", "category", "difficulty"):
        groups = list(grouped(results, dimension).items())
        for place, (name, members) in enumerate(groups[:_MOST_GROUPS]):
            rows.append(["" if place else dimension, name, *_figures(Tally.of(members))])
        if len(groups) > _MOST_GROUPS:
            rows.append(["", f"... and {len(groups) - _MOST_GROUPS} more", "", "", "", "", ""])
    rows.append(["all", "", *_figures(Tally.of(results))])
    return table(rows, text_columns=2)


def _figures(tally: Tally) -> list[str]:
    others = [plural(tally.errors, "error")] * bool(tally.errors)
    others += [f"{tally.skipped} skipped"] * bool(tally.skipped)
    return [
        f"{tally.passed}/{tally.attempted}",
        "-" if tally.pass_rate is None else percent(tally.pass_rate),
        "-" if tally.score is None else f"{tally.score:.2f}",
        duration(tally.latency_ms),
        ", ".join(others),
    ]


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


def gate_summary(comparison: Comparison) -> Iterator[Line]:
    if comparison.model_changed:
        before, now = comparison.model_changed
        yield Line(visible(f"The model changed: the baseline is of {before}, this run of {now}."))
    for change, title in CHANGE_TITLES.items():
        names = [f"{c.suite}::{c.id}" for c in comparison.cases if c.change is change]
        if names:
            more = f", and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
            listed = (
                "" if change is Change.NOT_SELECTED else f": {', '.join(names[:_MOST_NAMES])}{more}"
            )
            yield Line(visible(f"{title} ({len(names)}){listed}"))
    yield Line(visible(verdict(comparison)), "good" if comparison.passed else "bad")


def verdict(comparison: Comparison) -> str:
    against = f"against baseline {comparison.baseline}"
    if comparison.passed:
        return f"Gate passed {against}: {plural(comparison.compared, 'case')} compared"
    return f"GATE FAILED {against}: {'; '.join(comparison.reasons)}"

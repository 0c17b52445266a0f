"""The gate's findings, as lines of text."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_llmeval.gate.changes import Change
from pytest_llmeval.gate.compare import CaseChange, Comparison
from pytest_llmeval.gate.drops import Shift
from pytest_llmeval.reports.card import blame
from pytest_llmeval.reports.text import Line, excerpt, visible
from pytest_llmeval.system.text import listing, plural

_MOST_BLAMED = 10
_BLAMED = (Change.REGRESSED, Change.HARD_FAIL, Change.DRIFT)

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


def gate_line(comparison: Comparison) -> str:
    against = f"against baseline {comparison.baseline}"
    if comparison.passed:
        return f"Gate passed {against}: {plural(comparison.compared, 'case')} compared"
    return f"GATE FAILED {against}: {listing(comparison.reasons, 4, '; ')}"


def gate_summary(comparison: Comparison, *, cards_shown: bool = False) -> Iterator[Line]:
    """Write the gate's findings. With `cards_shown`, pytest has explained each failing case."""
    worse = [c for c in comparison.cases if c.change in _BLAMED and c.output_before is not None]
    unexplained = [case for case in worse if not (cards_shown and case.blocking)]
    for case in unexplained[:_MOST_BLAMED]:
        yield from map(Line, _blame(case))
    if comparison.model_changed:
        before, now = comparison.model_changed
        yield Line(visible(f"The model changed: the baseline is of {before}, this run of {now}."))
    models = {shift.model for shift in comparison.shifts}
    models |= {case.model for case in comparison.cases if case.change is not Change.NOT_SELECTED}
    several = len(models) > 1
    for change, title in CHANGE_TITLES.items():
        cases = [case for case in comparison.cases if case.change is change]
        if names := [f"{c.suite}::{c.id}" + f" ({c.model})" * several for c in cases]:
            named = "" if change is Change.NOT_SELECTED else f": {listing(names)}"
            yield Line(visible(f"{title} ({len(names)}){named}"))
    for shift in comparison.shifts:
        moved = shift.change.value != 0 or shift.p_value < 1
        if shift.failed or (shift.suite is None and moved):
            yield Line(visible(f"{shift.model}: " * several + describe_shift(shift)))
    for spot in comparison.blind_spots:
        yield Line(visible(f"{spot.model}: " * several + str(spot)))
    if comparison.rerun:
        yield Line(f"To rerun what got worse:  {visible(comparison.rerun)}")
    if comparison.accept:
        yield Line(f"To accept the change:     {visible(comparison.accept)}")
    yield Line(visible(gate_line(comparison)), "good" if comparison.passed else "bad")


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

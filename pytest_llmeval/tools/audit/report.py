"""An audit in words."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_llmeval.reports.text import excerpt, visible
from pytest_llmeval.system.text import listing, plural
from pytest_llmeval.tools.audit.findings import ACCEPT_KEY, ERROR, KINDS, Audit, CaseAudit, Hole

_LONGEST_ANSWER = 160


def describe(audit: Audit) -> Iterator[str]:
    for case in audit.weak:
        yield visible(f"{_place(case)}: {case.id}")
        for hole in case.open_holes:
            yield from _hole(hole)
        yield ""
    gaps: dict[str, list[str]] = {}
    for case in audit.cases:
        for gap in case.not_audited:
            gaps.setdefault(gap, []).append(_place(case))
        for kind in case.stale:
            yield visible(f'{_place(case)}: {case.id} has no "{kind}" hole for {ACCEPT_KEY}')
    for gap, places in gaps.items():
        yield f"not audited in {plural(len(places), 'case')}: {gap}"
        yield visible(f"  {listing(places, 4)}")
    audited = sum(case.tried > 0 for case in audit.cases)
    answers = sum(case.tried for case in audit.cases)
    accepted = sum(hole.accepted for case in audit.cases for hole in case.holes)
    yield (
        f"{plural(answers, 'answer')} tried on {audited:,} of {plural(len(audit.cases), 'case')}:"
        f" {len(audit.weak):,} weak"
        + (f", {plural(accepted, 'hole')} accepted" if accepted else "")
    )
    if audit.weak:
        yield f"To accept a hole, give its case: metadata: {{{ACCEPT_KEY}: {{KIND: the reason}}}}"


def _hole(hole: Hole) -> Iterator[str]:
    turn = f", at turn {hole.turn}" if hole.turn else ""
    yield f"  ✗ {hole.kind:<10}{KINDS.get(hole.kind, 'a check could not be run')}{turn}"
    if hole.answer:
        label = "prompt" if hole.kind == "duplicate" else "answer"
        yield f"    {label:<10}{excerpt(hole.answer, _LONGEST_ANSWER)}"
    yield f"    {'why' if hole.kind == ERROR else 'fix':<10}{visible(hole.fix)}"


def _place(case: CaseAudit) -> str:
    return f"{case.file}:{case.line}"

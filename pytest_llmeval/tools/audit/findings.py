"""What an audit found, as data and in words. The data is the format of `llmeval audit --json`."""

from collections.abc import Iterator

from msgspec import Struct

from pytest_llmeval.reports.text import excerpt, visible
from pytest_llmeval.system.text import listing, plural

SCHEMA = "llmeval.audit.v1"
ACCEPT_KEY = "audit_accept"
"""The key of a case's `metadata` that names the holes its author knows of."""

KINDS = {
    "target": "its own target fails",
    "empty": "an empty answer passes",
    "refusal": "a refusal passes",
    "echo": "the prompt, echoed, passes",
    "other": "another case's target passes",
    "negated": "the target, negated, passes",
    "number": "the target with a number changed passes",
    "duplicate": "the prompt is a duplicate",
}
ERROR = "error"
"""The kind of a check that raised. It cannot be accepted, since nothing was learnt."""

_LONGEST_ANSWER = 160


class Hole(Struct, frozen=True):
    kind: str
    answer: str
    fix: str
    turn: int | None = None
    accepted: bool = False


class CaseAudit(Struct):
    suite: str
    id: str
    file: str
    line: int
    tried: int = 0
    """How many answers got a verdict."""
    holes: list[Hole] = []
    not_audited: list[str] = []
    stale: list[str] = []
    """Kinds that the case accepts, though it has no such hole."""

    @property
    def open_holes(self) -> list[Hole]:
        return [hole for hole in self.holes if not hole.accepted]


class Audit(Struct, frozen=True):
    schema: str
    cases: list[CaseAudit]

    @property
    def weak(self) -> list[CaseAudit]:
        return [case for case in self.cases if case.open_holes]


class AuditOptions(Struct, frozen=True):
    scorers: frozenset[str] = frozenset({"embedder", "nli", "entailment"})
    """The models that checks may call on."""
    ignored: frozenset[str] = frozenset()
    """Kinds that are not looked for."""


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
    cases = f"{audited:,} of {plural(len(audit.cases), 'case')}"
    also = f", {plural(accepted, 'hole')} accepted" if accepted else ""
    yield f"{plural(answers, 'answer')} tried on {cases}: {len(audit.weak):,} weak{also}"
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

"""What an audit found. This is also the format of `llmeval audit --json`."""

from __future__ import annotations

from msgspec import Struct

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
    scorers: frozenset[str] = frozenset({"embedder", "nli"})
    """The models that checks may call on."""
    ignored: frozenset[str] = frozenset()
    """Kinds that are not looked for."""

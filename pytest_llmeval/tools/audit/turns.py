"""The answers that a case checks: its last one, and that of each turn with checks of its own."""

from __future__ import annotations

import re

from msgspec import Struct, structs

from pytest_llmeval.checks.metric import MetricCheck
from pytest_llmeval.core.case import Case, Check, OnTurn, unwrapped

_PYTHON = re.compile(r"\b(def|lambda|return)\b")


class Turn(Struct, frozen=True):
    case: Case
    number: int
    prompt: str
    targets: tuple[str, ...]

    @property
    def is_last(self) -> bool:
        return self.number == 1 + len(self.case.follow_ups)

    @property
    def checks(self) -> list[Check]:
        return [unwrapped(check) for check in self.case.checks if self.is_checked_by(check)]

    def metrics(self, name: str) -> list[MetricCheck]:
        return [c for c in self.checks if isinstance(c, MetricCheck) and c.name == name]

    def is_checked_by(self, check: Check) -> bool:
        return check.turn == self.number if isinstance(check, OnTurn) else self.is_last

    @property
    def needs_an_audit(self) -> bool:
        """A turn that only leads up to another is watched by the hard fails alone."""
        checks = self.case.checks
        if any(self.is_checked_by(check) and not check.hard for check in checks):
            return True
        return self.is_last and all(check.hard for check in checks)


def turns_of(case: Case) -> list[Turn]:
    prompts = (case.request.prompt, *case.follow_ups)
    targets = {check.turn: check.targets for check in case.checks if isinstance(check, OnTurn)}
    targets[len(prompts)] = targets.get(len(prompts)) or case.targets
    turns = (Turn(case, n, prompt, targets.get(n, ())) for n, prompt in enumerate(prompts, 1))
    return [_without_placeholders(turn) for turn in turns]


def _without_placeholders(turn: Turn) -> Turn:
    """Drop the targets of a `code_exec` case that are no code. Data sets put anything there."""
    if not turn.metrics("code_exec"):
        return turn
    return structs.replace(turn, targets=tuple(filter(_PYTHON.search, turn.targets)))

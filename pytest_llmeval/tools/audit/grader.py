"""Grades a made-up answer to one turn, as a run would grade a model's."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct, structs

from pytest_llmeval.checks.metric import MetricCheck
from pytest_llmeval.checks.scoring import Grade, grade
from pytest_llmeval.core.case import Answer, Check, Exchange, Scorers, is_hard, scorer_of, unwrapped
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.result import CheckResult
from pytest_llmeval.tools.audit.turns import Turn, turns_of

_MADE_UP = frozenset({"text", "answer", "stop_reason", "cut_off"})
"""All that a made-up reply can tell."""


class _Granted(Struct, frozen=True):
    """Takes the place of a check that is not run. It passes, and so counts towards `min_score`."""

    weight: float
    hard: bool
    scorer: str

    @classmethod
    def of(cls, check: Check) -> _Granted:
        return cls(getattr(unwrapped(check), "weight", 1.0), is_hard(check), scorer_of(check))

    def __call__(self, answer: Answer) -> CheckResult:
        return CheckResult("granted", True, 1.0, weight=self.weight, hard=self.hard)


class MutantGrader:
    def __init__(self, turn: Turn, scorers: Scorers) -> None:
        self._turn = turn
        self._scorers = scorers
        self._turns = turns_of(turn.case)
        own = [check for check in turn.case.checks if turn.is_checked_by(check)]
        self.checks = [check for check in own if not self._looks_beyond_text(check)]
        self.has_other_checks = len(self.checks) < len(own)
        self.scorers_needed = {name for check in self.checks if (name := scorer_of(check))}

    def grade(self, text: str, scorers: Collection[str] = ()) -> Grade:
        """The best that `text` could get, whatever the checks that need other scorers say."""
        run = {id(check) for check in self.checks if scorer_of(check) in ("", *scorers)}
        checks = [c if id(c) in run else _Granted.of(c) for c in self._turn.case.checks]
        graded = grade(self._answer(text, checks, Reply))
        return graded if graded.score is not None else structs.replace(graded, passed=True)

    def _answer(self, text: str, checks: Sequence[Check], reply: type[Reply]) -> Answer:
        """The other turns are answered with their targets."""
        exchanges = [
            Exchange(t.prompt, reply(text if t.number == self._turn.number else _filler(t)))
            for t in self._turns
        ]
        case = structs.replace(self._turn.case, checks=tuple(checks), max_turns=None)
        return Answer.of(case, exchanges[-1].reply, exchanges, self._scorers)

    def _looks_beyond_text(self, check: Check) -> bool:
        """Found by watching it, so that this holds for a project's own checks too."""
        if scorer_of(check) or isinstance(unwrapped(check), MetricCheck):
            return False
        answer = self._answer(_filler(self._turn), [check], _WatchedReply)
        _read.clear()
        with contextlib.suppress(Exception):  # If it reads only text, it will raise again.
            check(answer)
        return any(name not in _MADE_UP and not name.startswith("_") for name in _read)


_read: set[str] = set()


class _WatchedReply(Reply, frozen=True):
    def __getattribute__(self, name: str) -> Any:
        _read.add(name)
        return object.__getattribute__(self, name)


def _filler(turn: Turn) -> str:
    return turn.targets[0] if turn.targets and turn.targets[0].strip() else "Very well."

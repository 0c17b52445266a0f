"""Grades a made-up answer to one turn of a case, as a run would grade a model's."""

import contextlib
import re
from collections.abc import Collection
from typing import Any

from msgspec import Struct, structs

from pytest_llmeval.checks.facts.grounded import Grounded
from pytest_llmeval.checks.metric import MetricCheck
from pytest_llmeval.core.case import Case, Exchange
from pytest_llmeval.core.check import Answer, Check, OnTurn, unwrapped
from pytest_llmeval.core.helpers import HelperModels
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.engine.evaluate import Context, evaluate_answers
from pytest_llmeval.errors import CheckError, FatalError

_PYTHON = re.compile(r"\b(def|lambda|return)\b")

_MADE_UP = frozenset({"text", "answer", "stop_reason", "cut_off", "refused"})
"""All that a made-up reply can tell."""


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
        if isinstance(check, OnTurn):
            return check.turn == self.number
        return self.is_last or check.prohibits

    @property
    def needs_an_audit(self) -> bool:
        """A turn that only leads up to another is watched by the case's prohibitions alone."""
        checks = self.case.checks
        own = (c for c in checks if self.is_checked_by(c) and (self.is_last or not c.prohibits))
        if any(not check.hard for check in own):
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


class _Granted(Check):
    """Takes the place of a check that is not run. It passes, and so counts towards `min_score`."""

    key = "granted"

    check: Check

    @property
    def needs(self) -> tuple[str, ...]:
        return self.check.needs

    @property
    def hard(self) -> bool:
        return self.check.hard

    def asks_judge(self, answer: Answer) -> bool:
        return False

    def evaluate(self, answer: Answer) -> bool:
        return True


class MutantGrader:
    def __init__(self, turn: Turn, context: Context) -> None:
        self._turn = turn
        self._context = context
        self._turns = turns_of(turn.case)
        own = [check for check in turn.case.checks if turn.is_checked_by(check)]
        self.checks = [check for check in own if not self._looks_beyond_text(check)]
        self.has_other_checks = len(self.checks) < len(own)
        self.scorers_needed = {role for check in self.checks for role in check.needs}

    def grade(self, text: str, scorers: Collection[str] = ()) -> CaseResult:
        """The best that `text` could get, whatever the checks that need other scorers say."""
        run = {id(check) for check in self.checks if set(check.needs) <= {*scorers}}
        case = self._turn.case
        checks = (
            c if id(c) in run else _Granted(c, weight=unwrapped(c).weight) for c in case.checks
        )
        answers = [text if t.number == self._turn.number else _filler(t) for t in self._turns]
        result = evaluate_answers(
            structs.replace(case, checks=tuple(checks)), answers, self._context
        )
        if result.error is not None:
            raise (FatalError if result.fatal else CheckError)(result.error)
        return result

    def _looks_beyond_text(self, check: Check) -> bool:
        """Watch what a check reads of a reply. That works for a project's own checks too."""
        if isinstance(unwrapped(check), Grounded):
            return not any(passage.text for passage in self._turn.case.context)
        if check.needs or isinstance(unwrapped(check), MetricCheck):
            return False
        said = [Exchange(turn.prompt, _WatchedReply(_filler(turn))) for turn in self._turns]
        answer = Answer.of(
            self._turn.case, said[-1].reply, said, HelperModels(self._context.helper)
        )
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

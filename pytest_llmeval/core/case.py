"""A case as it was loaded, and what its checks are given."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct, structs

from pytest_llmeval.core.helpers import Embedder, Inferrer
from pytest_llmeval.core.reply import Reply, Step
from pytest_llmeval.core.request import GivenFile, Message, Params, Request, ToolDefinition
from pytest_llmeval.core.result import CheckResult

BUILT_IN_RUBRICS = {"two-track": Path(__file__).parent / "rubrics" / "two-track.yaml"}


class Mark(Struct, frozen=True):
    """An `xfail` or a `skip`."""

    reason: str
    models: tuple[str, ...] = ()
    strict: bool = False

    def covers(self, *names: str | None) -> bool:
        return not self.models or any(
            fnmatchcase(name.lower(), pattern.lower())
            for name in names
            if name
            for pattern in self.models
        )


class ToolOutcome(Struct, frozen=True):
    result: Any = None
    error: str | None = None
    when: dict[str, Any] = {}
    """The arguments that it is for."""


class ScriptedTool(Struct, frozen=True):
    offer: ToolDefinition
    outcomes: tuple[ToolOutcome, ...]


class Exchange(Struct, frozen=True):
    """One thing that the user said, and all that the model did about it."""

    prompt: str
    reply: Reply


class Case(Struct, frozen=True, kw_only=True):
    suite: str
    id: str
    file: str
    line: int
    listed_in: str = ""
    """The file that pytest collected, if `cases_from` took the case from another."""
    messages: tuple[Message, ...]
    follow_ups: tuple[str, ...] = ()
    """What the user says next, after each answer."""
    tools: tuple[ScriptedTool, ...] = ()
    fixture_files: tuple[GivenFile, ...] = ()
    max_turns: int | None = None
    timeout_ms: float | None = None
    params: Params = Params()
    checks: tuple[Check, ...] = ()
    checks_digest: str = ""
    """A hash of everything in the file that decides how an answer is scored."""
    probes: dict[str, ReplyMeasure] = {}
    """What the suite's `metrics` measure in each reply, by their names."""
    targets: tuple[str, ...] = ()
    min_score: float | None = None
    allow_empty: bool = False
    repeat: int = 1
    min_passes: int = 1
    tags: tuple[str, ...] = ()
    category: str | None = None
    difficulty: str | None = None
    metadata: dict[str, Any] = {}
    xfail: tuple[Mark, ...] = ()
    skip: tuple[Mark, ...] = ()

    @property
    def requests(self) -> list[Request]:
        """One for each sample. They count from 1, and 0 is a case that is not repeated."""
        samples = range(1, self.repeat + 1) if self.repeat > 1 else (0,)
        tools = tuple(tool.offer for tool in self.tools)
        files = self.fixture_files
        return [
            Request(self.messages, self.params, n, self.suite, self.id, tools=tools, files=files)
            for n in samples
        ]


class Finding(Struct, frozen=True):
    score: float | None
    """From 0 to 1, or `None` for a criterion that does not apply."""
    reason: str


class Judge(Protocol):
    enabled: bool
    """False under `judge_mode = "rule-only"`."""
    share: float | None
    """The part of a case's score that is the judge's, if that is fixed."""

    def prepare(self) -> str:
        """Fetch the models if need be, and give a hash of who judges."""

    def holds(self, answer: Answer, statement: str) -> Finding:
        """1 or 0, or 0.5 when an ensemble is split evenly."""

    def score(self, answer: Answer, criteria: Mapping[str, str]) -> dict[str, Finding]:
        """A finding for each criterion. They are given as descriptions by name."""


class Scorers(Struct, frozen=True):
    """The models that checks may call on. None is loaded before it is used."""

    embedder: Embedder
    nli: Inferrer
    judge: Judge


class Answer(Struct, frozen=True):
    """What a check looks at."""

    text: str
    """The reply without its `<think>` block."""
    reply: Reply
    case: Case
    scorers: Scorers
    judging: list[Step] = []
    """The judge notes its calls here, for the cost account."""
    exchanges: tuple[Exchange, ...] = ()
    """The conversation up to and with this answer."""

    @classmethod
    def of(
        cls, case: Case, reply: Reply, exchanges: Sequence[Exchange], scorers: Scorers
    ) -> Answer:
        replies = [exchange.reply for exchange in exchanges]
        if reply.files and all(r.wrote_something or r.answer.strip() for r in replies or [reply]):
            case = structs.replace(case, allow_empty=True)  # Its files are its answer.
        return cls(reply.answer, reply, _as_held(case, exchanges), scorers, [], tuple(exchanges))

    def at_turn(self, turn: int, targets: tuple[str, ...]) -> Answer:
        """The answer to one user turn, from 1, with only the tool calls made for it."""
        exchanges = self.exchanges[:turn]
        later = 2 * (len(self.exchanges) - turn)
        messages = self.case.messages[: len(self.case.messages) - later]
        case = structs.replace(self.case, messages=messages, targets=targets)
        reply = exchanges[-1].reply
        return Answer(reply.answer, reply, case, self.scorers, self.judging, exchanges)


def _as_held(case: Case, exchanges: Sequence[Exchange]) -> Case:
    """The case, with all that was said before the last answer as its messages."""
    said = [
        message
        for before, after in itertools.pairwise(exchanges)
        for message in (Message("assistant", before.reply.answer), Message("user", after.prompt))
    ]
    return structs.replace(case, messages=(*case.messages, *said)) if said else case


class Check(Protocol):
    def __call__(self, answer: Answer) -> CheckResult:
        """Score the answer. Raising makes the case an error, not a failure."""


class ReplyMeasure(Protocol):
    def __call__(self, answer: Answer) -> float | None:
        """One reply's value for a suite's metric, or `None` if it has none."""


def scorer_of(check: Check) -> str:
    """The field of `Scorers` that a check calls on, if any."""
    return getattr(check, "scorer", "")


def is_hard(check: Check) -> bool:
    return getattr(check, "hard", False)


def needs_judge(check: Check, answer: Answer) -> bool:
    settled = getattr(check, "settled_without_judge", None)
    return scorer_of(check) == "judge" and not (settled and settled(answer))


class OnTurn(Struct, frozen=True):
    """A check of the answer to one user turn."""

    check: Check
    turn: int
    targets: tuple[str, ...]

    @property
    def scorer(self) -> str:
        return scorer_of(self.check)

    @property
    def hard(self) -> bool:
        return is_hard(self.check)

    @property
    def label(self) -> str:
        return f"turn {self.turn} {getattr(self.check, 'label', 'check')}"

    def settled_without_judge(self, answer: Answer) -> bool:
        own = answer.at_turn(self.turn, self.targets)
        return self._is_empty(own) or not needs_judge(self.check, own)

    def _is_empty(self, own: Answer) -> bool:
        return not own.text.strip() and not own.case.allow_empty and not self.hard

    def __call__(self, answer: Answer) -> CheckResult:
        own = answer.at_turn(self.turn, self.targets)
        if self._is_empty(own):
            return CheckResult("answer", False, 0.0, "is empty", turn=self.turn)
        return structs.replace(self.check(own), turn=self.turn)


def unwrapped(check: Check) -> Check:
    return check.check if isinstance(check, OnTurn) else check


class Verdict(Struct, frozen=True):
    """What a check of your own may return in place of a bare `True` or `False`."""

    passed: bool
    detail: str = ""
    score: float | None = None
    """From 0 to 1. By default, 1 if it passed and 0 if not."""

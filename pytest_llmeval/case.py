"""A case as it was loaded, and what its checks are given."""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, Protocol

from msgspec import Struct

from pytest_llmeval.exchange import Message, Params, Reply, Request, Step
from pytest_llmeval.protocols import Embedder
from pytest_llmeval.result import CheckResult


class Excuse(Struct, frozen=True):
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


class Case(Struct, frozen=True, kw_only=True):
    suite: str
    id: str
    file: str
    line: int
    messages: tuple[Message, ...]
    params: Params = Params()
    checks: tuple[Check, ...] = ()
    checks_digest: str = ""
    """A hash of everything in the file that decides how an answer is scored."""
    targets: tuple[str, ...] = ()
    min_score: float | None = None
    allow_empty: bool = False
    repeat: int = 1
    min_passes: int = 1
    tags: tuple[str, ...] = ()
    category: str | None = None
    difficulty: str | None = None
    metadata: dict[str, Any] = {}
    xfail: tuple[Excuse, ...] = ()
    skip: tuple[Excuse, ...] = ()

    @property
    def requests(self) -> list[Request]:
        """One for each sample. They count from 1, and 0 is a case that is not repeated."""
        samples = range(1, self.repeat + 1) if self.repeat > 1 else (0,)
        return [Request(self.messages, self.params, n, self.suite, self.id) for n in samples]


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


class Check(Protocol):
    def __call__(self, answer: Answer) -> CheckResult:
        """Score the answer. Raising makes the case an error, not a failure."""


class Verdict(Struct, frozen=True):
    """What a check of your own may return in place of a bare `True` or `False`."""

    passed: bool
    detail: str = ""
    score: float | None = None
    """From 0 to 1. By default, 1 if it passed and 0 if not."""

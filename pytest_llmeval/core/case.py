"""A case as it was loaded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from pytest_llmeval.core.reply import FileHashes, Passage, Reply
from pytest_llmeval.core.request import GivenFile, Message, Params, Request, ToolDefinition
from pytest_llmeval.core.run import MetricSpec

BUILT_IN_RUBRICS = {"two-track": Path(__file__).parent / "rubrics" / "two-track.yaml"}


class Mark(Struct, frozen=True):
    """An `xfail` or a `skip`.

    Example: `reasons = [mark.reason for mark in case.xfail if mark.covers("smollm2-135m")]`
    """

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


def find_mark(marks: Sequence[Mark], *names: str | None) -> Mark | None:
    """The first mark that applies to a model with any of these names."""
    for mark in marks:
        if mark.covers(*names):
            return mark
    return None


class ToolOutcome(Struct, frozen=True):
    """What a scripted tool gives for a call.

    Example: `can_fail = any(outcome.error for outcome in tool.outcomes)`
    """

    result: Any = None
    error: str | None = None
    when: dict[str, Any] = {}
    """The arguments that it is for."""


class ScriptedTool(Struct, frozen=True):
    """A tool that the model is offered, with the results that its calls get.

    Example: `names = [tool.offer.name for tool in case.tools]`
    """

    offer: ToolDefinition
    outcomes: tuple[ToolOutcome, ...]


class SimulatedUser(Struct, frozen=True):
    """The part that a model plays as the user.

    Example: `goal = answer.case.user.goal if answer.case.user else None`
    """

    goal: str
    persona: str = ""
    model: str = ""
    """Its spec. By default, the judge."""


class Exchange(Struct, frozen=True):
    """One thing that the user said, and all that the model did about it.

    Example: `earlier_answers = [turn.reply.answer for turn in answer.exchanges[:-1]]`
    """

    prompt: str
    reply: Reply


class Case(Struct, frozen=True, kw_only=True):
    """One case as it was loaded: what to ask, and how to check the answer.

    Example: `is_urgent = answer.case.metadata.get("priority") == "high"`
    """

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
    checks: tuple[Any, ...] = ()
    """Each is a `Check`. That is given its case, so this module cannot name it."""
    checks_digest: str = ""
    """A hash of everything in the file that decides how an answer is scored."""
    probes: dict[str, Callable[..., Any]] = {}
    """What the suite's `metrics` measure in each reply, by their names."""
    targets: tuple[str, ...] = ()
    min_score: float | None = None
    allow_empty: bool = False
    repeat: int = 1
    min_passes: int = 1
    sample: int = 0
    """Which one of the repeats this is, from 1. With 0, it stands for them all."""
    tags: tuple[str, ...] = ()
    category: str | None = None
    difficulty: str | None = None
    metadata: dict[str, Any] = {}
    xfail: tuple[Mark, ...] = ()
    skip: tuple[Mark, ...] = ()
    context: tuple[Passage, ...] = ()
    """What the answer may rest on. The model is not sent it."""
    case_probes: dict[str, Callable[..., Any]] = {}
    """What the suite's `metrics` measure in the conversation as a whole, by their titles."""
    judged_by: tuple[MetricSpec, ...] = ()
    """Those of the suite's `metrics` that give each case a score of its own."""
    file_hashes: FileHashes = ()
    """The files that hold its prompts. Blame names those that have changed."""
    vars: dict[str, Any] = {}
    inputs: tuple[str, ...] = ()
    """Which of `vars` and `metadata` its request carries. The model decides that."""
    user: SimulatedUser | None = None
    models: tuple[str, ...] = ()
    """The specs in its suite's `model`."""
    description: str | None = None
    output: tuple[dict[str, Any], ...] = ()
    """The recorded answer to each turn, for the model `replay`."""
    output_is_target: bool = False
    """Whether one last assistant message gave both `output` and `targets`."""
    unanswered: int = 0
    """How many of a log's last messages come after the one that `output` answers."""
    attachment: str | None = None
    """The kind of an attachment that a logged message had, and that no model can be sent."""

    @property
    def samples(self) -> list[Case]:
        """A case for each repeat."""
        if self.sample or self.repeat == 1:
            return [self]
        return [structs.replace(self, sample=n) for n in range(1, self.repeat + 1)]

    @property
    def request(self) -> Request:
        """What the model is asked first."""
        tools = tuple(tool.offer for tool in self.tools)
        labels = (self.sample, self.suite, self.id)
        asked = Request(self.messages, self.params, *labels, tools=tools, files=self.fixture_files)
        if not self.inputs:
            return asked
        return asked.with_inputs({name: getattr(self, name) for name in self.inputs})

    @property
    def requests(self) -> list[Request]:
        """What each sample asks first, unless a simulated user has yet to say that."""
        is_known = self.user is None or self.request.prompt
        return [sample.request for sample in self.samples] if is_known else []

    @property
    def helper_roles(self) -> set[str]:
        """The helper models that its checks declare."""
        return {role for check in self.checks for role in check.needs}

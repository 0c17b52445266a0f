"""A case as it was loaded, the base class of its checks, and what they are given."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from msgspec import Struct, structs

from pytest_llmeval.core.helpers import HelperModels
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.reply import FileHashes, Passage, Reply, Step
from pytest_llmeval.core.request import (
    GivenFile,
    Message,
    Params,
    Request,
    ToolCall,
    ToolDefinition,
)
from pytest_llmeval.core.result import CheckResult, Prediction, unit_score
from pytest_llmeval.core.run import MetricSpec
from pytest_llmeval.core.schema import either, schema_of
from pytest_llmeval.core.text import View, view_of
from pytest_llmeval.core.values import Weight, options_of, read_options, read_value
from pytest_llmeval.errors import CheckError

if TYPE_CHECKING:
    from pytest_llmeval.core.registry import CaseSource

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
    return next((mark for mark in marks if mark.covers(*names)), None) if marks else None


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
    case_probes: dict[str, CaseMeasure] = {}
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
        return (
            asked.with_inputs({n: getattr(self, n) for n in self.inputs}) if self.inputs else asked
        )

    @property
    def requests(self) -> list[Request]:
        """What each sample asks first, unless a simulated user has yet to say that."""
        is_known = self.user is None or self.request.prompt
        return [sample.request for sample in self.samples] if is_known else []

    @property
    def helper_roles(self) -> set[str]:
        """The helper models that its checks declare."""
        return {role for check in self.checks for role in check.needs}


class Answer(Struct, frozen=True):
    """What a check looks at.

    Example::

        def mentions_target(answer: Answer, _: bool) -> bool:
            return any(target in answer.text for target in answer.case.targets)
    """

    text: str
    """The reply without its reasoning."""
    reply: Reply
    case: Case
    scorers: HelperModels
    judging: list[Step] = []
    """The judge notes its calls here, for the cost account."""
    exchanges: tuple[Exchange, ...] = ()
    """The conversation up to and with this answer."""

    @classmethod
    def of(
        cls, case: Case, reply: Reply, exchanges: Sequence[Exchange], scorers: HelperModels
    ) -> Answer:
        replies = [exchange.reply for exchange in exchanges]
        if reply.files and all(r.wrote_something or r.answer.strip() for r in replies or [reply]):
            case = structs.replace(case, allow_empty=True)  # Its files are its answer.
        return cls(
            reply.answer, reply, _with_earlier_turns(case, exchanges), scorers, [], tuple(exchanges)
        )

    @property
    def view(self) -> View:
        """The text's plain form, JSON and sentences."""
        return view_of(self.text)

    @property
    def is_empty(self) -> bool:
        return not self.text.strip() and not self.case.allow_empty

    @property
    def replies(self) -> list[Reply]:
        """The reply to each user turn so far."""
        return [exchange.reply for exchange in self.exchanges] or [self.reply]

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The reply's tool calls. If nobody saw or reported them, asking is an error."""
        if self.reply.tool_calls is None:
            raise self.not_reported(
                "tool calls", "tool_calls=[...]", " An empty list says that there were none."
            )
        return self.reply.tool_calls

    def not_reported(self, what: str, field: str, hint: str = "") -> CheckError:
        """The error for a check that needs to know `what`, which a `Reply` gives in `field`."""
        why = f", since {self.reply.unseen.rstrip('.')}" if self.reply.unseen else ""
        return CheckError(
            f"the {what} cannot be checked: none were seen or reported{why}. Return"
            f' Reply(text, {field}), or give "{field.partition("=")[0]}" in the JSON of an agent,'
            f" a command or a log.{hint}"
        )

    def calls_before(self, turn: int) -> int:
        """How many tool calls were made before one user turn, from 1."""
        return sum(len(reply.tool_calls or ()) for reply in self.replies[: turn - 1])

    @property
    def passages(self) -> tuple[Passage, ...]:
        """All passages behind the answer: those retrieved in any turn so far, then `context`.

        One that is known only by its source has no text. Tool results are not among them.
        """
        replies = (*(exchange.reply for exchange in self.exchanges), self.reply)
        retrieved = (passage for reply in replies for passage in reply.retrieved)
        return tuple({(p.source, p.text): p for p in (*retrieved, *self.case.context)}.values())

    def at_turn(self, turn: int, targets: tuple[str, ...]) -> Answer:
        """The answer to one user turn, from 1, with only the tool calls made for it."""
        if not self.exchanges:
            return self
        exchanges = self.exchanges[:turn]
        later = 2 * (len(self.exchanges) - turn)
        messages = self.case.messages[: len(self.case.messages) - later]
        case = structs.replace(self.case, messages=messages, targets=targets)
        reply = exchanges[-1].reply
        return Answer(reply.answer, reply, case, self.scorers, self.judging, exchanges)


def _with_earlier_turns(case: Case, exchanges: Sequence[Exchange]) -> Case:
    """The case, with all that was said before the last answer as its messages."""
    said = [
        message
        for before, after in itertools.pairwise(exchanges)
        for message in (Message("assistant", before.reply.answer), Message("user", after.prompt))
    ]
    return structs.replace(case, messages=(*case.messages, *said)) if said else case


class Verdict(Struct, frozen=True):
    """What a check may return in place of a bare `True` or `False`.

    Example: `return Verdict(count <= most, f"{count} of at most {most}")`
    """

    passed: bool
    detail: str = ""
    score: float | None = None
    """From 0 to 1. By default, 1 if it passed and 0 if not."""
    parts: tuple[CheckResult, ...] = ()
    """The results that it is made of, such as a rubric's criteria."""
    quotes: tuple[str, ...] = ()
    """Parts of the answer that are at fault, word for word. The HTML report marks them."""
    calls: tuple[int, ...] = ()
    """The same for tool calls, by their places from 0 in `answer.tool_calls`."""


class Check(Struct, kw_only=True):
    """A key of a case that scores the answer. Its fields are the key's options.

    The reader, the CSV column, the editor schema and the reference all come from the class. A lone
    value in the file sets the first field, and `true` or `false` turns on or off a check whose
    fields all have defaults. `Registry.add` makes it known.

    >>> class MaxWords(Check):
    ...     "The answer has at most this many words."
    ...
    ...     key = "max_words"
    ...     most: int
    ...
    ...     def evaluate(self, answer: Answer) -> Verdict:
    ...         count = len(answer.text.split())
    ...         return Verdict(count <= self.most, f"{count} of at most {self.most}")
    >>> Registry().add(MaxWords)
    """

    key: ClassVar[str]
    several: ClassVar[bool] = False
    """Whether the value may be a list, with a check for each item."""
    cumulative: ClassVar[bool] = False
    """The same, and the items in `defaults` add to a case's own."""
    merges_by_key: ClassVar[bool] = False
    """Whether its value is a mapping, whose keys in `defaults` add to a case's own."""
    if_empty: ClassVar[str] = ""
    """The fix to offer for an empty list. Without one, that is no mistake."""
    companions: ClassVar[tuple[str, ...]] = ()
    """Options that may also stand beside the key, as `threshold` does beside `metric`."""
    forbids: ClassVar[Literal["phrases", "names"] | None] = None
    """What it must not find. A misread value would always pass, so the loader looks closer."""

    weight: Weight = 1.0
    tag: str | None = None
    """The name under which the reports count its failures."""
    dimension: str | None = None
    """What it is evidence of, for a rubric with tracks."""

    @property
    def needs(self) -> tuple[str, ...]:
        """The roles of the helper models that it calls. Write `needs = ("judge",)`."""
        return ()

    @property
    def hard(self) -> bool:
        """Whether failing it scores the whole case 0. Write `hard = True`."""
        return False

    @property
    def prohibits(self) -> bool:
        """Whether it must hold for all that was said: in every turn, and inside tags."""
        return self.hard or self.forbids is not None

    @property
    def needs_whole_reply(self) -> bool:
        """Whether more text could fail it, so that it may not pass on a reply that we cut off."""
        return self.prohibits

    @property
    def subject(self) -> str:
        """Tells apart the checks of one key in a case. It must be the same in every run."""
        return ""

    @property
    def label(self) -> str:
        return f"{self.key} {self.subject}".rstrip()

    def evaluate(self, answer: Answer) -> bool | Verdict:
        """Score the answer. Raising makes the case an error, not a failure."""
        raise NotImplementedError

    def asks_judge(self, answer: Answer) -> bool:
        """Whether this answer takes the judge. Those that do not are checked first."""
        return "judge" in self.needs

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        """Fit it to the rest of its case: give the checks to run, or raise `node.mistake(...)`."""
        return [self]

    @classmethod
    def read(cls, node: Node, source: CaseSource) -> Iterable[Check]:
        """Read one item. Override this and `schema` only for a syntax that fields cannot give."""
        options = options_of(cls)
        if not any(o.required for o in options.values()) and (flag := node.as_flag()) is not None:
            return cls().bind(node, source) if flag else []
        given = read_options(node, cls)
        for name in cls.companions:
            if name in source.fields and name not in given:
                given[name] = read_value(source.fields[name], options[name].type)
        return cls(**given).bind(node, source)

    @classmethod
    def schema(cls) -> dict[str, Any]:
        """The JSON Schema of one item."""
        is_switch = not any(option.required for option in options_of(cls).values())
        return either(bool, cls) if is_switch else schema_of(cls)

    def __call__(self, answer: Answer) -> CheckResult:
        return self._result(self.key, self.evaluate(answer))

    def _result(self, name: str, given: Any, detail: str = "") -> CheckResult:
        verdict = given if isinstance(given, Verdict) else Verdict(given, detail)
        # By name, since numpy's booleans are no subclass of bool.
        if type(passed := verdict.passed).__name__ not in ("bool", "bool_"):
            raise CheckError(f'the check "{name}" gave {passed!r}, not a bool or a Verdict')
        score = float(passed) if verdict.score is None else unit_score(verdict.score, name)
        return CheckResult(
            name,
            bool(passed),
            score,
            str(verdict.detail),
            self.subject,
            0.0 if self.hard else self.weight,
            self.hard,
            self.tag,
            dimension=self.dimension,
            parts=verdict.parts,
            quotes=verdict.quotes,
            calls=verdict.calls,
        )


class OnTurn(Check):
    """Applies a check to the answer to one user turn."""

    check: Check
    turn: int
    targets: tuple[str, ...]

    @property
    def needs(self) -> tuple[str, ...]:
        return self.check.needs

    @property
    def hard(self) -> bool:
        return self.check.hard

    @property
    def label(self) -> str:
        return f"turn {self.turn} {self.check.label}"

    def asks_judge(self, answer: Answer) -> bool:
        own = answer.at_turn(self.turn, self.targets)
        return not self._is_empty(own) and self.check.asks_judge(own)

    def __call__(self, answer: Answer) -> CheckResult:
        own = answer.at_turn(self.turn, self.targets)
        if self._is_empty(own):
            return CheckResult("answer", False, 0.0, "is empty", turn=self.turn)
        result = self.check(own)
        calls = tuple(answer.calls_before(self.turn) + place for place in result.calls)
        return structs.replace(result, turn=self.turn, calls=calls)

    def _is_empty(self, own: Answer) -> bool:
        return own.is_empty and not self.hard


def unwrapped(check: Check) -> Check:
    return check.check if isinstance(check, OnTurn) else check


ReplyMeasure = Callable[[Answer], float | None]
"""Gives one reply's value for a suite metric, or `None` if it has none."""
CaseMeasure = Callable[[Answer], Iterable[float | Prediction]]
"""Gives a suite metric all that it needs of one conversation."""

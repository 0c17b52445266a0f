"""A check: how it is declared and read, what it looks at and may ask, and what it gives back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, cast

from msgspec import Struct, structs

from pytest_llmeval.core.case import Case, Exchange
from pytest_llmeval.core.helpers import Embedder, Finding, NliModel
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.reply import Passage, Reply, Step
from pytest_llmeval.core.request import Message, ToolCall
from pytest_llmeval.core.result import CheckResult, Prediction, unit_score
from pytest_llmeval.core.schema import either, schema_of
from pytest_llmeval.core.text import View, view_of
from pytest_llmeval.core.values import Weight, options_of, read_options, read_value
from pytest_llmeval.errors import CheckError
from pytest_llmeval.system.serial import short_digest


class Judge(Protocol):
    """The model that decides statements and scores rubrics.

    Example: `finding = answer.scorers.judge.holds(answer, "It apologises.")`
    """

    enabled: bool
    """False under `judge_mode = "rule-only"`."""
    is_named: bool
    """Whether the settings name a model. If not, a small model reads what it can."""
    share: float | None
    """The part of a case's score that is the judge's, if that is fixed."""

    def prepare(self) -> str:
        """Fetch the models if need be, and give a hash of who judges."""

    def holds(self, answer: Answer, statement: str, *, expected: bool | None = True) -> Finding:
        """Give the probability that a statement is true of the answer. An API gives 1 or 0.

        A local judge writes a reason only if it finds the opposite of what is `expected`.
        """

    def score(self, answer: Answer, criteria: Mapping[str, str]) -> dict[str, Finding]:
        """A finding for each criterion. They are given as descriptions by name."""

    def prefers_first(self, answer: Answer, first: str, second: str) -> Finding:
        """Give the probability that the first of two answers to the case is the better one."""


class HelperModels:
    """The helper models of a run, by role. None is loaded before it is used.

    `Registry.add_helper` adds a role. Example::

        one, other = answer.scorers["embedder"].embed([answer.text, "Goodbye"])
    """

    def __init__(self, find: Callable[[str], Any]) -> None:
        self.used: set[str] = set()
        """The roles that were asked for. A case's fingerprint holds their versions."""
        self.peek = find
        """Gives a role's model without counting it as used."""

    def __getitem__(self, role: str) -> Any:
        self.used.add(role)
        return self.peek(role)

    @property
    def judge(self) -> Judge:
        return cast("Judge", self["judge"])

    @property
    def embedder(self) -> Embedder:
        return cast("Embedder", self["embedder"])

    @property
    def nli(self) -> NliModel:
        return cast("NliModel", self["nli"])

    def prepare(self, roles: Iterable[str]) -> str:
        """Fetch the models of these roles if need be, and give a hash of their versions."""
        versions = [self.peek(role).prepare() for role in sorted(roles)]
        return short_digest(versions) if versions else ""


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
        flag = node.as_flag() if cls._is_switch() else None
        if flag is not None:
            return cls().bind(node, source) if flag else []
        given = read_options(node, cls)
        for name in cls.companions:
            if name in source.fields and name not in given:
                given[name] = read_value(source.fields[name], options[name].type)
        return cls(**given).bind(node, source)

    @classmethod
    def schema(cls) -> dict[str, Any]:
        """The JSON Schema of one item."""
        return either(bool, cls) if cls._is_switch() else schema_of(cls)

    @classmethod
    def _is_switch(cls) -> bool:
        return not any(option.required for option in options_of(cls).values())

    def __call__(self, answer: Answer) -> CheckResult:
        return self._result(self.key, self.evaluate(answer))

    def _result(self, name: str, given: Any, detail: str = "") -> CheckResult:
        verdict = given if isinstance(given, Verdict) else Verdict(given, detail)
        passed = verdict.passed
        # By name, since numpy's booleans are no subclass of bool.
        if type(passed).__name__ not in ("bool", "bool_"):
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


Metric = Callable[[str, Sequence[str], Mapping[str, Any]], float]


MetricValidator = Callable[[Sequence[str], Mapping[str, Any]], object]


class Registered(Protocol):
    """What a key that is being read may look up in the `Registry`."""

    checks: dict[str, CaseKey]
    metrics: dict[str, MetricKind]


class CaseSource(Struct, frozen=True):
    """The rest of the case, for a key that is being read.

    Example::

        if not source.targets:
            raise node.mistake(f'"{node.key}" has nothing to compare with', 'Add "targets".')
    """

    fields: Mapping[str, Node]
    targets: tuple[str, ...]
    category: str | None
    registry: Registered
    include: Callable[[Node], Node]
    """Reads the file that a node names."""
    locate: Callable[[Node], Path]
    """Finds the file that a node names."""


class CaseKey(Struct, frozen=True):
    """Declares a key of a case, for the reader, CSV columns, the schema and the reference."""

    name: str
    kind: Any
    """The type of its value. With `read`, any shape that `schema_of` takes."""
    description: str
    merge: Literal["replace", "append", "update"] = "replace"
    """What a case's own value does to the one in `defaults`."""
    shapes: Literal["request", "score"] | None = None
    """The part of the fingerprint that it joins, if it has none of its own."""
    templated: bool = False
    nullable: bool = False
    """Whether null drops the value that `defaults` give."""
    read: Callable[[Node, CaseSource], Any] | None = None
    """For a value that depends on the rest of the case. A check's gives its checks."""
    of_a_check: str | None = None
    """The check that it is, or that it is an option of."""
    several: bool = False
    forbids: Literal["phrases", "names"] | None = None

    @property
    def is_list(self) -> bool:
        return self.merge == "append" or self.several


class MetricKind(Struct, frozen=True):
    measure: Metric
    threshold: float
    validate: MetricValidator | None = None

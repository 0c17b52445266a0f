"""Models that generate nothing: `echo`, `replay`, `replay:FILE`, and answers that are given."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

from pytest_llmeval.core.case import Case, unwrapped
from pytest_llmeval.core.model import CONVERSATION, Model
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Passage, Reply
from pytest_llmeval.core.request import Request, ToolCall
from pytest_llmeval.core.settings.models import AgentFields
from pytest_llmeval.errors import FatalError, ModelError, SettingsError
from pytest_llmeval.models.agent.transcript import Payload, Unreadable
from pytest_llmeval.system.serial import as_row
from pytest_llmeval.system.text import decode_text, json_rows

_COMPARING = ("metric", "similarity", "agrees", "correct")
_NEEDING_NO_TARGET = ("json_schema", "code_exec")


class EchoModel(Model):
    name = "echo"
    can_hang = False

    def __init__(self, source: ModelSource) -> None:
        if source.argument:
            raise SettingsError(f'bad model "echo:{source.argument}". Write just echo.')

    def answer(self, request: Request) -> Reply:
        return Reply(request.prompt, model=self.name, cost=0.0, tool_calls=())


class GivenAnswers(Model):
    """Answers each user turn with the next of some texts or replies."""

    name = "given"
    can_hang = False

    def __init__(self, answers: Sequence[str | Reply]) -> None:
        self._answers = iter(answers)

    def answer(self, request: Request) -> Reply:
        given = next(self._answers)
        return given if isinstance(given, Reply) else Reply(given)


class _Turn(Struct):
    output: str
    tool_calls: list[Any] | None = None
    retrieved: Any = None

    def reply(self) -> Reply:
        calls, passages = _calls(self.tool_calls), _passages(self.retrieved)
        return Reply(self.output, tool_calls=calls, retrieved=passages)


class _TracedTurn(Struct):
    answer: str
    tool_calls: tuple[ToolCall, ...] = ()


class _Trace(Struct):
    turns: Annotated[list[_TracedTurn], Meta(min_length=1)]
    turn_count: int


class _Recording(Struct):
    """One row of a replay file. Other keys pass, so that a `results.jsonl` can be replayed."""

    id: str | int
    output: str | None = None
    suite: str | None = None
    stop_reason: str = "stop"
    status: str | None = None
    tool_calls: list[Any] | None = None
    turns: Annotated[list[str | _Turn], Meta(min_length=1)] | Annotated[int, Meta(ge=1)] | None = (
        None
    )
    """The answer to each user turn, or else how often the model spoke."""
    trace: _Trace | None = None
    retrieved: Any = None

    def replies(self) -> list[Reply]:
        """One for each user turn."""
        if self.trace:
            replies = [Reply(t.answer, tool_calls=t.tool_calls, turns=1) for t in self.trace.turns]
            # A trace has only the total, which is also all that `max_turns` looks at.
            rest = max(1, self.trace.turn_count - len(replies) + 1)
            text = replies[-1].text if self.output is None else self.output
            replies[-1] = structs.replace(replies[-1], text=text, turns=rest)
        elif isinstance(self.turns, list):
            if self.tool_calls or self.output is not None:
                raise ValueError('with a list of "turns", "output" and "tool_calls" go inside it')
            turns = [_Turn(turn) if isinstance(turn, str) else turn for turn in self.turns]
            replies = [turn.reply() for turn in turns]
        elif self.output is None:
            raise ValueError("Object missing required field `output`")
        else:
            replies = [Reply(self.output, tool_calls=_calls(self.tool_calls), turns=self.turns)]
        passages = (*replies[-1].retrieved, *_passages(self.retrieved))
        last = structs.replace(replies[-1], stop_reason=self.stop_reason, retrieved=passages)
        return [*replies[:-1], last]


def _passages(given: object) -> tuple[Passage, ...]:
    return tuple(Payload({"retrieved": given}, AgentFields()).passages()) if given else ()


def _calls(given: list[Any] | None) -> tuple[ToolCall, ...]:
    try:
        return tuple(Payload(item, AgentFields()).call() for item in given or ())
    except Unreadable:
        raise ValueError('a tool call has no "name"') from None


def replay_model(source: ModelSource) -> Model:
    return ReplayModel(source) if source.argument else OwnOutputModel()


class OwnOutputModel(Model):
    """Answers each case with its own `output`."""

    name = "replay"
    can_hang = False
    case_inputs = ("output",)

    def answer(self, request: Request) -> Reply:
        recorded, turn = request.input("output"), _turn()
        if not recorded:
            raise ModelError('this case has no "output" to replay. Add it, or use replay:FILE.')
        if turn >= len(recorded):
            raise ModelError(f'"output" has no answer to turn {turn + 1}. List one for each turn.')
        row = recorded[turn]
        calls = msgspec.convert(row["tool_calls"], tuple[ToolCall, ...])
        return Reply(row["output"], row["stop_reason"], model=self.name, cost=0.0, tool_calls=calls)


def without_own_answer_as_target(case: Case) -> Case:
    """Drop a target that is the very answer to be replayed, since it would always match."""
    if not case.output_is_target:
        return case
    for check in map(unwrapped, case.checks):
        if getattr(check, "key", "") in _COMPARING and check.subject not in _NEEDING_NO_TARGET:
            raise ModelError(
                f'"{check.label}" would compare the recorded answer with itself.'
                ' Give the case "targets" of its own.'
            )
    return structs.replace(case, targets=())


def _turn() -> int:
    return len(conversation.earlier) if (conversation := CONVERSATION.get()) else 0


class ReplayModel(Model):
    can_hang = False

    def __init__(self, source: ModelSource) -> None:
        self.name = f"replay:{source.argument}"
        self._file = source.argument
        self._path = source.root / source.argument

    def expect(self, requests: Sequence[Request]) -> None:
        _ = self._recordings

    def answer(self, request: Request) -> Reply:
        case_id = request.case_id
        found = self._recordings.get((request.suite, case_id)) or self._recordings.get(
            (None, case_id)
        )
        if found is None:
            row = json.dumps({"id": case_id, "output": "..."}, ensure_ascii=False)
            raise ModelError(f"{self._file} has no answer for this case. Add a line: {row}")
        if (turn := _turn()) >= len(found):
            raise ModelError(
                f"{self._file} has no answer to turn {turn + 1} of this case."
                ' Give its line "turns": a list with an answer for each.'
            )
        return structs.replace(found[turn], model=self.name, cost=0.0)

    @cached_property
    def _recordings(self) -> dict[tuple[str | None, str], list[Reply]]:
        try:
            text = decode_text(self._path.read_bytes())
        except (OSError, UnicodeDecodeError) as error:
            raise FatalError(f"cannot read the recorded answers in {self._file}: {error}") from None
        recordings: dict[tuple[str | None, str], list[Reply]] = {}
        for number, value in json_rows(text):
            try:
                row = as_row(value, _Recording)
                if row.status in ("error", "skipped"):
                    continue
                replies = row.replies()
            except (ValueError, msgspec.ValidationError) as error:
                fix = 'Each line is {"id": ..., "output": ...}.'
                raise FatalError(f"{self._file}:{number}: {error}. {fix}") from None
            if recordings.setdefault((row.suite, str(row.id)), replies) is not replies:
                fix = 'Keep one, or tell them apart with "suite".'
                raise FatalError(f'{self._file}:{number}: repeated id "{row.id}". {fix}')
        return recordings

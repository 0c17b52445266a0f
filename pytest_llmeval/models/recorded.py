"""Models that generate nothing: `echo`, `replay`, `replay:FILE`, and answers that are given."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import unwrapped
from pytest_llmeval.core.model import CONVERSATION, Model
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.result import Trace
from pytest_llmeval.core.values import Count
from pytest_llmeval.errors import FatalError, ModelError, SettingsError
from pytest_llmeval.formats.agents import Payload
from pytest_llmeval.formats.logged import is_messages, logged_reply, read_messages
from pytest_llmeval.formats.messages import FormatError, as_text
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
    output: str | list[Any] | dict[str, Any]
    tool_calls: list[Any] | None = None
    retrieved: Any = None

    def reply(self) -> Reply:
        reply = Reply(as_text(self.output))
        if is_messages(self.output):
            reply = logged_reply(read_messages(self.output, "assistant"))
        beside = Payload({"tool_calls": self.tool_calls, "retrieved": self.retrieved})
        try:
            calls = reply.tool_calls if self.tool_calls is None else beside.calls()
        except FormatError:
            raise ValueError('a tool call has no "name"') from None
        return structs.replace(reply, tool_calls=calls, retrieved=beside.passages())


class _Recording(Struct):
    """One row of a replay file. Other keys pass, so that a `results.jsonl` can be replayed."""

    id: str | int
    output: str | list[Any] | dict[str, Any] | None = None
    suite: str | None = None
    stop_reason: str | None = None
    status: str | None = None
    tool_calls: list[Any] | None = None
    turns: Annotated[list[str | _Turn], Meta(min_length=1)] | Count | None = None
    """The answer to each user turn, or else how often the model spoke."""
    trace: Trace | None = None
    calls_known: bool = False
    retrieved: Any = None

    def replies(self) -> list[Reply]:
        """One for each user turn."""
        if self.trace and self.trace.turns:
            replies = self._traced(self.trace)
        elif isinstance(self.turns, list):
            if self.tool_calls or self.output is not None:
                raise ValueError('with a list of "turns", "output" and "tool_calls" go inside it')
            turns = [_Turn(turn) if isinstance(turn, str) else turn for turn in self.turns]
            replies = [turn.reply() for turn in turns]
        elif self.output is None:
            raise ValueError("Object missing required field `output`")
        else:
            calls = [] if self.calls_known and self.tool_calls is None else self.tool_calls
            replies = [structs.replace(_Turn(self.output, calls).reply(), turns=self.turns)]
        passages = (*replies[-1].retrieved, *Payload({"retrieved": self.retrieved}).passages())
        stop = self.stop_reason or replies[-1].stop_reason
        last = structs.replace(replies[-1], stop_reason=stop, retrieved=passages)
        return [*replies[:-1], last]

    def _traced(self, trace: Trace) -> list[Reply]:
        is_known = self.calls_known or bool(trace.tool_calls)
        *earlier, last = (
            Reply(turn.answer, tool_calls=turn.tool_calls if is_known else None, turns=1)
            for turn in trace.turns
        )
        # A trace has only the total, which is also all that `max_turns` looks at.
        rest = max(1, trace.turn_count - len(earlier))
        text = last.text if self.output is None else as_text(self.output)
        return [*earlier, structs.replace(last, text=text, turns=rest)]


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
        return _replayed(msgspec.convert(recorded[turn], Reply), self.name)


def as_put_to(model: Model, case: Case) -> Case:
    """Fit a logged case to its model: `replay` gives the log's answer, and any other a new one."""
    if "output" in model.case_inputs:
        messages = case.messages[: len(case.messages) - case.unanswered]
        return _without_own_answer_as_target(structs.replace(case, messages=messages))
    if case.attachment and not model.name.startswith("replay:"):
        raise ModelError(
            f'a message has an attachment ("{case.attachment}"), which cannot be sent to a model.'
            ' Grade the logged answer with the model replay, or leave such rows out with "where".'
        )
    return case


def _without_own_answer_as_target(case: Case) -> Case:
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


def _replayed(reply: Reply, model: str) -> Reply:
    """Mark a recorded answer, or a limit on latency would pass on the time of the look-up."""
    return structs.replace(reply, model=model, cost=0.0, replayed=True)


def _turn() -> int:
    conversation = CONVERSATION.get()
    return len(conversation.earlier) if conversation else 0


class ReplayModel(Model):
    can_hang = False

    def __init__(self, source: ModelSource) -> None:
        self.name = f"replay:{source.argument}"
        self._file = source.argument
        self._path = source.root / source.argument

    def expect(self, requests: Sequence[Request]) -> None:
        _ = self._recordings

    def answer(self, request: Request) -> Reply:
        rows, turn = self._recordings, _turn()
        found = rows.get(request.case) or rows.get((None, request.case_id))
        if found is None:
            row = json.dumps({"id": request.case_id, "output": "..."}, ensure_ascii=False)
            raise ModelError(f"{self._file} has no answer for this case. Add a line: {row}")
        if turn >= len(found):
            raise ModelError(
                f"{self._file} has no answer to turn {turn + 1} of this case."
                ' Give its line "turns": a list with an answer for each.'
            )
        return _replayed(found[turn], self.name)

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

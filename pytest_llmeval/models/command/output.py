"""What a program has printed so far, as a reply: plain text, or the events of stream-json."""

import contextlib
import json
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from pytest_llmeval.core.reply import OUT_OF_TURNS, Reply
from pytest_llmeval.core.settings.models import CommandSettings
from pytest_llmeval.formats import anthropic
from pytest_llmeval.formats.logged import read_part
from pytest_llmeval.formats.messages import FormatError, Json, Said, calls_in, read_parts
from pytest_llmeval.formats.prices import Tokens
from pytest_llmeval.system.serial import well_formed

_MARKS = {"system": "subtype", "assistant": "message", "user": "message", "result": "subtype"}
"""The events that are read, each with a key that tells it from an answer in JSON."""


class Unusable(Exception):
    """A program's output cannot be used. The message goes on from its name."""


class OutOfTurns(Exception):
    pass


class _EventMessage(Struct):
    content: str | list[Json]
    id: str | None = None


class _Speech(Struct):
    message: _EventMessage
    parent_tool_use_id: str | None = None
    """Set in the messages of a subagent."""


class _Result(Struct):
    subtype: str = "success"
    is_error: bool = False
    result: str | None = None
    errors: list[Any] = []
    stop_reason: str | None = None
    usage: Json | None = None
    total_cost_usd: Annotated[float, Meta(ge=0, le=1e9)] | None = None


class Output:
    def __init__(self, settings: CommandSettings, max_turns: int) -> None:
        self._settings = settings
        self._max_turns = max_turns
        self._is_stream = settings.output == "stream-json"
        self._size = 0
        self._unended = bytearray()
        self._lines: list[str] = []
        self._model = ""
        self._words: list[str] = []
        """What the model said in each turn."""
        self._ran_out = False
        self._last_message: str | None = None
        self._messages: list[Said] = []
        self._tokens: Tokens | None = None
        self._result: _Result | None = None

    def take(self, piece: bytes) -> None:
        self._size += len(piece)
        if self._size > (most := self._settings.max_output_bytes):
            raise Unusable(
                f"printed over {most:,} bytes. Raise command.max_output_bytes if need be."
            )
        self._unended += piece
        if b"\n" in piece:
            *lines, self._unended = self._unended.split(b"\n")
            for line in lines:
                self._take_line(_as_text(line))

    def finish(self, status: int) -> None:
        """Raises `Unusable` unless the program, which has ended, gave an answer."""
        ending = f"exited with {status}" if status >= 0 else f"was ended by signal {-status}"
        try:
            if self._unended:
                self._take_line(_as_text(self._unended))
        except Unusable:
            if not status:  # Or else the status says more than a line that was cut short.
                raise
        result = self._result
        if self._ran_out:  # Claude Code then exits with 1.
            return
        if result and (result.is_error or result.subtype != "success"):
            said = result.result or "; ".join(map(str, result.errors)) or result.subtype
            raise Unusable(f"{f'{ending} and ' if status else ''}reported an error: {said}")
        if status:
            raise Unusable(ending)
        if self._is_stream and not result:
            raise Unusable('ended its stream with no "result" event')

    def reply(self) -> Reply:
        if not self._is_stream:
            return Reply("\n".join(self._lines).strip())
        result = self._result or _Result()
        *on_the_way, last = self._words or [""]
        stop = "length" if result.stop_reason == "max_tokens" else "stop"
        answered = result.result is not None and not self._ran_out
        text = well_formed((result.result or "") if answered else last)
        return Reply(
            text,
            OUT_OF_TURNS if self._ran_out else stop,
            self._tokens.usage if self._tokens else None,
            self._model,
            cost=result.total_cost_usd,
            tool_calls=tuple(calls_in(self._messages)),
            turns=max(1, len(self._words)),
            earlier=tuple(
                Reply(words, tool_calls=()) for words in (*on_the_way, last) if words not in text
            ),
        )

    def _take_line(self, line: str) -> None:
        event = None if self._settings.output == "text" else self._decoded(line)
        kind = str(event.get("type")) if event else ""
        if event and kind in _MARKS and (self._is_stream or _MARKS[kind] in event):
            fix = "" if self._is_stream else '. If it is an answer, set command.output = "text".'
            self._is_stream = True
            try:
                self._take_event(kind, event)
            except (msgspec.ValidationError, FormatError) as error:
                problem = f'printed a "{kind}" event that cannot be read: {error}'
                raise Unusable(problem + fix) from None
        elif not self._is_stream:
            self._lines.append(line)

    def _decoded(self, line: str) -> dict[str, Any] | None:
        """Parse a line as an event.

        Log lines are passed over. A broken event is not, since it may have been a tool call.
        """
        if not line.lstrip().startswith("{"):
            return None
        try:
            return dict(json.loads(line, parse_constant=str))
        except (ValueError, RecursionError):
            if self._is_stream:
                raise Unusable(f"printed an event that is not JSON: {line}") from None
            return None

    def _take_event(self, kind: str, event: dict[str, Any]) -> None:
        if kind == "result":
            self._result = msgspec.convert(event, _Result)
            self._tokens = anthropic.read_tokens(self._result.usage)
            self._ran_out = self._result.subtype == "error_max_turns"
        elif kind == "system":
            self._model = self._model or str(event.get("model") or "")
        else:
            speech = msgspec.convert(event, _Speech)
            said = Said("assistant", read_parts(speech.message.content, read_part))
            if kind == "assistant" and speech.parent_tool_use_id is None:
                self._take_turn(speech.message.id, said.text)
            self._messages.append(said)

    def _take_turn(self, message: str | None, words: str) -> None:
        """The blocks of one message may come as several events with one id."""
        if message is None or message != self._last_message:
            if len(self._words) == self._max_turns:
                self._ran_out = True
                raise OutOfTurns
            self._last_message = message
            self._words.append("")
        self._words[-1] += words


def _as_text(line: bytearray) -> str:
    """A NUL is valid UTF-8, but only UTF-16 and binary data have any."""
    with contextlib.suppress(UnicodeDecodeError):
        if b"\0" not in line:
            return line.decode("utf-8-sig")
    raise Unusable(f"printed {bytes(line[:60])!r}, which is not UTF-8 text. Have it print UTF-8.")

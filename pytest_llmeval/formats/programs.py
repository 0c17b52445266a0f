"""What a command-line agent is told, and what it prints: plain text, or Claude Code's stream-json.

The message of a `FormatError` here goes on from the program's name.
"""

import contextlib
import json
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from pytest_llmeval.core.reply import OUT_OF_TURNS, Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import CommandSettings
from pytest_llmeval.formats import anthropic
from pytest_llmeval.formats.logged import read_part
from pytest_llmeval.formats.messages import FormatError, Json, Said, calls_in, read_parts
from pytest_llmeval.formats.prices import Tokens
from pytest_llmeval.system.serial import well_formed

_MARKS = {"system": "subtype", "assistant": "message", "user": "message", "result": "subtype"}
"""The events that are read, each with a key that tells it from an answer in JSON."""


def prompt_of(request: Request) -> str:
    """Write the program's prompt. It has no memory, so a later turn holds all the earlier ones."""
    said = [message for message in request.messages if message.role != "system"]
    if len(said) == 1:
        return well_formed(said[0].content)
    # Further lines are indented, so that no answer can pass for a message from the user.
    return well_formed("\n".join(f"{m.role}: " + "\n  ".join(m.content.splitlines()) for m in said))


def system_of(request: Request) -> str:
    return well_formed("\n\n".join(m.content for m in request.messages if m.role == "system"))


class OutOfTurns(Exception):
    """The program's model has begun to speak once more than it may."""


class _Message(Struct):
    content: str | list[Json]
    id: str | None = None


class _Result(Struct):
    subtype: str = "success"
    is_error: bool = False
    result: str | None = None
    errors: list[Any] = []
    stop_reason: str | None = None
    usage: Json | None = None
    total_cost_usd: Annotated[float, Meta(ge=0, le=1e9)] | None = None


class Output:
    """What a program has printed so far."""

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
        most = self._settings.max_output_bytes
        if self._size > most:
            fix = "Raise command.max_output_bytes if need be."
            raise FormatError(f"printed over {most:,} bytes. {fix}")
        self._unended += piece
        if b"\n" in piece:
            *lines, self._unended = self._unended.split(b"\n")
            for line in lines:
                self._take_line(_as_text(line))

    def finish(self, status: int) -> None:
        """Raise unless the program, which has ended, gave an answer."""
        try:
            if self._unended:
                self._take_line(_as_text(self._unended))
        except FormatError:
            if not status:  # Or else the status says more than a line that was cut short.
                raise
        if self._ran_out:  # Claude Code then exits with 1.
            return
        problems, result = [], self._result
        if status > 0:
            problems.append(f"exited with {status}")
        elif status < 0:
            problems.append(f"was ended by signal {-status}")
        if result and (result.is_error or result.subtype != "success"):
            said = result.result or "; ".join(map(str, result.errors)) or result.subtype
            problems.append(f"reported an error: {said}")
        if problems:
            raise FormatError(" and ".join(problems))
        if self._is_stream and not result:
            raise FormatError('ended its stream with no "result" event')

    def reply(self) -> Reply:
        if not self._is_stream:
            return Reply("\n".join(self._lines).strip())
        result = self._result or _Result()
        text = self._words[-1] if self._words else ""
        stop = "length" if result.stop_reason == "max_tokens" else "stop"
        if self._ran_out:
            stop = OUT_OF_TURNS
        elif result.result is not None:
            text = well_formed(result.result)
        return Reply(
            text,
            stop,
            self._tokens.usage if self._tokens else None,
            self._model,
            cost=result.total_cost_usd,
            tool_calls=tuple(calls_in(self._messages)),
            turns=max(1, len(self._words)),
            earlier=tuple(Reply(said, tool_calls=()) for said in self._words if said not in text),
        )

    def _take_line(self, line: str) -> None:
        event = {} if self._settings.output == "text" else self._decoded(line)
        kind = str(event.get("type"))
        if kind in _MARKS and (self._is_stream or _MARKS[kind] in event):
            fix = "" if self._is_stream else '. If it is an answer, set command.output = "text".'
            self._is_stream = True
            try:
                self._take_event(kind, event)
            except (msgspec.ValidationError, FormatError) as error:
                problem = f'printed a "{kind}" event that cannot be read: {error}'
                raise FormatError(problem + fix) from None
        elif not self._is_stream:
            self._lines.append(line)

    def _decoded(self, line: str) -> Json:
        """Log lines are passed over. A broken event is not, since it may have been a tool call."""
        if line.lstrip().startswith("{"):
            with contextlib.suppress(ValueError, RecursionError):
                return dict(json.loads(line, parse_constant=str))
            if self._is_stream:
                raise FormatError(f"printed an event that is not JSON: {line}")
        return {}

    def _take_event(self, kind: str, event: Json) -> None:
        if kind == "result":
            self._result = msgspec.convert(event, _Result)
            self._tokens = anthropic.read_tokens(self._result.usage)
            self._ran_out = self._result.subtype == "error_max_turns"
        elif kind == "system":
            self._model = self._model or str(event.get("model") or "")
        else:
            message = msgspec.convert(event.get("message"), _Message)
            said = Said("assistant", read_parts(message.content, read_part))
            is_a_subagents = event.get("parent_tool_use_id") is not None
            if kind == "assistant" and not is_a_subagents:
                self._take_turn(message.id, well_formed(said.text))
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
    start = bytes(line[:60])
    raise FormatError(f"printed {start!r}, which is not UTF-8 text. Have it print UTF-8.")

"""What a program has printed so far, as a reply: plain text, or the events of stream-json."""

import json
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

from pytest_llmeval.core.reply import OUT_OF_TURNS, Reply, Usage
from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.core.settings.models import CommandSettings

_Count = Annotated[int, Meta(ge=0, le=10**12)]
_MARKS = {"system": "subtype", "assistant": "message", "user": "message", "result": "subtype"}
"""The events that are read, each with a key that tells it from an answer in JSON."""


class Unusable(Exception):
    """A program's output cannot be used. The message goes on from its name."""


class OutOfTurns(Exception):
    pass


class _ContentBlock(Struct):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] = {}
    tool_use_id: str = ""
    content: Any = None
    is_error: bool | None = None


class _EventMessage(Struct):
    content: str | list[_ContentBlock]
    id: str | None = None


class _Tokens(Struct):
    input_tokens: _Count = 0
    output_tokens: _Count = 0
    cache_read_input_tokens: _Count | None = None
    cache_creation_input_tokens: _Count | None = None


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
    usage: _Tokens | None = None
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
        self._words = ""
        self._turns = 0
        self._last_message: str | None = None
        self._calls: list[ToolCall] = []
        self._open: dict[str, int] = {}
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
                self._take_line(line.decode(errors="replace"))

    def finish(self, status: int) -> None:
        """Raises `Unusable` unless the program, which has ended, gave an answer."""
        ending = f"exited with {status}" if status >= 0 else f"was ended by signal {-status}"
        try:
            if self._unended:
                self._take_line(self._unended.decode(errors="replace"))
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
        result, usage = self._result or _Result(), None
        if tokens := result.usage:
            cached = (tokens.cache_read_input_tokens or 0) + (
                tokens.cache_creation_input_tokens or 0
            )
            usage = Usage(tokens.input_tokens + cached, tokens.output_tokens)
        stop = "length" if result.stop_reason == "max_tokens" else "stop"
        answered = result.result is not None and not self._ran_out
        return Reply(
            (result.result or "") if answered else self._words,
            OUT_OF_TURNS if self._ran_out else stop,
            usage,
            self._model,
            cost=result.total_cost_usd,
            tool_calls=tuple(self._calls),
            turns=max(1, min(self._turns, self._max_turns)),
        )

    @property
    def _ran_out(self) -> bool:
        said_so = self._result is not None and self._result.subtype == "error_max_turns"
        return said_so or self._turns > self._max_turns

    def _take_line(self, line: str) -> None:
        event = None if self._settings.output == "text" else self._decoded(line)
        kind = str(event.get("type")) if event else ""
        if event and kind in _MARKS and (self._is_stream or _MARKS[kind] in event):
            fix = "" if self._is_stream else '. If it is an answer, set command.output = "text".'
            self._is_stream = True
            try:
                self._take_event(kind, event)
            except msgspec.ValidationError as error:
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
        elif kind == "system":
            self._model = self._model or str(event.get("model") or "")
        else:
            speech = msgspec.convert(event, _Speech)
            content = speech.message.content
            blocks = [_ContentBlock("text", content)] if isinstance(content, str) else content
            if kind == "assistant" and speech.parent_tool_use_id is None:
                self._take_turn(speech.message.id, blocks)
            for block in blocks:
                self._take_tool(block)

    def _take_turn(self, message: str | None, blocks: list[_ContentBlock]) -> None:
        """The blocks of one message may come as several events with one id."""
        if message is None or message != self._last_message:
            self._turns += 1
            if self._turns > self._max_turns:
                raise OutOfTurns
            self._last_message, self._words = message, ""
        self._words += "".join(block.text for block in blocks if block.type == "text")

    def _take_tool(self, block: _ContentBlock) -> None:
        if block.type.endswith("tool_use"):
            if not block.name:
                raise Unusable("printed a tool call with no name")
            self._open[block.id] = len(self._calls)
            self._calls.append(ToolCall(block.name, block.input, id=block.id))
        elif block.type.endswith("tool_result") and block.tool_use_id in self._open:
            place, text = self._open.pop(block.tool_use_id), _outcome(block.content)
            outcome = {"error": text or "failed"} if block.is_error else {"result": text}
            self._calls[place] = structs.replace(self._calls[place], **outcome)


def _outcome(content: object) -> str:
    """Give a tool's result. An image is only named, since it would fill the trace."""
    parts = content if isinstance(content, list) else [] if content is None else [content]
    return "\n".join(map(_part, parts))


def _part(part: object) -> str:
    if isinstance(part, dict) and "type" in part:
        return str(part.get("text", f"[{part['type']}]"))
    return str(part)

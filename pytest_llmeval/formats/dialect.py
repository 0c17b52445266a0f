"""What the formats of model APIs share: a request and a response, as we read and write them."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from pytest_llmeval.core.reply import TOOL_USE, Reply
from pytest_llmeval.core.request import Params, Request, ToolCall, ToolDefinition, ToolUse
from pytest_llmeval.core.stops import STOP, broke_off, stop_name
from pytest_llmeval.formats.messages import (
    Attachment,
    FormatError,
    Json,
    Said,
    as_messages,
    calls_in,
    first,
    string,
)
from pytest_llmeval.formats.prices import Tokens

ANY_OBJECT = {"type": "object"}
"""The schema of a provider's JSON mode."""
_LEVELS = {"none": "off", "minimal": "low", "xhigh": "high", "max": "high"}
_MOST_TOKENS = 10**10


class BrokeOff(FormatError):
    """The server gave up in the middle of a reply, or a stream ended early."""


class Asked(Struct, frozen=True):
    """A request that was read."""

    request: Request
    tool_choice: str = "auto"
    """`auto`, `none`, `required`, or the name of the tool that must be called."""
    left_out: tuple[str, ...] = ()
    """What it has that `request` cannot hold, and that another model would need to answer it."""


class Completion(Struct, frozen=True):
    """A response that was read."""

    reply: Reply
    tokens: Tokens | None
    native: object = None
    """The assistant's message as it came, with any reasoning state."""


class Dialect(Protocol):
    """The module of a chat API's format. What it cannot read raises a `ValueError`."""

    def read_request(self, body: Json) -> Asked: ...

    def read_response(self, body: object) -> Completion: ...

    def write_response(self, reply: Reply, reply_id: str) -> Json: ...

    def join_stream(self, events: Sequence[Json]) -> Json:
        """The body that the response would have had, were it not streamed."""

    def split_stream(self, body: Json) -> Iterator[Json]:
        """The events in which a response is streamed."""


def asked(
    said: Sequence[Said],
    tools: Iterable[ToolDefinition],
    tool_choice: str,
    left_out: Iterable[str],
    **params: Any,
) -> Asked:
    """Put a request together. A parameter that ours cannot hold, such as `seed=-1`, is unset."""
    level = str(params.get("reasoning") or "").lower()
    valid = {}
    for name, value in (params | {"reasoning": _LEVELS.get(level, level)}).items():
        with suppress(msgspec.ValidationError):
            valid[name] = getattr(msgspec.convert({name: value}, Params), name)
    attached = [
        f'an attachment ("{part.kind}")'
        for message in said
        for part in message.parts
        if isinstance(part, Attachment) and not part.image
    ]
    request = Request(as_messages(said), Params(**valid), tools=tuple(tools))
    return Asked(request, tool_choice or "auto", (*left_out, *attached))


def named_fields(body: Json, *names: str) -> list[str]:
    """Those of these fields that a request sets, in the words of `Asked.left_out`."""
    return [f'"{name}"' for name in names if body.get(name) not in (None, False, [])]


def read_tool(tool: Json) -> ToolDefinition:
    schema = first(tool, "parameters_json_schema", "parameters", "input_schema") or ANY_OBJECT
    return ToolDefinition(
        string(tool.get("name")), string(tool.get("description")), json.dumps(schema)
    )


def write_tools(request: Request, schema_name: str) -> list[Json]:
    return [
        {"name": t.name, "description": t.description, schema_name: json.loads(t.parameters)}
        for t in request.tools
    ]


def completion(
    said: Said, model: object, tokens: Tokens | None, native: object, *, thought: bool
) -> Completion:
    """Put a response together. Raises `BrokeOff` if its stop reason says that it is no answer."""
    stop, calls = stop_name(said.stop_reason), tuple(calls_in([said]))
    if broke_off(stop):
        raise BrokeOff(stop)
    # Some servers give a plain stop with calls.
    if stop == STOP and any(call.result is None for call in calls):
        stop = TOOL_USE
    usage = tokens.usage if tokens else None
    reply = Reply(said.text, stop, usage, string(model), tool_calls=calls, thought=thought)
    return Completion(reply, tokens, native)


def count(value: object) -> int:
    """Read a number of tokens."""
    if value is None:
        return 0
    if type(value) is not int or not 0 <= value <= _MOST_TOKENS:
        raise FormatError(f"{value!r:.40} is no number of tokens")
    return value


def calls_with_ids(reply: Reply, reply_id: str) -> list[ToolCall]:
    """The calls of a reply that is to be written. A local model gives them no id."""
    return [
        msgspec.structs.replace(call, id=call.id or f"call_{reply_id}_{number}")
        for number, call in enumerate(reply.tool_calls or ())
    ]


def outcome_text(use: ToolUse) -> str:
    """A call's outcome for OpenAI's formats, which have no flag for a failure."""
    return f"Error: {use.outcome}" if use.failed else use.outcome


def effort_of(request: Request) -> str | None:
    """The level of reasoning in OpenAI's words."""
    return "none" if request.params.reasoning == "off" else request.params.reasoning


def pieces(text: str) -> list[str]:
    """Cut a text into words, so that a stream shows up code that keeps only one of its pieces."""
    return re.findall(r"\s*\S+|\s+", text) or [""]

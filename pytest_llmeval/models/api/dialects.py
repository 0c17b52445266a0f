"""The two API formats: how a request's messages are written, and how a reply is read."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

from pytest_llmeval.core.reply import TOOL_USE
from pytest_llmeval.core.request import Image, Message, Request, ToolCall
from pytest_llmeval.models.api import dialects as messages
from pytest_llmeval.models.api.prices import Tokens
from pytest_llmeval.system.serial import to_json, well_formed

Json = dict[str, Any]

_Count = Annotated[int, Meta(ge=0, le=10**10)]
_STOP_REASONS = {
    **dict.fromkeys(("", "end_turn", "stop_sequence", "eos", "eos_token"), "stop"),
    **dict.fromkeys(("max_tokens", "model_length", "model_context_window_exceeded"), "length"),
}
_LIMITS = frozenset({"minLength", "maxLength", "minimum", "maximum", "multipleOf", "maxItems"})
"""Keywords for which a provider refuses the whole schema."""


def anthropic_messages(request: Request) -> list[Json]:
    """Write the messages for Anthropic, whose system prompt is an argument of its own."""
    said = [message for message in request.messages if message.role != "system"]
    return _sendable([written for message in said for written in _as_anthropic(message)])


def openai_messages(request: Request) -> list[Json]:
    return _sendable([written for message in request.messages for written in _as_openai(message)])


def anthropic_tools(request: Request) -> list[Json]:
    return _tools(request, "input_schema")


def openai_tools(request: Request) -> list[Json]:
    return [{"type": "function", "function": tool} for tool in _tools(request, "parameters")]


def _tools(request: Request, schema_name: str) -> list[Json]:
    return _sendable(
        [
            {"name": t.name, "description": t.description, schema_name: json.loads(t.parameters)}
            for t in request.tools
        ]
    )


def _content(message: Message, written: Callable[[Image], Json]) -> str | list[Json]:
    if not message.images:
        return message.content
    return [*map(written, message.images), {"type": "text", "text": message.content}]


def _anthropic_image(image: Image) -> Json:
    source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
    return {"type": "image", "source": source}


def _openai_image(image: Image) -> Json:
    return {"type": "image_url", "image_url": {"url": image.url}}


def _as_anthropic(message: Message) -> Iterator[Json]:
    if not (uses := message.tool_uses):
        yield {"role": message.role, "content": _content(message, _anthropic_image)}
        return
    # A text block may not be blank, and the results of parallel calls must share one message.
    words = [{"type": "text", "text": message.content}] if message.content.strip() else []
    calls = [
        {"type": "tool_use", "id": use.id, "name": use.name, "input": json.loads(use.arguments)}
        for use in uses
    ]
    results = [
        {"type": "tool_result", "tool_use_id": u.id, "content": u.outcome, "is_error": u.failed}
        for u in uses
    ]
    yield {"role": "assistant", "content": [*words, *calls]}
    yield {"role": "user", "content": results}


def _as_openai(message: Message) -> Iterator[Json]:
    if not (uses := message.tool_uses):
        yield {"role": message.role, "content": _content(message, _openai_image)}
        return
    calls = [
        {"id": u.id, "type": "function", "function": {"name": u.name, "arguments": u.arguments}}
        for u in uses
    ]
    yield {"role": "assistant", "content": message.content or None, "tool_calls": calls}
    for use in uses:
        # The protocol has no flag for a failure.
        content = f"Error: {use.outcome}" if use.failed else use.outcome
        yield {"role": "tool", "tool_call_id": use.id, "content": content}


def _sendable(items: list[Json]) -> list[Json]:
    """Replace lone surrogates, which the SDKs cannot encode."""
    return list(json.loads(to_json(items)))


class ApiCompletion(Struct, frozen=True):
    text: str
    stop_reason: str
    model: str | None
    tokens: Tokens | None
    tool_calls: tuple[ToolCall, ...] = ()


class _Block(Struct):
    type: str
    text: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None


class _MessageUsage(Struct):
    input_tokens: _Count
    output_tokens: _Count
    cache_read_input_tokens: _Count | None = None
    cache_creation_input_tokens: _Count | None = None


class _Message(Struct):
    content: list[_Block]
    stop_reason: str | None
    model: str | None = None
    usage: _MessageUsage | None = None


class _Function(Struct):
    name: str
    arguments: Any = None


class _ChatCall(Struct):
    function: _Function
    id: str | None = None


class _Said(Struct):
    content: str | list[_Block] | None = None
    refusal: str | None = None
    tool_calls: list[_ChatCall] | None = None


class _Choice(Struct):
    message: _Said
    finish_reason: str | None = None
    error: Any = None


class _PromptDetails(Struct):
    cached_tokens: _Count | None = None
    cache_write_tokens: _Count | None = None


class _ChatUsage(Struct):
    prompt_tokens: _Count | None = None
    completion_tokens: _Count | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Chat(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    model: str | None = None
    usage: _ChatUsage | None = None


def anthropic_arguments(request: Request) -> dict[str, Any]:
    """The protocol has no seed, and the SDK has no arguments for sampling."""
    params = request.params
    system = "\n\n".join(well_formed(m.content) for m in request.messages if m.role == "system")
    schema = _schema(request)
    return _given(
        output_config=schema and {"format": {"type": "json_schema", "schema": schema}},
        messages=messages.anthropic_messages(request),
        tools=messages.anthropic_tools(request) or None,
        system=system or None,
        max_tokens=params.max_tokens,
        stop_sequences=_stops(request),
        extra_body=_given(temperature=params.temperature, top_p=params.top_p) or None,
    )


def openai_arguments(request: Request, length_name: str) -> dict[str, Any]:
    params, schema = request.params, _schema(request)
    described = {"name": "reply", "strict": True, "schema": schema}
    return _given(
        response_format=schema and {"type": "json_schema", "json_schema": described},
        messages=messages.openai_messages(request),
        tools=messages.openai_tools(request) or None,
        temperature=params.temperature,
        top_p=params.top_p,
        seed=None if params.seed is None else params.seed + request.sample,
        stop=_stops(request),
        **{length_name: params.max_tokens},
    )


def read_anthropic(body: object) -> ApiCompletion:
    """Raises `ValueError` for anything but a reply."""
    message = msgspec.convert(body, _Message)
    tokens = None
    if usage := message.usage:
        read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        tokens = Tokens(usage.input_tokens + read + written, usage.output_tokens, read, written)
    calls = [_call(b.id, b.name, b.input) for b in message.content if b.type == "tool_use"]
    said = ApiCompletion(_text(message.content), _stop(message.stop_reason), message.model, tokens)
    return _with_calls(said, calls)


def read_openai(body: object) -> ApiCompletion:
    """Raises `ValueError` for anything but a reply."""
    chat = msgspec.convert(body, _Chat)
    choice = chat.choices[0]
    content, stop = choice.message.content, _stop(choice.finish_reason)
    if choice.error or stop == "error":
        raise ValueError("it broke off with an error")
    if choice.message.refusal and not content:
        content, stop = choice.message.refusal, "refusal"
    made = choice.message.tool_calls or ()
    calls = [_call(call.id, call.function.name, call.function.arguments) for call in made]
    if content is None and stop == "stop" and not calls:
        raise ValueError("it has no content")
    text = _text(content) if isinstance(content, list) else content or ""
    return _with_calls(ApiCompletion(text, stop, chat.model, _chat_tokens(chat.usage)), calls)


def _chat_tokens(usage: _ChatUsage | None) -> Tokens | None:
    if usage is None or usage.prompt_tokens is None or usage.completion_tokens is None:
        return None
    details = usage.prompt_tokens_details or _PromptDetails()
    read = min(details.cached_tokens or 0, usage.prompt_tokens)
    written = min(details.cache_write_tokens or 0, usage.prompt_tokens - read)
    return Tokens(usage.prompt_tokens, usage.completion_tokens, read, written)


def _text(blocks: list[_Block]) -> str:
    texts = [block.text for block in blocks if block.type == "text"]
    if None in texts:
        raise ValueError("a text block has no text")
    return "".join(filter(None, texts))


def _stop(reason: str | None) -> str:
    return _STOP_REASONS.get(reason or "", reason or "")


def _call(call_id: str | None, name: str | None, arguments: object) -> ToolCall:
    """Read a tool call. Unreadable arguments are the model's mistake, and it is told so."""
    if not name:
        raise ValueError("a tool call has no name")
    found = {} if arguments in (None, "") else arguments
    with contextlib.suppress(ValueError, RecursionError):
        found = json.loads(found) if isinstance(found, str) else found
    if isinstance(found, dict):
        return ToolCall(name, found, id=call_id or "")
    problem = f"the arguments are not a JSON object: {arguments}"
    return ToolCall(name, error=problem, id=call_id or "")


def _with_calls(completion: ApiCompletion, calls: list[ToolCall]) -> ApiCompletion:
    """Add the tool calls to a reply.

    Some servers give a plain stop with calls. Those of a reply that was cut off are not run.
    """
    if not calls or completion.stop_reason not in ("stop", "tool_calls", TOOL_USE):
        return completion
    return structs.replace(completion, stop_reason=TOOL_USE, tool_calls=tuple(calls))


def _schema(request: Request) -> dict[str, Any] | None:
    return _without_limits(json.loads(request.json_schema or "{}")) or None


def _without_limits(schema: dict[str, Any]) -> dict[str, Any]:
    kept = {keyword: value for keyword, value in schema.items() if keyword not in _LIMITS}
    if "properties" in kept:
        kept["properties"] = {key: _without_limits(s) for key, s in kept["properties"].items()}
    if "items" in kept:
        kept["items"] = _without_limits(kept["items"])
    return kept


def _stops(request: Request) -> list[str] | None:
    return [well_formed(stop) for stop in request.params.stop or ()] or None


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}

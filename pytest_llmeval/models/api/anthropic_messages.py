"""Anthropic's Messages API."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from pytest_llmeval.core.request import Image, Message, Request
from pytest_llmeval.formats.prices import Tokens
from pytest_llmeval.models.api import dialects
from pytest_llmeval.models.api.dialects import ApiCompletion, Json, TokenCount, given
from pytest_llmeval.models.api.quirks import Quirk, Quirks

PATH = "/v1/messages"

_SMALLEST_BUDGET = 1024


def write(request: Request, kind: str, quirks: Quirks) -> Json:
    """The protocol has no seed."""
    params, schema = request.params, dialects.schema_of(request, quirks, takes_limits=False)
    said = [message for message in request.messages if message.role != "system"]
    thinking, effort = _thinking(request, quirks)
    held_to = schema and {"type": "json_schema", "schema": schema}
    return given(
        system="\n\n".join(m.content for m in request.messages if m.role == "system") or None,
        messages=[written for message in said for written in _messages(message)],
        tools=dialects.tools_of(request, "input_schema") or None,
        output_config=given(format=held_to, effort=effort) or None,
        thinking=thinking,
        max_tokens=params.max_tokens,
        stop_sequences=list(params.stop or ()) or None,
        temperature=params.temperature,
        top_p=params.top_p,
    )


def _thinking(request: Request, quirks: Quirks) -> tuple[Json | None, str | None]:
    """Give `thinking`, and the effort. Older models take a budget of tokens in place of that."""
    if (level := dialects.reasoning_of(request, quirks)) is None:
        return None, None
    if level == "off":
        return {"type": "disabled"}, None
    if Quirk.THINKS_BY_BUDGET not in quirks:
        return {"type": "adaptive"}, level
    most = min(dialects.THINKING_TOKENS[level], (request.params.max_tokens or 0) * 3 // 4)
    return {"type": "enabled", "budget_tokens": max(_SMALLEST_BUDGET, most)}, None


def _messages(message: Message) -> Iterator[Json]:
    uses = message.tool_uses
    calls = iter(
        {"type": "tool_use", "id": use.id, "name": use.name, "input": json.loads(use.arguments)}
        for use in uses
    )
    content: object = message.content
    if message.native:  # Thinking blocks are signed, and must keep their places among the calls.
        blocks = [b for b in json.loads(message.native) if uses or b["type"] != "tool_use"]
        content = [b | next(calls, {}) if b["type"] == "tool_use" else b for b in blocks]
    elif uses:
        content = [{"type": "text", "text": message.content}, *calls]
    elif message.images:
        content = [*map(_image, message.images), {"type": "text", "text": message.content}]
    if isinstance(content, list) and message.role == "assistant":  # No text block may be blank.
        content = [b for b in content if b["type"] != "text" or b["text"].strip()]
    yield {"role": message.role, "content": content}
    if uses:  # The results of parallel calls must share one message.
        results = [
            {"type": "tool_result", "tool_use_id": u.id, "content": u.outcome, "is_error": u.failed}
            for u in uses
        ]
        yield {"role": "user", "content": results}


def _image(image: Image) -> Json:
    source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
    return {"type": "image", "source": source}


class Block(Struct):
    type: str
    text: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None


class _Usage(Struct):
    input_tokens: TokenCount
    output_tokens: TokenCount
    cache_read_input_tokens: TokenCount | None = None
    cache_creation_input_tokens: TokenCount | None = None


class _Message(Struct):
    content: list[Json]
    stop_reason: str | None
    model: str | None = None
    usage: _Usage | None = None


def read(body: object) -> ApiCompletion:
    message = msgspec.convert(body, _Message)
    blocks, stop = msgspec.convert(message.content, list[Block]), message.stop_reason
    tokens = None
    if usage := message.usage:
        read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        tokens = Tokens(usage.input_tokens + read + written, usage.output_tokens, read, written)
    calls = [dialects.read_call(b.id, b.name, b.input) for b in blocks if b.type == "tool_use"]
    said = ApiCompletion(
        text_of(blocks), dialects.read_stop(stop), message.model, tokens, message.content
    )
    return said.with_calls(calls)


def text_of(blocks: list[Block]) -> str:
    texts = [block.text for block in blocks if block.type == "text"]
    if None in texts:
        raise ValueError("a text block has no text")
    return "".join(filter(None, texts))

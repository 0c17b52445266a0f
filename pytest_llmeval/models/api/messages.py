"""A conversation and its tools, as each protocol writes them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

from pytest_llmeval.core.request import Image, Message, Request
from pytest_llmeval.system.serial import to_json

Json = dict[str, Any]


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

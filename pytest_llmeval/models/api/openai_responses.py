"""OpenAI's Responses API, for the models that take tools, or anything at all, only there."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from pytest_llmeval.core.request import Message, Request
from pytest_llmeval.core.stops import REFUSAL
from pytest_llmeval.models.api import dialects
from pytest_llmeval.models.api.dialects import ApiCompletion, BrokeOff, Json, TokenCount, given
from pytest_llmeval.models.api.openai_chat import InputDetails, tokens_of
from pytest_llmeval.models.api.quirks import Quirks

PATH = "/responses"


def write(request: Request, kind: str, quirks: Quirks) -> Json:
    """The protocol has no seed. Nor has it `stop`, which is sent so that the server says so."""
    params, schema = request.params, dialects.schema_of(request, quirks)
    held_to = {"type": "json_schema", "name": "reply", "strict": True, "schema": schema}
    # Unlike in a chat, a tool is strict unless it says otherwise.
    tools = [
        {"type": "function", "strict": False, **t} for t in dialects.tools_of(request, "parameters")
    ]
    effort = dialects.effort_of(request, quirks)
    return given(
        input=[item for message in request.messages for item in _items(message)],
        tools=tools or None,
        text=schema and {"format": held_to},
        reasoning={"effort": effort} if effort else None,
        max_output_tokens=params.max_tokens,
        temperature=params.temperature,
        top_p=params.top_p,
        stop=list(params.stop or ()) or None,
        # Nothing is kept on the server, so a cached reply can be continued at any later time.
        store=False,
        include=["reasoning.encrypted_content"],
    )


def _items(message: Message) -> Iterator[Json]:
    uses = message.tool_uses
    calls = iter(
        {"type": "function_call", "call_id": use.id, "name": use.name, "arguments": use.arguments}
        for use in uses
    )
    if message.native:
        for item in json.loads(message.native):
            if item["type"] != "function_call":
                yield item
            elif uses:
                yield item | next(calls, {})
    elif message.images:
        images = [{"type": "input_image", "image_url": image.url} for image in message.images]
        words = {"type": "input_text", "text": message.content}
        yield {"role": message.role, "content": [*images, words]}
    elif message.content or not uses:
        yield {"role": message.role, "content": message.content}
    yield from calls
    for use in uses:
        outcome = dialects.outcome_text(use)
        yield {"type": "function_call_output", "call_id": use.id, "output": outcome}


class _Part(Struct):
    type: str
    text: str = ""
    refusal: str = ""


class _Item(Struct):
    type: str
    content: list[_Part] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None


class _Incomplete(Struct):
    reason: str | None = None


class _Usage(Struct):
    input_tokens: TokenCount
    output_tokens: TokenCount
    input_tokens_details: InputDetails | None = None


class _Response(Struct):
    output: list[Json]
    status: str = "completed"
    incomplete_details: _Incomplete | None = None
    model: str | None = None
    usage: _Usage | None = None


def read(body: object) -> ApiCompletion:
    response = msgspec.convert(body, _Response)
    reason = (response.incomplete_details or _Incomplete()).reason
    if response.status != "completed" and not (response.status == "incomplete" and reason):
        raise BrokeOff(response.status)
    items, stop = msgspec.convert(response.output, list[_Item]), dialects.read_stop(reason)
    parts = [part for item in items if item.type == "message" for part in item.content or ()]
    text = "".join(part.text for part in parts)
    if not text and (refusal := "".join(part.refusal for part in parts)):
        text, stop = refusal, REFUSAL
    made = [item for item in items if item.type == "function_call"]
    calls = [dialects.read_call(call.call_id, call.name, call.arguments) for call in made]
    tokens = None
    if usage := response.usage:
        tokens = tokens_of(usage.input_tokens, usage.output_tokens, usage.input_tokens_details)
    return ApiCompletion(text, stop, response.model, tokens, response.output).with_calls(calls)

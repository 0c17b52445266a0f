"""Anthropic's Messages API, with its server tools and MCP calls."""

import json
from collections.abc import Iterator, Sequence

from msgspec import structs

from pytest_llmeval.core.reply import TOOL_USE, Reply, Usage
from pytest_llmeval.core.request import Image, Message, Request, ToolUse
from pytest_llmeval.core.stops import CONTENT_FILTER, LENGTH, REFUSAL
from pytest_llmeval.formats import dialect
from pytest_llmeval.formats.dialect import Asked, BrokeOff, Completion, count
from pytest_llmeval.formats.messages import (
    Attachment,
    FormatError,
    Json,
    Part,
    Said,
    decoded,
    fields,
    first,
    given,
    items,
    objects,
    read_call,
    read_message,
    read_parts,
    read_result,
    string,
)
from pytest_llmeval.formats.prices import Tokens

PATH = "/v1/messages"

_THOUGHTS = ("thinking", "redacted_thinking")
_SAY_NOTHING = ("compaction", "fallback", "mcp_tool_listing", "tool_addition", "tool_removal")
_STOPS = {TOOL_USE: TOOL_USE, LENGTH: "max_tokens", REFUSAL: REFUSAL, CONTENT_FILTER: REFUSAL}


def read_part(part: Json) -> list[Part] | None:
    kind = string(part.get("type"))
    if kind == "text" and "text" in part:
        return [string(part["text"])]
    if kind in (*_THOUGHTS, *_SAY_NOTHING):
        return []
    if kind.endswith("tool_use"):
        return [read_call(part)]
    if kind.endswith("tool_result"):
        content = part.get("content")
        is_error = isinstance(content, dict) and str(content.get("type")).endswith("_error")
        return [read_result(part | {"is_error": True} if is_error else part)]
    if kind in ("image", "document", "search_result", "container_upload"):
        source = part["source"] if isinstance(part.get("source"), dict) else {}
        url = f"data:{source.get('media_type')};base64,{source.get('data')}"
        return [Attachment.at(kind, url)]
    return None


def read_request(body: Json) -> Asked:
    system = [Said("system", read_parts(body["system"], read_part))] if body.get("system") else []
    said = [read_message(message, read_part) for message in items(body.get("messages"))]
    tools, choice = objects(body.get("tools")), fields(body.get("tool_choice"))
    left_out = [f'the tool "{tool.get("type")}"' for tool in tools if "input_schema" not in tool]
    left_out += dialect.named_fields(body, "mcp_servers")
    output, thinking = fields(body.get("output_config")), fields(body.get("thinking")).get("type")
    effort = output.get("effort", "high" if thinking else None)
    chosen = "required" if choice.get("type") == "any" else first(choice, "name", "type")
    return dialect.asked(
        [*system, *said],
        (dialect.read_tool(tool) for tool in tools if "input_schema" in tool),
        string(chosen),
        left_out,
        max_tokens=body.get("max_tokens"),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        stop=body.get("stop_sequences") or None,
        reasoning="off" if thinking in ("disabled", "between_tools") else effort,
        json_schema=fields(output.get("format", body.get("output_format"))).get("schema"),
    )


def write_request(request: Request) -> Json:
    """The protocol has no seed."""
    params, schema = request.params, json.loads(request.json_schema or "null")
    said = [message for message in request.messages if message.role != "system"]
    thinking = "disabled" if params.reasoning == "off" else "adaptive"
    output = given(
        format={"type": "json_schema", "schema": schema} if schema else None,
        effort=None if params.reasoning == "off" else params.reasoning,
    )
    return given(
        system="\n\n".join(m.content for m in request.messages if m.role == "system") or None,
        messages=[written for message in said for written in _messages(message)],
        tools=dialect.write_tools(request, "input_schema") or None,
        output_config=output or None,
        thinking={"type": thinking} if params.reasoning else None,
        max_tokens=params.max_tokens,
        stop_sequences=list(params.stop or ()) or None,
        temperature=params.temperature,
        top_p=params.top_p,
    )


def _messages(message: Message) -> Iterator[Json]:
    uses = message.tool_uses
    calls = map(_call, uses)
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


def _call(use: ToolUse) -> Json:
    return {"type": "tool_use", "id": use.id, "name": use.name, "input": json.loads(use.arguments)}


def _image(image: Image) -> Json:
    source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
    return {"type": "image", "source": source}


def read_response(body: object) -> Completion:
    message = fields(body)
    blocks = message.get("content")
    if not isinstance(blocks, list):
        raise FormatError('it has no "content"')
    said = structs.replace(read_message(message, read_part, "assistant"), role="assistant")
    thought = any(block.get("type") in _THOUGHTS for block in objects(blocks))
    tokens = read_tokens(message.get("usage"))
    return dialect.completion(said, message.get("model"), tokens, blocks, thought=thought)


def read_tokens(usage: object) -> Tokens | None:
    """Anthropic's `input_tokens` leaves out what was read from its cache, or written to it."""
    counts = fields(usage)
    if "input_tokens" not in counts or "output_tokens" not in counts:
        return None
    read = count(counts.get("cache_read_input_tokens"))
    written = count(counts.get("cache_creation_input_tokens"))
    prompt = count(counts["input_tokens"]) + read + written
    return Tokens(prompt, count(counts["output_tokens"]), read, written)


def write_response(reply: Reply, reply_id: str) -> Json:
    calls = [_call(ToolUse.of(call)) for call in dialect.calls_with_ids(reply, reply_id)]
    words = [{"type": "text", "text": reply.answer}] if reply.answer else []
    return {
        "id": f"msg_{reply_id}",
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": [*words, *calls],
        "stop_reason": _STOPS.get(reply.stop_reason, "end_turn"),
        "stop_sequence": None,
        "usage": structs.asdict(reply.usage or Usage()),
    }


def join_stream(events: Sequence[Json]) -> Json:
    message: Json = {}
    blocks: dict[int, Json] = {}
    for event in events:
        kind, place = event.get("type"), count(event.get("index"))
        if kind == "message_start":
            message = fields(event.get("message"))
        elif kind == "content_block_start":
            blocks[place] = fields(event.get("content_block"))
        elif kind == "content_block_delta":
            _extend(blocks.setdefault(place, {}), fields(event.get("delta")))
        elif kind == "message_delta":
            usage = fields(message.get("usage")) | fields(event.get("usage"))
            message |= fields(event.get("delta")) | {"usage": usage}
    if not message.get("stop_reason"):
        raise BrokeOff("the stream ended early")
    for block in blocks.values():
        if arguments := block.pop("partial_json", ""):
            block["input"] = decoded(arguments)
    return message | {"content": [*items(message.get("content")), *blocks.values()]}


def _extend(block: Json, delta: Json) -> None:
    for name, piece in delta.items():
        if name == "citation":
            block["citations"] = [*items(block.get("citations")), piece]
        elif name != "type":
            block[name] = string(block.get(name)) + piece if isinstance(piece, str) else piece


def split_stream(body: Json) -> Iterator[Json]:
    usage = body.get("usage") or {}
    begun: Json = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
    yield {"type": "message_start", "message": body | begun}
    for index, block in enumerate(body["content"]):
        empty, deltas = _split_block(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {name: body.get(name) for name in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _split_block(block: Json) -> tuple[Json, list[Json]]:
    """The fields that are empty as a block starts, and the deltas that fill them."""
    if "input" in block:
        written = dialect.pieces(json.dumps(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in written]
    names = [name for name in ("text", "thinking", "signature") if name in block]
    deltas = [{"type": f"{n}_delta", n: p} for n in names for p in dialect.pieces(block[n])]
    return dict.fromkeys(names, ""), deltas

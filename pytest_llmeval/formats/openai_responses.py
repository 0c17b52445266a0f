"""OpenAI's Responses API, with its hosted tools and MCP calls."""

import json
from collections.abc import Iterator, Sequence

from msgspec import structs

from pytest_llmeval.core.reply import Reply, Usage
from pytest_llmeval.core.request import Message, Request, ToolCall, ToolUse
from pytest_llmeval.core.stops import CONTENT_FILTER, LENGTH, REFUSAL
from pytest_llmeval.formats import dialect, openai_chat
from pytest_llmeval.formats.dialect import Asked, BrokeOff, Completion
from pytest_llmeval.formats.messages import (
    Attachment,
    FormatError,
    Json,
    Part,
    Said,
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

PATH = "/responses"

_SAY_NOTHING = (
    *("reasoning", "reasoning_deadline", "current_time_reminder", "configuration_update"),
    *("compaction", "compaction_trigger", "item_reference"),
    *("mcp_list_tools", "mcp_approval_response", "additional_tools"),
)
_OUTCOMES = ("output", "outputs", "results", "result")
_NO_ARGUMENTS = ("type", "id", "call_id", "status", "error", "caller", "index", *_OUTCOMES)
_INCOMPLETE = {LENGTH: "max_output_tokens", CONTENT_FILTER: CONTENT_FILTER}


def read_part(part: Json) -> list[Part] | None:
    """Read a part of a message, or an item that is no message."""
    kind = string(part.get("type"))
    if kind in ("input_text", "output_text"):
        return [string(part.get("text"))]
    if kind in ("input_image", "input_file", "input_video"):
        return [Attachment.at(kind, part.get("image_url"))]
    if kind in _SAY_NOTHING:
        return []
    if kind.endswith("_call_output") or kind in ("program_output", "tool_search_output"):
        return [read_result(part)]
    if kind.endswith("_call") or kind in ("program", "mcp_approval_request"):
        return [_read_call(kind, part)]
    return openai_chat.read_part(part)


def _read_call(kind: str, item: Json) -> ToolCall:
    """A built-in tool is named by its kind: `web_search_call` calls `web_search`."""
    if "name" not in item and kind not in ("function_call", "tool_call"):
        rest = {name: value for name, value in item.items() if name not in _NO_ARGUMENTS}
        own = [rest[k] for k in ("arguments", "action", "operation") if type(rest.get(k)) is dict]
        item = item | {"name": kind.removesuffix("_call"), "arguments": own[0] if own else rest}
    call = read_call(item)
    if "call_id" in item or kind in ("function_call", "tool_call", "mcp_approval_request"):
        return call
    # The provider has run it.
    result = "[image]" if kind == "image_generation_call" else first(item, *_OUTCOMES)
    error = call.error or ("failed" if item.get("status") == "failed" else None)
    return structs.replace(call, result="" if result is None else result, error=error)


def _read_items(listed: object) -> list[Said]:
    """Read `input` or `output`. What a model said and called in one go becomes one message."""
    said: list[Said] = []
    for item in items(listed):
        if isinstance(item, str):
            message = Said("user", [item])
        elif fields(item).get("type", "message") == "message" and "content" in item:
            message = read_message(item, read_part, "assistant")
        else:
            message = Said("assistant", read_parts(item or {}, read_part))
        is_next = said and said[-1].role == message.role == "assistant"
        if is_next and not said[-1].results:
            parts = said[-1].parts
            if parts and isinstance(parts[-1], str) and message.text:
                parts.append("\n\n")
            parts += message.parts
        else:
            said.append(message)
    return said


def read_request(body: Json) -> Asked:
    system = [Said("system", [string(body["instructions"])])] if body.get("instructions") else []
    tools = objects(body.get("tools"))
    functions = [tool for tool in tools if tool.get("type") == "function"]
    left_out = [f'the tool "{tool.get("type")}"' for tool in tools if tool not in functions]
    kept_there = ("previous_response_id", "conversation", "prompt", "background")
    left_out += dialect.named_fields(body, *kept_there)
    return dialect.asked(
        [*system, *_read_items(body.get("input"))],
        map(dialect.read_tool, functions),
        openai_chat.read_tool_choice(body.get("tool_choice")),
        left_out,
        max_tokens=body.get("max_output_tokens"),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        reasoning=fields(body.get("reasoning")).get("effort"),
        json_schema=openai_chat.read_schema(fields(fields(body.get("text")).get("format"))),
    )


def write_request(request: Request) -> Json:
    """The protocol has no seed. Nor has it `stop`, which is sent so that the server says so."""
    params, schema = request.params, json.loads(request.json_schema or "null")
    held_to = {"type": "json_schema", "name": "reply", "strict": True, "schema": schema}
    functions, effort = dialect.write_tools(request, "parameters"), dialect.effort_of(request)
    return given(
        input=[item for message in request.messages for item in _items(message)],
        # Unlike in a chat, a tool is strict unless it says otherwise.
        tools=[{"type": "function", "strict": False, **tool} for tool in functions] or None,
        text={"format": held_to} if schema else None,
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
    calls = map(_call, uses)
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
        outcome = dialect.outcome_text(use)
        yield {"type": "function_call_output", "call_id": use.id, "output": outcome}


def _call(use: ToolUse) -> Json:
    return {
        "type": "function_call",
        "call_id": use.id,
        "name": use.name,
        "arguments": use.arguments,
    }


def read_response(body: object) -> Completion:
    response = fields(body)
    if not isinstance(response.get("output"), list):
        raise FormatError('it has no "output"')
    status, output = string(response.get("status", "completed")), objects(response["output"])
    stop = string(fields(response.get("incomplete_details")).get("reason"))
    if status != "completed" and not (status == "incomplete" and stop):
        raise BrokeOff(status)
    parts = [part for said in _read_items(output) for part in said.parts]
    messages = [item for item in output if item.get("type") == "message"]
    kinds = [part.get("type") for item in messages for part in objects(item.get("content"))]
    if "refusal" in kinds and "output_text" not in kinds:
        stop = REFUSAL
    return dialect.completion(
        Said("assistant", parts, stop),
        response.get("model"),
        openai_chat.read_tokens(fields(response.get("usage")), "input_tokens", "output_tokens"),
        response["output"],
        thought=any(item.get("type") == "reasoning" for item in output),
    )


def write_response(reply: Reply, reply_id: str) -> Json:
    calls = [
        _call(ToolUse.of(call)) | {"id": f"fc_{call.id}", "status": "completed"}
        for call in dialect.calls_with_ids(reply, reply_id)
    ]
    words = {"type": "output_text", "text": reply.answer, "annotations": []}
    message = {"type": "message", "id": f"msg_{reply_id}", "role": "assistant"}
    said = [message | {"status": "completed", "content": [words]}]
    usage, reason = reply.usage or Usage(), _INCOMPLETE.get(reply.stop_reason)
    return {
        "id": f"resp_{reply_id}",
        "object": "response",
        "created_at": 1,
        "model": reply.model,
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "output": [*said, *calls] if reply.answer or not calls else calls,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
    }


def join_stream(events: Sequence[Json]) -> Json:
    endings = ("response.completed", "response.incomplete", "response.failed")
    last = next((event for event in events if event.get("type") in endings), None)
    if last is None:
        raise BrokeOff("the stream ended early")
    response = fields(last.get("response"))
    done = [e.get("item") for e in events if e.get("type") == "response.output_item.done"]
    return response | {"output": response.get("output") or done}


def split_stream(body: Json) -> Iterator[Json]:
    for number, (name, event) in enumerate(_events(body)):
        yield {"type": f"response.{name}", "sequence_number": number, **event}


def _events(body: Json) -> Iterator[tuple[str, Json]]:
    begun: Json = body | {"status": "in_progress", "output": [], "usage": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for number, item in enumerate(body["output"]):
        place = {"output_index": number}
        within = place | {"item_id": item.get("id")}
        if item["type"] == "message":
            yield "output_item.added", place | {"item": item | {"content": []}}
            for index, part in enumerate(item["content"]):
                yield from _part_events(part, within | {"content_index": index})
        elif item["type"] == "function_call":
            whole = {"name": item["name"], "arguments": item["arguments"]}
            yield "output_item.added", place | {"item": item | {"arguments": ""}}
            for piece in dialect.pieces(item["arguments"]):
                yield "function_call_arguments.delta", within | {"delta": piece}
            yield "function_call_arguments.done", within | whole
        else:
            yield "output_item.added", place | {"item": item}
        yield "output_item.done", place | {"item": item}
    yield body.get("status", "completed"), {"response": body}


def _part_events(part: Json, place: Json) -> Iterator[tuple[str, Json]]:
    name = "refusal" if part["type"] == "refusal" else "text"
    yield "content_part.added", place | {"part": part | {name: ""}}
    for piece in dialect.pieces(part[name]):
        yield f"{part['type']}.delta", place | {"delta": piece, "logprobs": []}
    yield f"{part['type']}.done", place | {name: part[name], "logprobs": []}
    yield "content_part.done", place | {"part": part}

"""OpenAI's Chat Completions API, which most other providers and servers speak too."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_llmeval.core.reply import TOOL_USE, Reply, Usage
from pytest_llmeval.core.request import Message, Request, ToolUse
from pytest_llmeval.core.stops import CONTENT_FILTER, LENGTH, REFUSAL, STOP, stop_name
from pytest_llmeval.formats import dialect
from pytest_llmeval.formats.dialect import Asked, BrokeOff, Completion, count
from pytest_llmeval.formats.messages import (
    Attachment,
    FormatError,
    Json,
    Part,
    Said,
    as_text,
    calls_in,
    fields,
    first,
    given,
    items,
    objects,
    read_message,
    string,
)
from pytest_llmeval.formats.prices import Tokens

PATH = "/chat/completions"

DONE: Json = {"object": "[DONE]"}
"""Stands for the mark that ends a stream. Some servers send no other sign of the end."""

_STOPS = {TOOL_USE: "tool_calls", LENGTH: LENGTH, CONTENT_FILTER: CONTENT_FILTER}
_SENT_WHOLE = ("role", "id", "type", "name", "format")
"""Fields that a stream may repeat in each piece. All other text comes bit by bit."""


def read_part(part: Json) -> list[Part] | None:
    match part.get("type"):
        case "text" | "refusal" as kind if kind in part:
            return [string(part[kind])]
        case "image_url":
            url = part.get("image_url")
            return [Attachment.at("image_url", url.get("url") if isinstance(url, dict) else url)]
        case "input_audio" | "audio_url" | "video_url" | "file" as kind:
            return [Attachment(kind)]
        case "thinking" | "redacted_thinking":  # Mistral's, and those of gateways to Claude.
            return []
    return None


def read_request(body: Json) -> Asked:
    said = [read_message(message, read_part) for message in items(body.get("messages"))]
    tools = objects(body.get("tools"))
    functions = objects([tool["function"] for tool in tools if "function" in tool])
    left_out = [f'the tool "{tool.get("type")}"' for tool in tools if "function" not in tool]
    left_out += dialect.named_fields(body, "functions", "web_search_options")
    left_out += ['"n"'] if body.get("n", 1) != 1 else []
    return dialect.asked(
        said,
        map(dialect.read_tool, functions),
        read_tool_choice(body.get("tool_choice")),
        left_out,
        max_tokens=first(body, "max_completion_tokens", "max_tokens"),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        seed=body.get("seed"),
        stop=items(body.get("stop")) or None,
        reasoning=body.get("reasoning_effort") or fields(body.get("reasoning")).get("effort"),
        json_schema=read_schema(fields(body.get("response_format"))),
    )


def read_tool_choice(choice: object) -> str:
    if isinstance(choice, str):
        return choice
    named = fields(choice)
    return string(first(named | fields(named.get("function")), "name", "mode"))


def read_schema(form: Json) -> object:
    if form.get("type") == "json_object":
        return dialect.ANY_OBJECT
    return (form | fields(form.get("json_schema"))).get("schema")


def write_request(request: Request) -> Json:
    params, schema = request.params, json.loads(request.json_schema or "null")
    described = {"name": "reply", "strict": True, "schema": schema}
    functions = dialect.write_tools(request, "parameters")
    return given(
        messages=[written for message in request.messages for written in _messages(message)],
        tools=[{"type": "function", "function": function} for function in functions] or None,
        response_format={"type": "json_schema", "json_schema": described} if schema else None,
        reasoning_effort=dialect.effort_of(request),
        temperature=params.temperature,
        top_p=params.top_p,
        seed=None if params.seed is None else params.seed + request.sample,
        stop=list(params.stop or ()) or None,
        max_tokens=params.max_tokens,
    )


def _messages(message: Message) -> Iterator[Json]:
    uses = message.tool_uses
    written: Json = {"role": message.role, "content": message.content or (None if uses else "")}
    if message.images:
        images = [{"type": "image_url", "image_url": {"url": i.url}} for i in message.images]
        written["content"] = [*images, {"type": "text", "text": message.content}]
    # Providers keep reasoning state in fields of their own, on the message or on its calls.
    came = json.loads(message.native or "{}")
    calls = iter(came.pop("tool_calls", None) or ())
    written |= {name: value for name, value in came.items() if value not in (None, [])}
    if uses:
        written["tool_calls"] = [next(calls, {}) | _call(use) for use in uses]
    yield written
    for use in uses:
        yield {"role": "tool", "tool_call_id": use.id, "content": dialect.outcome_text(use)}


def _call(use: ToolUse) -> Json:
    """Write a call as we read it: a server refuses its own missing id or broken arguments."""
    function = {"name": use.name, "arguments": use.arguments}
    return {"id": use.id, "type": "function", "function": function}


def read_response(body: object) -> Completion:
    chat = fields(body)
    choices = objects(chat.get("choices"))
    if not choices:
        raise FormatError('it has no "choices"')
    if choices[0].get("error"):
        raise BrokeOff("error")
    # Gemini leaves the message out when its filter blocks the prompt.
    said, *others = (read_message(c.get("message"), read_part, "assistant") for c in choices)
    message, stop = fields(choices[0].get("message")), string(choices[0].get("finish_reason"))
    if message.get("refusal") and not message.get("content"):
        stop = REFUSAL
    elif stop_name(stop) == STOP and "content" not in message and not any(said.parts):
        raise FormatError("it has no content")
    usage = fields(chat.get("usage"))
    tokens = read_tokens(usage, "prompt_tokens", "completion_tokens")
    thinking = fields(usage.get("completion_tokens_details")).get("reasoning_tokens")
    thought = bool(thinking or first(message, "reasoning_content", "reasoning"))
    if tokens and tokens.output > count(usage["completion_tokens"]):
        thought = True
    whole = Said("assistant", [*said.parts, *calls_in(others)], stop)
    native = choices[0].get("message")
    return dialect.completion(whole, chat.get("model"), tokens, native, thought=thought)


def read_tokens(usage: Json, read: str, written: str) -> Tokens | None:
    if read not in usage or written not in usage:
        return None
    prompt, details = count(usage[read]), fields(usage.get(f"{read}_details"))
    # Gemini bills for thinking, but counts it only in the total.
    output = max(count(usage[written]), count(usage.get("total_tokens")) - prompt)
    cached = min(count(details.get("cached_tokens")), prompt)
    stored = min(count(details.get("cache_write_tokens")), prompt - cached)
    return Tokens(prompt, output, cached, stored)


def write_response(reply: Reply, reply_id: str) -> Json:
    calls = [_call(ToolUse.of(call)) for call in dialect.calls_with_ids(reply, reply_id)]
    message: Json = {"role": "assistant", "content": reply.answer or (None if calls else "")}
    if calls:
        message["tool_calls"] = calls
    usage = reply.usage or Usage()
    return {
        "id": f"chatcmpl-{reply_id}",
        "object": "chat.completion",
        "created": 1,
        "model": reply.model,
        "choices": [
            {"index": 0, "message": message, "finish_reason": _STOPS.get(reply.stop_reason, STOP)}
        ],
        "usage": {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
    }


def join_stream(events: Sequence[Json]) -> Json:
    body: Json = {}
    choices: list[Json] = []
    for event in events:
        body |= {name: value for name, value in event.items() if value}
        for choice in objects(event.get("choices")):
            piece = {"index": 0, "message": choice.pop("delta", {})} | choice
            choices = _extended(choices, [piece])
    has_ended = DONE in events or all(choice.get("finish_reason") for choice in choices)
    if not choices or not has_ended:
        raise BrokeOff("the stream ended early")
    for choice in choices:
        message = {"role": "assistant", "content": ""} | fields(choice["message"])
        if calls := objects(message.get("tool_calls")):
            message["tool_calls"] = [given(**call | {"index": None}) for call in calls]
        choice |= {"message": message, "finish_reason": choice.get("finish_reason") or STOP}
    body.pop("obfuscation", None)  # Random padding.
    return body | {"object": "chat.completion", "choices": choices}


def _extended(so_far: Any, piece: Any, name: str = "") -> Any:
    """Add a piece of a stream: text is appended, and items with the same `index` are one."""
    if isinstance(so_far, dict) and isinstance(piece, dict):
        return so_far | {key: _extended(so_far.get(key), item, key) for key, item in piece.items()}
    if isinstance(piece, list) and isinstance(so_far, list | None):
        joined = list(so_far or ())
        for item in piece:
            places = [n for n, known in enumerate(joined) if _continues(known, item)]
            if places:
                joined[places[-1]] = _extended(joined[places[-1]], item)
            else:
                joined.append(item)
        return joined
    if isinstance(so_far, str) and isinstance(piece, str):
        is_whole = name in (*_SENT_WHOLE, "finish_reason")
        return (piece or so_far) if is_whole else so_far + piece
    if isinstance(so_far, str | list) and isinstance(piece, str | list):  # Text among parts.
        both = [*items(so_far), *items(piece)]
        return [{"type": "text", "text": part} if isinstance(part, str) else part for part in both]
    return so_far if piece is None else piece


def _continues(known: object, piece: object) -> bool:
    if not (isinstance(known, dict) and isinstance(piece, dict) and "index" in piece):
        return False
    # Gemini gives each of its parallel calls the index 0.
    is_another = piece.get("id") and known.get("id") and piece["id"] != known["id"]
    return known.get("index") == piece["index"] and not is_another


def split_stream(body: Json) -> Iterator[Json]:
    chunk = body | {"object": "chat.completion.chunk", "usage": None}
    for number, choice in enumerate(body["choices"]):
        for delta in _deltas(dict(choice["message"])):
            yield chunk | {"choices": [{"index": number, "delta": delta, "finish_reason": None}]}
        ending = {"index": number, "delta": {}, "finish_reason": choice["finish_reason"]}
        # A chunk of its own for the usage has no choice, and breaks code that did not ask for it.
        usage = body.get("usage") if number == len(body["choices"]) - 1 else None
        yield chunk | {"choices": [ending], "usage": usage}
    yield DONE


def _deltas(message: Json) -> Iterator[Json]:
    calls, text = message.pop("tool_calls", None), message.get("content")
    if isinstance(text, str):
        yield message | {"content": ""}
        yield from ({"content": piece} for piece in dialect.pieces(text))
    else:
        yield message
    for index, call in enumerate(calls or ()):
        function = call.get("function", {})
        yield {"tool_calls": [call | {"index": index, "function": function | {"arguments": ""}}]}
        for piece in dialect.pieces(as_text(function.get("arguments") or "")):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}

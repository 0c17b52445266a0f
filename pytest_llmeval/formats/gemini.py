"""Google's generateContent API. Its parts have no `type`, and are told by their keys."""

from collections.abc import Iterator, Sequence
from typing import Any

from pytest_llmeval.core.reply import Reply, Usage
from pytest_llmeval.core.request import ToolCall, ToolDefinition
from pytest_llmeval.core.stops import CONTENT_FILTER, LENGTH, REFUSAL
from pytest_llmeval.formats import dialect
from pytest_llmeval.formats.dialect import Asked, BrokeOff, Completion, count
from pytest_llmeval.formats.messages import (
    Attachment,
    FormatError,
    Json,
    Part,
    Said,
    calls_in,
    fields,
    items,
    objects,
    read_call,
    read_message,
    read_result,
    string,
)
from pytest_llmeval.formats.prices import Tokens

_STOPS = {LENGTH: "MAX_TOKENS", REFUSAL: "SAFETY", CONTENT_FILTER: "SAFETY"}
_CHOICES = {"ANY": "required", "NONE": "none"}
_BESIDE_TEXT = ("text", "thought", "thought_signature", "media_resolution")
_CODE = "code_execution"


def read_part(part: Json) -> list[Part] | None:
    if "type" in part:
        return None
    if "function_call" in part:
        return [string(part.get("text")), read_call(part["function_call"])]
    if "function_response" in part:
        result = fields(part["function_response"])
        # The key is Google's convention, which its SDK follows when a function raises.
        failed = isinstance(result.get("response"), dict) and bool(result["response"].get("error"))
        return [read_result(result | {"is_error": failed})]
    if "tool_call" in part:
        call = fields(part["tool_call"])
        name = call.get("tool_name") or string(call.get("tool_type")).lower()
        return [read_call(call | {"name": name, "result": ""})]
    if "tool_response" in part:
        return [read_result(fields(part["tool_response"]))]
    if "executable_code" in part:
        return [ToolCall(_CODE, {"code": string(fields(part["executable_code"]).get("code"))})]
    if "code_execution_result" in part:
        result = fields(part["code_execution_result"])
        failed = result.get("outcome", "OUTCOME_OK") != "OUTCOME_OK"
        return [read_result({"name": _CODE, "output": result.get("output"), "is_error": failed})]
    if "inline_data" in part:
        data = fields(part["inline_data"])
        url = f"data:{data.get('mime_type')};base64,{data.get('data')}"
        return [Attachment.at("inlineData", url)]
    if "file_data" in part:
        return [Attachment("fileData")]
    if any(name not in _BESIDE_TEXT and not name.endswith("_metadata") for name in part):
        return None
    return [] if part.get("thought") or "text" not in part else [string(part["text"])]


def read_request(body: Json) -> Asked:
    said = [read_message(content, read_part, "user") for content in items(body.get("contents"))]
    if instruction := body.get("system_instruction"):
        said.insert(0, Said("system", read_message(instruction, read_part, "system").parts))
    tools, config = objects(body.get("tools")), fields(body.get("generation_config"))
    functions = [f for tool in tools for f in objects(tool.pop("function_declarations", None))]
    left_out = [f'the tool "{name}"' for tool in tools for name in tool]
    left_out += dialect.named_fields(body, "cached_content")
    left_out += ['"candidateCount"'] if config.get("candidate_count", 1) != 1 else []
    calling = fields(fields(body.get("tool_config")).get("function_calling_config"))
    choice = _CHOICES.get(string(calling.get("mode")), "auto")
    allowed = items(calling.get("allowed_function_names"))
    thinking = fields(config.get("thinking_config"))
    schema = config.get("response_json_schema") or _json_schema(config.get("response_schema"))
    is_json = config.get("response_mime_type") == "application/json"
    return dialect.asked(
        said,
        map(_read_tool, functions),
        string(allowed[0]) if choice == "required" and len(allowed) == 1 else choice,
        left_out,
        max_tokens=config.get("max_output_tokens"),
        temperature=config.get("temperature"),
        top_p=config.get("top_p"),
        seed=config.get("seed"),
        stop=config.get("stop_sequences") or None,
        reasoning="off" if thinking.get("thinking_budget") == 0 else thinking.get("thinking_level"),
        json_schema=schema or (dialect.ANY_OBJECT if is_json else None),
    )


def _read_tool(function: Json) -> ToolDefinition:
    return dialect.read_tool(function | {"parameters": _json_schema(function.get("parameters"))})


def _json_schema(schema: Any) -> Any:
    """Turn Google's own kind of schema, with types in capitals and `nullable`, into JSON Schema."""
    if not isinstance(schema, dict):
        return schema
    plain: Json = {}
    for name, value in fields(schema).items():
        head, *rest = name.split("_")
        keyword = head + "".join(map(str.title, rest))
        if name == "type":
            kind = string(value).lower()
            plain[name] = [kind, "null"] if schema.get("nullable") else kind
        elif name == "properties" and isinstance(value, dict):
            plain[name] = {key: _json_schema(part) for key, part in value.items()}
        elif name == "any_of":
            plain[keyword] = [_json_schema(part) for part in items(value)]
        elif name not in ("nullable", "property_ordering"):
            plain[keyword] = _json_schema(value) if name == "items" else value
    return plain


def read_response(body: object) -> Completion:
    response = fields(body)
    candidates = objects(response.get("candidates"))
    if fields(response.get("prompt_feedback")).get("block_reason"):
        candidates = [{"finish_reason": CONTENT_FILTER}]
    if not candidates:
        raise FormatError('it has no "candidates"')
    said, *others = (read_message(c.get("content"), read_part, "model") for c in candidates)
    queries = fields(candidates[0].get("grounding_metadata")).get("web_search_queries")
    searches = [ToolCall("google_search", {"queries": queries}, "")] if queries else []
    stop = string(candidates[0].get("finish_reason"))
    usage, tokens = fields(response.get("usage_metadata")), None
    thinking = count(usage.get("thoughts_token_count"))
    if "prompt_token_count" in usage:
        prompt = sum(count(usage.get(f"{n}_token_count")) for n in ("prompt", "tool_use_prompt"))
        cached = min(prompt, count(usage.get("cached_content_token_count")))
        tokens = Tokens(prompt, count(usage.get("candidates_token_count")) + thinking, cached)
    whole = Said("assistant", [*searches, *said.parts, *calls_in(others)], stop)
    model, native = response.get("model_version"), candidates[0].get("content")
    return dialect.completion(whole, model, tokens, native, thought=bool(thinking))


def write_response(reply: Reply, reply_id: str) -> Json:
    calls = [
        {"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}}
        for call in dialect.calls_with_ids(reply, reply_id)
    ]
    words = [{"text": reply.answer}] if reply.answer or not calls else []
    content, usage = {"role": "model", "parts": [*words, *calls]}, reply.usage or Usage()
    return {
        "candidates": [
            {"index": 0, "content": content, "finishReason": _STOPS.get(reply.stop_reason, "STOP")}
        ],
        "usageMetadata": {
            "promptTokenCount": usage.input_tokens,
            "candidatesTokenCount": usage.output_tokens,
            "totalTokenCount": usage.input_tokens + usage.output_tokens,
        },
        "modelVersion": reply.model,
        "responseId": reply_id,
    }


def join_stream(events: Sequence[Json]) -> Json:
    body: Json = {}
    candidates: dict[int, Json] = {}
    parts: dict[int, list[Any]] = {}
    for event in events:
        body |= event
        for candidate in items(event.get("candidates")):
            place = count(fields(candidate).get("index"))
            candidates[place] = candidates.get(place, {}) | (candidate or {})
            pieces = items(fields(fields(candidate).get("content")).get("parts"))
            parts[place] = _extended(parts.get(place, []), pieces)
    has_ended = candidates and all(c.get("finishReason") for c in candidates.values())
    if not has_ended and not fields(body.get("promptFeedback")).get("block_reason"):
        raise BrokeOff("the stream ended early")
    whole = [c | {"content": {"role": "model", "parts": parts[n]}} for n, c in candidates.items()]
    return body | {"candidates": whole}


def _extended(parts: list[Any], pieces: list[Any]) -> list[Any]:
    for piece in pieces:
        if parts and fields(parts[-1]).keys() == fields(piece).keys() == {"text"}:
            piece = {"text": string(parts.pop()["text"]) + string(piece["text"])}
        parts.append(piece)
    return parts


def split_stream(body: Json) -> Iterator[Json]:
    match body.get("candidates"):
        case [{"content": {"parts": [{"text": str(text)} as part, *rest]}} as candidate]:
            *early, last = dialect.pieces(text)
            plain = {name: value for name, value in part.items() if name == "thought"}
            for piece in early:
                content = {"role": "model", "parts": [plain | {"text": piece}]}
                named = {k: body[k] for k in ("modelVersion", "responseId") if k in body}
                yield named | {"candidates": [{"index": 0, "content": content}]}
            content = {"role": "model", "parts": [part | {"text": last}, *rest]}
            yield body | {"candidates": [candidate | {"content": content}]}
        case _:
            yield body

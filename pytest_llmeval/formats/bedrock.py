"""Amazon Bedrock's Converse API. Its parts have no `type`, and are told by their keys."""

from msgspec import structs

from pytest_llmeval.formats import dialect
from pytest_llmeval.formats.dialect import Completion, count
from pytest_llmeval.formats.messages import (
    Attachment,
    Json,
    Part,
    fields,
    objects,
    read_call,
    read_message,
    read_parts,
    read_result,
    string,
)
from pytest_llmeval.formats.prices import Tokens

_ATTACHMENTS = ("image", "document", "video", "audio", "search_result")


def read_part(part: Json) -> list[Part] | None:
    if "type" in part:
        return None
    if "tool_use" in part:
        return [read_call(part["tool_use"])]
    if "tool_result" in part:
        result = fields(part["tool_result"])
        match result.get("content"):
            case [{"json": value}]:
                result["content"] = value
        return [read_result(result)]
    if "citations_content" in part:
        return read_parts(fields(part["citations_content"]).get("content"), read_part)
    if "guard_content" in part:
        return read_parts(fields(part["guard_content"]).get("text"), read_part)
    if "reasoning_content" in part or "cache_point" in part:
        return []
    if part.keys() == {"text"}:
        return [string(part["text"])]
    return [Attachment(kind) for kind in _ATTACHMENTS if kind in part] or None


def read_response(body: object) -> Completion:
    response = fields(body)
    message = fields(fields(response.get("output")).get("message"))
    said = read_message(message, read_part)
    usage, tokens = fields(response.get("usage")), None
    if "input_tokens" in usage:
        read, written = (count(usage.get(f"cache_{n}_input_tokens")) for n in ("read", "write"))
        prompt = count(usage["input_tokens"]) + read + written
        tokens = Tokens(prompt, count(usage.get("output_tokens")), read, written)
    thought = any("reasoning_content" in part for part in objects(message.get("content")))
    said = structs.replace(said, stop_reason=string(response.get("stop_reason")))
    return dialect.completion(said, "", tokens, message, thought=thought)

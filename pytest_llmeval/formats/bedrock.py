"""Amazon Bedrock's Converse API. Its parts have no `type`, and are told by their keys."""

from pytest_llmeval.formats.messages import (
    Attachment,
    Json,
    Part,
    fields,
    read_call,
    read_parts,
    read_result,
    string,
)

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


def as_message(value: Json) -> Json | None:
    """The message of a whole response, with its stop reason. `None` if it is no response."""
    match value:
        case {"output": {"message": {"role": _} as message}}:
            return fields(message) | {"stop_reason": value.get("stop_reason")}
    return None

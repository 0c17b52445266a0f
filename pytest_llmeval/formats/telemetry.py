"""Messages in the attributes of spans: OpenTelemetry's GenAI conventions, and OpenInference."""

from pytest_llmeval.formats.messages import (
    Attachment,
    FormatError,
    Json,
    Part,
    fields,
    first,
    items,
    read_call,
    read_result,
    string,
)


def read_part(part: Json) -> list[Part] | None:
    match part.get("type"):
        case "text" if "content" in part:
            return [string(part["content"])]
        case "server_tool_call":
            return [read_call(part | {"arguments": part.get("server_tool_call")})]
        case "tool_call_response" | "server_tool_call_response":
            value = first(part, "response", "result", "server_tool_call_response")
            return [read_result(part | {"response": value})]
        case "blob" | "uri" as kind:
            return [Attachment(kind)]
    return None


def as_message(value: Json) -> Json | None:
    """OpenInference's message, whose every level has a key of its own around it, without those."""
    message = _within(value, "message")
    if "role" not in message or message is value:
        return None
    calls = [_within(fields(call), "tool_call") for call in items(message.get("tool_calls"))]
    if "function_call_name" in message:
        arguments = message.get("function_call_arguments_json")
        calls.append({"name": message["function_call_name"], "arguments": arguments})
    parts = [_within(fields(part), "message_content") for part in items(message.get("contents"))]
    return value | message | {"content": parts or message.get("content", ""), "tool_calls": calls}


def _within(value: Json, key: str) -> Json:
    """What is under a key, be it nested or dotted: `{"message.role": ...}`."""
    if isinstance(value.get(key), dict):
        return fields(value[key])
    inner: Json = {}
    for name, item in value.items():
        match name.split(".", 2):
            case [outer, field] if outer == key:
                inner[field] = item
            case [outer, "function", field] if outer == key:
                inner["function"] = inner.get("function", {}) | {field: item}
            case [outer, _, _] if outer == key:
                raise FormatError(f'the key "{name}" cannot be read. Give the message nested.')
    return inner or value

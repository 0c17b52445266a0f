"""LangChain's messages, as `model_dump`, `dumpd` and `message_to_dict` write them."""

from pytest_llmeval.formats.messages import (
    ROLES,
    Attachment,
    Json,
    Part,
    fields,
    first,
    items,
    objects,
    read_call,
    read_result,
)

_CALLS = ("tool_call", "invalid_tool_call", "server_tool_call")
_CALL_PIECES = ("tool_call_chunk", "server_tool_call_chunk")


def read_part(part: Json) -> list[Part] | None:
    kind = part.get("type")
    if kind in (*_CALLS, *_CALL_PIECES) and "name" in part:
        return [read_call(part)]
    if kind == "server_tool_result":
        return [read_result(part)]
    if kind in ("audio", "video", "text-plain", "media"):
        return [Attachment(str(kind))]
    return None


def as_message(value: Json) -> Json | None:
    """The message with a `role`, and with all its calls in one list. `None` if it is not one."""
    kind = value.get("type")
    if "lc" in value and isinstance(value.get("kwargs"), dict):
        kind = items(value.get("id"))[-1:]  # The class, which older versions give alone.
        kind, value = kind[0] if kind else "", fields(value["kwargs"])
    elif isinstance(value.get("data"), dict):
        value = fields(value["data"])
    role = str(kind).lower().removesuffix("chunk").removesuffix("message")
    if "content" not in value or not (role in ROLES or (role == "chat" and "role" in value)):
        return None
    extra, metadata = fields(value.get("additional_kwargs")), fields(value.get("response_metadata"))
    calls = [*items(value.get("tool_calls")), *items(value.get("invalid_tool_calls"))]
    content = value["content"]
    if role != "tool":
        parts = [*objects(extra.get("tool_outputs")), *items(content)]
        content = [_standard(part) for part in parts]
    return value | {
        "role": value.get("role", role),
        "content": content,
        # The provider's own calls are repeated there, once LangChain has parsed them.
        "tool_calls": calls or first(extra, "tool_calls", "function_call"),
        "refusal": extra.get("refusal"),
        "stop_reason": first(metadata, "finish_reason", "stop_reason", "done_reason"),
    }


def _standard(part: object) -> object:
    is_wrapped = isinstance(part, dict) and part.get("type") == "non_standard"
    return fields(part).get("value") if is_wrapped else part

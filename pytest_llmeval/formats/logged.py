"""Messages and responses in any format, where nothing says which: logs, and agents' replies.

Formats mix there. LangChain's messages, for one, hold the parts of whichever provider answered.
"""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import structs

from pytest_llmeval.core.reply import TOOL_USE, Reply
from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.core.stops import STOP, stop_name
from pytest_llmeval.formats import (
    anthropic,
    bedrock,
    gemini,
    langchain,
    openai_chat,
    openai_responses,
    telemetry,
)
from pytest_llmeval.formats.dialect import BrokeOff, Completion
from pytest_llmeval.formats.messages import (
    CONTENT_KEYS,
    ROLES,
    FormatError,
    Json,
    Part,
    Result,
    Said,
    as_text,
    calls_in,
    decoded,
    fields,
    first,
    items,
    read_message,
)

_SAYS_SOMETHING = (*CONTENT_KEYS, "tool_calls", "function_call", "refusal", "audio")
_LISTS_OF_CALLS = ("tool_calls", "invalid_tool_calls", "tool_call_chunks", "message.tool_calls")
_ARGUMENTS = ("arguments", "args", "input")
_FORMATS = (anthropic, langchain, telemetry, openai_responses, gemini, bedrock)
"""They are asked in this order. The parts of OpenAI's chat are among those of its Responses."""


def read_part(part: Json) -> list[Part] | None:
    if part.get("type") == "text" and not part.keys() & {"text", "content"}:
        return []  # A log may leave out what is empty.
    for module in _FORMATS:
        parts: list[Part] | None = module.read_part(part)
        if parts is not None:
            return parts
    return None


def is_messages(value: object) -> bool:
    """Whether it is a response or has a model's message, and is not just an answer in JSON."""
    try:
        return any(isinstance(item, dict) and _is_message(fields(item)) for item in items(value))
    except FormatError:
        return True  # Reading it will say what is wrong.


def _is_message(value: Json) -> bool:
    if "tool_calls" in value or _response_reader(value):
        return True
    if _listed(value) is not None:
        return is_messages(_listed(value))
    message = _unwrapped(value)
    if role := ROLES.get(str(first(message, "role", "from")).lower()):
        return role == "assistant" and bool(message.keys() & _SAYS_SOMETHING)
    # A call without its message. An answer such as {"type": "phone_call"} is not one.
    if "type" in value:
        is_whole = "call_id" in value or ("name" in value and bool(value.keys() & _ARGUMENTS))
        return is_whole and any(isinstance(part, ToolCall) for part in read_part(value) or ())
    return any(isinstance(value.get(key), dict) for key in ("function_call", "tool_use"))


def read_messages(value: object, usual_role: str = "") -> list[Said]:
    """Read a message, a whole response, or a list of them. Raises `FormatError`."""
    try:
        return [said for item in items(decoded(value)) for said in _read(item, usual_role)]
    except RecursionError:
        raise FormatError("the messages are nested too deeply") from None


def _read(written: Any, usual_role: str) -> list[Said]:
    value = fields(written)
    if read_response := _response_reader(value):
        try:
            reply = read_response(value).reply
        except BrokeOff as error:
            return [Said("assistant", [], f"error: {error}")]
        return [Said("assistant", [*(reply.tool_calls or ()), reply.text], reply.stop_reason)]
    if _listed(value) is not None:
        return read_messages(_listed(value), usual_role)
    message = _unwrapped(value)
    is_blank = "role" in message and not message.keys() & _SAYS_SOMETHING
    if is_blank and not written.keys() & CONTENT_KEYS:  # It may be there, and null.
        raise FormatError('a message has no "content"')
    has_role = message.keys() & {"role", "from", "tool_calls"}
    if not has_role and message.get("type") != "message":  # It may be a part on its own.
        parts = read_part(message)
        if parts is not None:
            is_result = all(isinstance(part, Result) for part in parts)
            return [Said("tool" if is_result else "assistant", parts)] if parts else []
        if "type" in message:
            raise FormatError(f'a message is of the unknown kind "{message["type"]}"')
    if isinstance(message.get("parts"), list) and message["parts"]:
        message = message | {"content": message["parts"]}  # Some logs have the text in both.
    said = read_message(message, read_part, usual_role)
    unknown = [name for name in message if "tool" in name and name not in _LISTS_OF_CALLS]
    for name in unknown:
        if said.role == "assistant" and message[name] and isinstance(message[name], list | dict):
            raise FormatError(
                f'a message has the unknown field "{name}", which may hold tool calls'
            )
    return [said]


def _response_reader(value: Json) -> Callable[[object], Completion] | None:
    match value:
        case {"choices": [{"message": dict()}, *_]} | {"object": "chat.completion"}:
            return openai_chat.read_response
        case {"object": "response"} | {"output": [{"type": str(), "id": str()}, *_], "model": _}:
            return openai_responses.read_response
        case {"candidates": [{"content": {"parts": _}}, *_]} | {"prompt_feedback": dict()}:
            return gemini.read_response
        case {"candidates": list(), "usage_metadata": dict()}:
            return gemini.read_response
    return None


def _listed(value: Json) -> object:
    """The messages of LangGraph's state, or of LangChain's `LLMResult`."""
    match value:
        case {"messages": list(messages)} if "role" not in value:
            return messages
        case {"generations": [list(choices), *_]} | {"generations": list(choices)} if choices:
            generation = fields(choices[0]) if isinstance(choices[0], dict) else {}
            return fields(generation.get("kwargs", generation)).get("message")
    return None


def _unwrapped(value: Json) -> Json:
    if "role" in value and value.get("type") != "chat":
        return value
    found = (each.as_message(value) for each in (bedrock, langchain, telemetry))
    return next(filter(None, found), value)


def read_answer(value: object) -> Reply:
    """Read what an application answered with: its last message, or a whole conversation.

    A last message alone does not tell which tools were called on the way to it.
    """
    messages = read_messages(value, "assistant")
    reply = reply_of(turns_of(messages)[-1])
    if isinstance(value, dict) and value.get("structured_response") is not None:  # LangGraph's.
        reply = structs.replace(reply, text=as_text(value["structured_response"]))
    is_whole = isinstance(value, list) or _listed(fields(value)) is not None
    return reply if is_whole or reply.tool_calls else structs.replace(reply, tool_calls=None)


def turns_of(messages: Sequence[Said]) -> list[list[Said]]:
    """Split a conversation at what the user said. Each turn has what came in answer to it."""
    turns: list[list[Said]] = [[]]
    for said in messages:
        if said.is_from_the_user:
            if said.results:
                turns[-1].append(Said("tool", said.results))
            turns.append([])
        elif said.role != "system":
            turns[-1].append(said)
    return turns


def reply_of(turn: Sequence[Said]) -> Reply:
    """The last message's text, with the calls of all, and what the others said on the way."""
    last = turn[-1] if turn and turn[-1].role == "assistant" else Said("assistant", [])
    on_the_way = [said.text for said in turn if said.role == "assistant" and said is not last]
    stop = stop_name(last.stop_reason)
    return Reply(
        last.text,
        STOP if stop == TOOL_USE else stop,  # Nobody is left to run the calls.
        tool_calls=tuple(calls_in(turn)),
        earlier=tuple(Reply(text, tool_calls=()) for text in on_the_way if text),
    )


def logged_reply(messages: Sequence[Said]) -> Reply:
    """The answer to the user's last message, with each earlier turn for prohibitions to see."""
    *turns, last = turns_of(messages)
    reply, before = reply_of(last), []
    for turn in filter(None, turns):
        text = "\n\n".join(said.text for said in turn if said.text)
        before.append(Reply(text, tool_calls=tuple(calls_in(turn))))
    return structs.replace(reply, earlier=(*before, *reply.earlier))

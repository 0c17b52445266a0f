"""What all formats come to: messages made of text, attachments, tool calls and their results.

Each format has a `read_part`, which gives `None` for a kind that it does not know. Such a part is
an error, since it may have been a tool call.
"""

import base64
import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct, structs

from pytest_llmeval.core.request import Image, Message, ToolCall, ToolUse
from pytest_llmeval.errors import suggestion
from pytest_llmeval.system.serial import well_formed

Json = dict[str, Any]
Speaker = Literal["system", "user", "assistant", "tool"]

ROLES: dict[str, Speaker] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "gpt", "bot"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
CONTENT_KEYS = ("content", "parts", "text", "value", "answer")


class FormatError(ValueError):
    """A message or a body is not what its format says, or has a part of an unknown kind."""


class Result(Struct, frozen=True):
    """What a tool returned. It has the id or the name of the call that it answers."""

    id: str
    name: str
    value: Any
    failed: bool = False


class Attachment(Struct, frozen=True):
    kind: str
    image: Image | None = None

    @classmethod
    def at(cls, kind: str, url: object) -> "Attachment":
        """An attachment, with the image that `url` holds if it is a `data:` URL."""
        found = re.fullmatch(r"data:(image/[\w.+-]+);base64,([\w+/=-]+)", str(url))
        if not found:
            return cls(kind)
        return cls(kind, Image(found[1], base64.urlsafe_b64decode(f"{found[2]}==")))


Part = str | Attachment | ToolCall | Result
PartReader = Callable[[Json], list[Part] | None]


class Said(Struct, frozen=True):
    """One message."""

    role: Speaker
    parts: list[Part]
    stop_reason: str = ""
    """In the provider's words."""

    @property
    def text(self) -> str:
        """A model's text is joined as it stands, since citations split it in mid-sentence."""
        text, gap = "", ""
        for part in self.parts:
            if isinstance(part, ToolCall | Result):
                gap = "\n\n"
            elif part:
                words = part if isinstance(part, str) else f"[{part.kind}]"
                text = f"{text}{gap}{words}" if text else words
                gap = "" if self.role == "assistant" else "\n"
        return text

    @property
    def results(self) -> list[Part]:
        return [part for part in self.parts if isinstance(part, Result)]

    @property
    def is_from_the_user(self) -> bool:
        """Anthropic, Gemini and Bedrock also give the results of tools the user's role."""
        return self.role == "user" and (bool(self.text.strip()) or not self.results)


def fields(value: object) -> Json:
    """An object's fields without the null ones. `toolUse` and `tool_use` are one name."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise FormatError(f"{value!r:.60} stands where an object belongs")
    return {_snake_case(name): item for name, item in value.items() if item is not None}


@lru_cache(maxsize=1024)
def _snake_case(name: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name)).lower()


def items(value: object) -> list[Any]:
    """The items of a list. A lone value is a list of one."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def objects(value: object) -> list[Json]:
    return [fields(item) for item in items(value)]


def string(value: object) -> str:
    if not isinstance(value, str | None):
        raise FormatError(f"{value!r:.60} stands where text belongs")
    return value or ""


def first(found: Json, *names: str) -> Any:
    return next((found[name] for name in names if name in found), None)


def given(**values: Any) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def decoded(value: object) -> Any:
    """Read a JSON object or list that is kept as text. Anything else stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def read_message(value: object, read_part: PartReader, usual_role: str = "") -> Said:
    """Read a message with a role and content, which is how nearly every format has it."""
    message = fields(value)
    name = string(first(message, "role", "from")).lower() or usual_role
    if not name:
        raise FormatError('a message has no "role"')
    if name not in ROLES:
        raise FormatError(f'unknown role "{name}". {suggestion(name, set(ROLES.values()))}')
    content, role = first(message, *CONTENT_KEYS), ROLES[name]
    if role == "tool" and not _holds_results(content, read_part):
        # A message's own "id" is not that of its call.
        return Said(role, [read_result(message | {"id": None})])
    parts = read_parts(content, read_part)
    if refusal := string(message.get("refusal")):
        parts.append(refusal)
    parts.append(string(fields(message.get("audio")).get("transcript")))
    in_parts = {part.id for part in parts if isinstance(part, ToolCall) and part.id}
    listed = [*items(decoded(message.get("tool_calls"))), *items(message.get("function_call"))]
    parts += [call for call in map(read_call, listed) if call.id not in in_parts]
    return Said(role, parts, string(first(message, "finish_reason", "stop_reason")))


def _holds_results(content: object, read_part: PartReader) -> bool:
    """What a tool returned may be any JSON, so here an unknown part is no error."""
    with suppress(FormatError):
        return any(isinstance(part, Result) for part in read_parts(content, read_part))
    return False


def read_parts(content: object, read_part: PartReader) -> list[Part]:
    parts: list[Part] = []
    for item in items(content):
        found: list[Part] | None = [item] if isinstance(item, str) else read_part(fields(item))
        if found is None:
            kind = fields(item).get("type") or ", ".join(fields(item))
            raise FormatError(f'a message has a part of the unknown kind "{kind}"')
        parts += found
    return parts


def read_call(value: object) -> ToolCall:
    """Read a tool call, however it is spelt. Arguments that are no object make it a failed one."""
    call = {"name": value} if isinstance(value, str) else fields(value)
    call |= fields(first(call, "function", "custom"))
    name = string(call.get("name"))
    if not name:
        raise FormatError('a tool call has no "name"')
    written = first(call, "arguments", "args", "input", "parameters")
    arguments = {} if written in (None, "") else decoded(written)
    error = None if call.get("error") in (None, "") else as_text(call["error"])
    if not isinstance(arguments, dict):
        arguments = {"input": written}
        if not str(call.get("type")).startswith("custom"):  # Only that kind takes free text.
            error = f"the arguments are not a JSON object: {written}"
    call_id = str(first(call, "call_id", "tool_use_id", "id") or "")
    return ToolCall(name, arguments, call.get("result"), error, call_id).cleaned(well_formed)


def read_result(result: Json) -> Result:
    value = first(result, "content", "response", "result", "output", "parts")
    texts = [_text_of(part) for part in items(value)]
    if None not in texts:
        value = "\n".join(filter(None, texts))
    failed = result.get("is_error") is True or result.get("status") in ("error", "failed")
    call_id = first(result, "tool_call_id", "tool_use_id", "call_id", "id")
    return Result(str(call_id or ""), string(result.get("name")), value, failed)


def _text_of(part: object) -> str | None:
    """The text of a part of a result. An image is only named, since it would fill the trace."""
    if not isinstance(part, dict):
        return None
    if part.get("type") in ("image", "input_image", "image_url", "computer_screenshot"):
        return "[image]"
    if part.get("type") in ("text", "input_text", "output_text") or part.keys() == {"text"}:
        return str(first(part, "text", "content") or "")
    return None


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def calls_in(messages: Iterable[Said]) -> list[ToolCall]:
    """List the calls, each with its result. Results without an id answer the calls in order."""
    return [call for _, call in _paired(messages) if call.name]


def _paired(messages: Iterable[Said]) -> list[tuple[int, ToolCall]]:
    """Each call with its message's place. A result that answers none makes a call of its own."""
    calls: list[tuple[int, ToolCall]] = []
    waiting: list[int] = []
    for place, message in enumerate(messages):
        for part in message.parts:
            if isinstance(part, ToolCall):
                waiting.append(len(calls))
                calls.append((place, part))
            elif isinstance(part, Result):
                own = next((n for n in waiting if _answers(part, calls[n][1])), len(calls))
                if own == len(calls):
                    calls.append((place, ToolCall(part.name, id=part.id)))
                else:
                    waiting.remove(own)
                where, call = calls[own]
                calls[own] = (where, answered(call, part.value, failed=part.failed))
    return calls


def _answers(result: Result, call: ToolCall) -> bool:
    if result.id and call.id:
        return result.id == call.id
    return call.result is None and result.name in ("", call.name)


def answered(call: ToolCall, value: object, *, failed: bool) -> ToolCall:
    result, error = (None, as_text(value) or "failed") if failed else (value, None)
    return structs.replace(call, result=result, error=error).cleaned(well_formed)


def as_messages(said: Sequence[Said]) -> tuple[Message, ...]:
    """Give the messages of a request, in which each call has its outcome beside it."""
    uses: dict[int, list[ToolUse]] = {}
    for place, call in _paired(said):
        uses.setdefault(place, []).append(ToolUse.of(call))
    messages: list[Message] = []
    for place, message in enumerate(said):
        attached = [part for part in message.parts if isinstance(part, Attachment) and part.image]
        text = Said(message.role, [part for part in message.parts if part not in attached]).text
        own = tuple(uses.get(place, ()))
        if message.role == "assistant":
            if text or own:
                messages.append(Message("assistant", text, own))
            continue
        if own:  # The provider keeps the calls, and is sent only their results.
            messages.append(Message("assistant", "", own))
        if message.role == "system" or message.is_from_the_user:
            images = tuple(part.image for part in attached if part.image)
            role: Literal["system", "user"] = "system" if message.role == "system" else "user"
            messages.append(Message(role, text, images=images))
    return tuple(messages)

"""Finding the parts of a reply in JSON whose layout is the agent's own."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.core.settings.models import AgentFields, listed

_ENVELOPES = ("", "data.", "payload.")
_CALL_FIELDS = ("tool", "toolname", "functioncall")
_FAILURE_FLAGS = (
    ("is_error", True),
    ("success", False),
    ("ok", False),
    ("status", "error"),
    ("status", "failed"),
)


class Unreadable(Exception):
    """An agent's reply cannot be used. The message goes on from "the agent"."""


class Refused(Unreadable):
    """The agent refused a request, as it would refuse every other."""


def plain(name: str) -> str:
    """Normalise a name, so that `toolName`, `tool_name` and `TOOL-NAME` are one."""
    return re.sub(r"[-_ ]", "", name).casefold()


class Payload:
    """A JSON reply, an event's data, or one call in a list of them."""

    def __init__(self, value: object, fields: AgentFields) -> None:
        self.value = value
        self._fields = fields

    def string(self, part: str) -> str | None:
        return next((found for found in self._all(part) if isinstance(found, str)), None)

    def count(self, part: str) -> int | None:
        return next((n for n in self._all(part) if type(n) is int and 0 <= n < 10**10), None)

    def text(self) -> str | None:
        if isinstance(self.value, str):
            return self.value
        if (text := self.string("text")) is not None:
            return text
        return next((found for found in self._at("data") if isinstance(found, str)), None)

    def error(self) -> str | None:
        found = next(filter(None, self._all("error")), None)
        return None if found is None else as_text(found)

    def calls(self) -> list[ToolCall]:
        found: object = next(self._all("tool_calls"), [])
        if not isinstance(found, list):
            raise Unreadable("sent tool calls that are not a list")
        return [
            ToolCall(item) if item and isinstance(item, str) else Payload(item, self._fields).call()
            for item in found
        ]

    def has(self, *parts: str) -> bool:
        return any(True for part in parts for _ in self._all(part))

    def is_flagged(self) -> bool:
        """Whether a flag says that the call failed."""
        return any(value in self._at(flag) for flag, value in _FAILURE_FLAGS)

    def field_of_tools(self) -> str | None:
        """The outermost field under which tools are spoken of, at any depth."""
        unseen: list[tuple[str, object]] = [("", self.value)]
        for top, value in unseen:
            if isinstance(value, list):
                unseen += ((top, item) for item in value)
            for key, item in value.items() if isinstance(value, dict) else ():
                holds_more = isinstance(item, list | dict) and "tool" in plain(key)
                if item and (holds_more or plain(key) in _CALL_FIELDS):
                    return top or str(key)
                unseen.append((top or key, item))
        return None

    def call(self, *, failed: bool = False, named: bool = True) -> ToolCall:
        name = self.string("name") or ""
        if named and not name:
            raise self.lacking("name", "a tool call")
        call_id = next((str(n) for n in self._all("id") if isinstance(n, str | int)), "")
        result, error = next(self._all("result"), None), self.error()
        if error is None and (failed or self.is_flagged()):
            error = self.text() or ("it failed" if result is None else as_text(result))
        if not self.has("result", "name", "id", "event"):  # It is all result, with no wrapping.
            result = self.value
        return ToolCall(name, self._arguments(), None if error else result, error, call_id)

    def lacking(self, part: str, what: str) -> Unreadable:
        has = ", ".join(self.value) if isinstance(self.value, dict) else ""
        return Unreadable(
            f"sent {what} with no {part} (its fields: {has or 'none'})."
            f" Name the field in the setting agent.fields.{part}"
        )

    def _arguments(self) -> dict[str, Any]:
        given = next(self._all("arguments"), "")
        found = decoded(given) if isinstance(given, str) else given
        if isinstance(found, dict):
            return found
        return {} if given == "" else {"input": given}

    def _all(self, part: str) -> Iterator[Any]:
        for path in listed(getattr(self._fields, part)):
            yield from self._at(path)

    def _at(self, path: str) -> Iterator[Any]:
        for envelope in _ENVELOPES:
            found = self.value
            for step in f"{envelope}{path}".split("."):
                found = _child(found, step)
            if found is not None:
                yield found


def _child(value: object, step: str) -> object:
    if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
        return value[int(step)]
    if isinstance(value, dict):
        wanted = plain(step)
        return next((item for key, item in value.items() if plain(key) == wanted), None)
    return None


def decoded(data: str) -> object:
    """A JSON object or string. Anything else is text, so the token `1.10` stays as it is."""
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return data
    return value if isinstance(value, dict | str) else data


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

"""Tools, and calls to them."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from msgspec import Struct, structs

_DEEPEST = 50


class ToolCall(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A call that an agent made, and what came of it."""

    name: str
    arguments: dict[str, Any] = {}
    result: Any = None
    error: str | None = None
    id: str = ""

    def cleaned(self, clean: Callable[[str], str]) -> ToolCall:
        """With each text passed through `clean`, and no nesting too deep to be stored."""
        return ToolCall(*(_cleaned(part, clean, _DEEPEST) for part in structs.astuple(self)))


def _cleaned(value: Any, clean: Callable[[str], str], depth: int) -> Any:
    if isinstance(value, dict | list) and not depth:
        return "…"
    if isinstance(value, dict):
        return {clean(key): _cleaned(item, clean, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item, clean, depth - 1) for item in value]
    return clean(value) if isinstance(value, str) else value


class ToolOffer(Struct, frozen=True):
    name: str
    description: str
    parameters: str
    """A JSON Schema, as text."""


class ToolUse(Struct, frozen=True):
    """A finished call as a model is shown it. All is text, so that a request can be hashed."""

    id: str
    name: str
    arguments: str
    outcome: str
    failed: bool

    @classmethod
    def of(cls, call: ToolCall) -> ToolUse:
        outcome = call.result if call.error is None else call.error
        text = outcome if isinstance(outcome, str) else json.dumps(outcome, ensure_ascii=False)
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        return cls(call.id, call.name, arguments, text, call.error is not None)

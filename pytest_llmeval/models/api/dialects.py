"""What the three API formats share. Each has a module with `PATH`, `write` and `read`."""

import contextlib
import json
from collections.abc import Callable
from typing import Annotated, Any, Protocol

from msgspec import Meta, Struct, structs

from pytest_llmeval.core.reply import TOOL_USE
from pytest_llmeval.core.request import Request, ToolCall, ToolUse
from pytest_llmeval.core.stops import STOP, broke_off, stop_name
from pytest_llmeval.formats.prices import Tokens
from pytest_llmeval.models.api.quirks import Quirk, Quirks

Json = dict[str, Any]
TokenCount = Annotated[int, Meta(ge=0, le=10**10)]

THINKING_TOKENS = {"low": 2048, "medium": 8192, "high": 16384}
"""What each level of `reasoning` adds to the default `max_tokens`, which counts thinking too."""
_LIMITS = frozenset(
    {"minLength", "maxLength", "minimum", "maximum", "multipleOf", "maxItems"}
    | {"exclusiveMinimum", "exclusiveMaximum"}
)
"""Keywords for which a provider refuses the whole schema."""


class ApiCompletion(Struct, frozen=True):
    text: str
    stop_reason: str
    model: str | None
    tokens: Tokens | None
    native: object = None
    """The assistant's message as it came, with any reasoning state."""
    tool_calls: tuple[ToolCall, ...] = ()

    def with_calls(self, calls: list[ToolCall]) -> "ApiCompletion":
        """Add the tool calls.

        Some servers give a plain stop with calls. Those of a reply that was cut off are not run.
        """
        if not calls or self.stop_reason not in (STOP, "tool_calls", TOOL_USE):
            return self
        return structs.replace(self, stop_reason=TOOL_USE, tool_calls=tuple(calls))


class Dialect(Protocol):
    PATH: str

    def write(self, request: Request, kind: str, quirks: Quirks) -> Json:
        """The JSON to send, without the model's name. A message's `native` is this dialect's."""

    def read(self, body: object) -> ApiCompletion:
        """Raises `ValueError` for anything but a reply."""


class BrokeOff(ValueError):
    """The server gave up in the middle of a reply."""


def read_stop(reason: str | None) -> str:
    if broke_off(stop := stop_name(reason)):
        raise BrokeOff(stop)
    return stop


def read_call(call_id: str | None, name: str | None, arguments: object) -> ToolCall:
    """Read a tool call. Unreadable arguments are the model's mistake, and it is told so."""
    if not name:
        raise ValueError("a tool call has no name")
    found = {} if arguments in (None, "") else arguments
    with contextlib.suppress(ValueError, RecursionError):
        found = json.loads(found) if isinstance(found, str) else found
    if isinstance(found, dict):
        return ToolCall(name, found, id=call_id or "")
    problem = f"the arguments are not a JSON object: {arguments}"
    return ToolCall(name, error=problem, id=call_id or "")


def outcome_text(use: ToolUse) -> str:
    """A call's outcome for OpenAI's formats, which have no flag for a failure."""
    return f"Error: {use.outcome}" if use.failed else use.outcome


def tools_of(request: Request, schema_name: str) -> list[Json]:
    return [
        {"name": t.name, "description": t.description, schema_name: json.loads(t.parameters)}
        for t in request.tools
    ]


def reasoning_of(request: Request, quirks: Quirks) -> str | None:
    """The level to ask for. A model that never thinks, or always does, refuses `off`."""
    level = request.params.reasoning
    return None if level == "off" and Quirk.REFUSES_REASONING_OFF in quirks else level


def effort_of(request: Request, quirks: Quirks) -> str | None:
    """The same, in OpenAI's words."""
    return "none" if (level := reasoning_of(request, quirks)) == "off" else level


def schema_of(request: Request, quirks: Quirks, *, takes_limits: bool = True) -> Json | None:
    """The schema to send. A judge can do without its own, but that of a case is never left out."""
    schema: Json = json.loads(request.json_schema or "{}")
    if request.params.json_schema:
        return (
            _rewritten(schema if takes_limits else _rewritten(schema, _unlimited), _closed) or None
        )
    return None if Quirk.REFUSES_SCHEMAS in quirks else _rewritten(schema, _unlimited) or None


def _rewritten(schema: Any, change: Callable[[Json], Json]) -> Any:
    """Apply `change` to a schema and to each within it."""
    if not isinstance(schema, dict):
        return schema
    changed = change(schema)
    for keyword, value in changed.items():
        if keyword in ("properties", "$defs", "definitions") and isinstance(value, dict):
            changed[keyword] = {name: _rewritten(part, change) for name, part in value.items()}
        elif keyword in ("anyOf", "oneOf", "allOf") and isinstance(value, list):
            changed[keyword] = [_rewritten(part, change) for part in value]
        elif keyword == "items":
            changed[keyword] = _rewritten(value, change)
    return changed


def _unlimited(schema: Json) -> Json:
    return {keyword: value for keyword, value in schema.items() if keyword not in _LIMITS}


def _closed(schema: Json) -> Json:
    """Ask for every property and no other, which providers' strict modes insist on."""
    if not isinstance(named := schema.get("properties"), dict):
        return dict(schema)
    return schema | {"required": list(named), "additionalProperties": False}


def given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def merged(ours: Any, extra: Any) -> Any:
    """Lay `extra_body` over a request's JSON: tables merge, lists add, and other values win."""
    if isinstance(ours, dict) and isinstance(extra, dict):
        return ours | {name: merged(ours.get(name), value) for name, value in extra.items()}
    return [*ours, *extra] if isinstance(ours, list) and isinstance(extra, list) else extra

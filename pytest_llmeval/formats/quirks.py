"""Writes a request in the words of one server. Servers of one protocol differ in small ways.

Each difference is learnt from the server's own error. A list of model names would be out of date
within months, and would miss every gateway.
"""

import enum
import re
from collections.abc import Callable, Iterator
from typing import Any

from pytest_llmeval.core.request import Params
from pytest_llmeval.formats import openai_chat
from pytest_llmeval.formats.messages import Json, calls_in, read_message

THINKING_TOKENS = {"low": 2048, "medium": 8192, "high": 16384}
"""What each level of `reasoning` adds to the default `max_tokens`, which counts thinking too."""
_SMALLEST_BUDGET = 1024
_NOT_TAKEN = r"(?s)^(?=.*(deprecated|unsupported|not support|unknown name|unrecognized))"
_LIMITS = frozenset(
    {"minLength", "maxLength", "minimum", "maximum", "multipleOf", "maxItems"}
    | {"exclusiveMinimum", "exclusiveMaximum"}
)
"""Keywords for which some servers refuse a whole JSON Schema."""


class Quirk(enum.Enum):
    """Its value matches the error that reveals it. They are tried in this order."""

    TOOLS_NEED_RESPONSES = r"tools?\b.*(/responses|responses api|not supported.*chat.completions)"
    NEEDS_RESPONSES = r"(only supported in|use( the)?) /?(v1/responses|responses api)"
    NEWER_LENGTH_NAME = r"unsupported.*max_completion_tokens"
    REFUSES_TEMPERATURE = _NOT_TAKEN + ".*temperature"
    REFUSES_TOP_P = _NOT_TAKEN + ".*top_p"
    REFUSES_SEED = _NOT_TAKEN + r".*\bseed\b"
    OFF_IS_BETWEEN_TOOLS = "between_tools"
    THINKS_BY_BUDGET = r"adaptive|\beffort\b"
    REFUSES_REASONING_OFF = r"reasoning|thinking"
    REFUSES_SCHEMAS = (
        r"(response|output|text)[ _.]?(format|config)|structured.output|schema|grammar"
    )


Quirks = frozenset[Quirk]


def quirks_behind(status: int, body: str) -> Iterator[Quirk]:
    """Find the quirks that could explain an error."""
    for quirk in Quirk:
        could_be = status in (400, 422, 501) or (status == 404 and quirk is Quirk.NEEDS_RESPONSES)
        if could_be and re.search(quirk.value, body[:4000], re.IGNORECASE):
            yield quirk


def refused_params(params: Params, quirks: Quirks) -> tuple[str, ...]:
    """The parameters to leave out. A level of reasoning is never one of them, but `off` may be."""
    is_refused = {
        "temperature": Quirk.REFUSES_TEMPERATURE in quirks and params.temperature is not None,
        "top_p": Quirk.REFUSES_TOP_P in quirks and params.top_p is not None,
        "seed": Quirk.REFUSES_SEED in quirks and params.seed is not None,
        "reasoning": Quirk.REFUSES_REASONING_OFF in quirks and params.reasoning == "off",
    }
    return tuple(name for name in is_refused if is_refused[name])


def adapt(body: Json, kind: str, quirks: Quirks) -> None:
    """Rewrite a request's JSON, in place, for a kind of provider with these quirks."""
    if Quirk.NEWER_LENGTH_NAME in quirks and "max_tokens" in body:
        body["max_completion_tokens"] = body.pop("max_tokens")
    if kind == "openrouter" and "reasoning_effort" in body:
        body["reasoning"] = {"effort": body.pop("reasoning_effort")}
    if Quirk.OFF_IS_BETWEEN_TOOLS in quirks and body.get("thinking") == {"type": "disabled"}:
        body["thinking"] = {"type": "between_tools"}
    if Quirk.THINKS_BY_BUDGET in quirks and body.get("thinking") == {"type": "adaptive"}:
        effort = body["output_config"].pop("effort")
        most = min(THINKING_TOKENS[effort], body["max_tokens"] * 3 // 4)
        body["thinking"] = {"type": "enabled", "budget_tokens": max(_SMALLEST_BUDGET, most)}
        if not body["output_config"]:
            del body["output_config"]


def ollama_probe(chat: Json) -> Json:
    """A chat for Ollama's own API that asks for one token, or for an error if it does not fit."""
    messages = []
    for message in chat["messages"]:
        said = read_message(message, openai_chat.read_part)
        calls = [{"function": {"name": c.name, "arguments": c.arguments}} for c in calls_in([said])]
        text = message["content"] if said.role == "tool" else said.text
        messages.append({"role": said.role, "content": text, "tool_calls": calls})
    probe = {"model": chat["model"], "messages": messages, "tools": chat.get("tools")}
    return probe | {"stream": False, "truncate": False, "options": {"num_predict": 1}}


def rewritten_schema(schema: Any, change: Callable[[Json], Json]) -> Any:
    """Apply one of the changes below to a JSON Schema, and to each within it."""
    if not isinstance(schema, dict):
        return schema
    changed = change(dict(schema))
    for keyword, value in changed.items():
        if keyword in ("properties", "$defs", "definitions") and isinstance(value, dict):
            changed[keyword] = {name: rewritten_schema(s, change) for name, s in value.items()}
        elif keyword in ("anyOf", "oneOf", "allOf") and isinstance(value, list):
            changed[keyword] = [rewritten_schema(part, change) for part in value]
        elif keyword == "items":
            changed[keyword] = rewritten_schema(value, change)
    return changed


def unlimited(schema: Json) -> Json:
    return {keyword: value for keyword, value in schema.items() if keyword not in _LIMITS}


def closed(schema: Json) -> Json:
    """Ask for every property and no other, which OpenAI's strict mode insists on."""
    if not isinstance(schema.get("properties"), dict):
        return schema
    return schema | {"required": list(schema["properties"]), "additionalProperties": False}


def as_pydantic_writes(schema: Json) -> Json:
    """Anthropic's SDK needs an object's `type`, and knows `definitions` only by its newer name."""
    if "properties" in schema:
        schema.setdefault("type", "object")
    if "definitions" in schema:
        schema["$defs"] = schema.pop("definitions")
    if isinstance(schema.get("$ref"), str):
        schema["$ref"] = schema["$ref"].replace("#/definitions/", "#/$defs/")
    return schema

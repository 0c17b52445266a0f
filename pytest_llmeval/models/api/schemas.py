"""A JSON Schema in the form that a provider takes for structured output."""

from collections.abc import Callable
from typing import Any

from pytest_llmeval.formats.messages import Json

_LIMITS = frozenset(
    {"minLength", "maxLength", "minimum", "maximum", "multipleOf", "maxItems"}
    | {"exclusiveMinimum", "exclusiveMaximum"}
)
"""Keywords for which some servers refuse the whole schema."""


def for_openai(schema: Json, *, is_the_cases: bool) -> Json:
    """A judge's schema is strict already, and can do without its limits."""
    return dict(_rewritten(schema, _closed if is_the_cases else _unlimited))


def for_anthropic(schema: Json, transform_schema: Callable[[Json], Json]) -> Json:
    """The SDK's `transform_schema` moves what the API refuses into the descriptions."""
    return transform_schema(_rewritten(schema, _as_pydantic_writes))


def _rewritten(schema: Any, change: Callable[[Json], Json]) -> Any:
    """Apply `change` to a schema and to each within it."""
    if not isinstance(schema, dict):
        return schema
    changed = change(dict(schema))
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
    """Ask for every property and no other, which OpenAI's strict mode insists on."""
    if not isinstance(named := schema.get("properties"), dict):
        return schema
    return schema | {"required": list(named), "additionalProperties": False}


def _as_pydantic_writes(schema: Json) -> Json:
    """The SDK needs an object's `type`, and knows `definitions` only by its newer name."""
    if "properties" in schema:
        schema.setdefault("type", "object")
    if "definitions" in schema:
        schema["$defs"] = schema.pop("definitions")
    if isinstance(schema.get("$ref"), str):
        schema["$ref"] = schema["$ref"].replace("#/definitions/", "#/$defs/")
    return schema

"""JSON Schema for the annotations that `core/values.py` reads. It is draft 7, for editors."""

import inspect
from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from msgspec import Meta, Struct

from pytest_llmeval.core.values import is_struct, item_type, options_of, short_option, unpacked

Schema = dict[str, Any]

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_LENGTHS = {"min_length": "minItems", "max_length": "maxItems"}


def ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


ANYTHING: Schema = {}
NULL: Schema = {"type": "null"}
MAPPING: Schema = {"type": "object"}
TEXT, FLAG, TEMPLATE = map(ref, ("text", "flag", "template"))
DEFINITIONS = {
    # Text is kept as typed, so what an editor takes for a number is text too.
    "text": {"type": ["string", "number", "boolean"]},
    "flag": {"enum": [True, False, "yes", "no", "on", "off"]},
    "template": {"type": "string", "pattern": r"\{[{%]"},
}


def schema_of(shape: Any) -> Schema:
    """The schema of a type. A schema, or a function that gives one, may stand in its place."""
    if isinstance(shape, dict):
        return shape
    if inspect.isroutine(shape):
        return schema_of(shape())
    kind, limits, syntax = unpacked(shape)
    if syntax:
        return schema_of(syntax.shape)
    if kind in (int, float):
        number = {"type": "integer" if kind is int else "number", **_limits(limits, _BOUNDS)}
        return either(number, TEMPLATE)
    if get_origin(kind) is Literal:
        return one_of(get_args(kind))
    if get_origin(kind) in (Union, UnionType):
        return either(*get_args(kind))
    if item := item_type(kind):
        listing = array(item) | _limits(limits, _LENGTHS)
        return listing if (limits.min_length or 0) > 1 else either(item, listing)
    if get_origin(kind) is dict:
        return MAPPING | {"additionalProperties": schema_of(get_args(kind)[1])}
    if is_struct(kind):
        short = short_option(kind)
        return either(short.type, options_schema(kind)) if short else options_schema(kind)
    return {str: TEXT, bool: FLAG, type(None): NULL}.get(kind, ANYTHING)


def options_schema(kind: type[Struct]) -> Schema:
    options = options_of(kind)
    required = (name for name, option in options.items() if option.required)
    return mapping(*required, **{name: option.type for name, option in options.items()})


def either(*shapes: Any) -> Schema:
    return {"anyOf": list(map(schema_of, shapes))}


def array(shape: Any) -> Schema:
    return {"type": "array", "items": schema_of(shape)}


def some(shape: Any) -> Schema:
    """A list, or a lone item."""
    return either(shape, array(shape))


def one_of(names: Iterable[object]) -> Schema:
    return either({"enum": sorted(names, key=str)}, TEMPLATE)


def mapping(*required: str, **properties: Any) -> Schema:
    """A mapping with these keys and no other."""
    shapes = {name: schema_of(shape) for name, shape in properties.items()}
    closed = {"type": "object", "properties": shapes, "additionalProperties": False}
    return closed | ({"required": list(required)} if required else {})


def _limits(limits: Meta, names: Mapping[str, str]) -> Schema:
    given = {theirs: getattr(limits, ours) for ours, theirs in names.items()}
    return {name: limit for name, limit in given.items() if limit is not None}

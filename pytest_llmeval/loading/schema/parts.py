"""The pieces that the schema is made of. It is draft 7, which editors know best."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

Shape = dict[str, Any]

ANYTHING: Shape = {}
NULL: Shape = {"type": "null"}
MAPPING: Shape = {"type": "object"}


def ref(name: str) -> Shape:
    return {"$ref": f"#/definitions/{name}"}


def either(*shapes: Shape) -> Shape:
    return {"anyOf": list(shapes)}


def listed(shape: Shape) -> Shape:
    return {"type": "array", "items": shape}


def some(shape: Shape) -> Shape:
    """A list, or a lone item."""
    return either(shape, listed(shape))


def one_of(names: Iterable[str]) -> Shape:
    return either({"enum": sorted(names)}, TEMPLATE)


def number(low: float, high: float | None = None, kind: str = "number") -> Shape:
    ceiling = {} if high is None else {"maximum": high}
    return either({"type": kind, "minimum": low, **ceiling}, TEMPLATE)


def integer(low: int) -> Shape:
    return number(low, kind="integer")


def keys(*required: str, **properties: Shape) -> Shape:
    """A mapping with these keys and no other."""
    shape = {"type": "object", "properties": properties, "additionalProperties": False}
    return shape | ({"required": list(required)} if required else {})


def described(description: str, shape: Shape) -> Shape:
    # Draft 7 ignores what stands beside a "$ref".
    return {"description": description, **({"allOf": [shape]} if "$ref" in shape else shape)}


TEXT, TEXTS, FLAG, TEMPLATE, SHARE, WEIGHT = map(
    ref, ("text", "texts", "flag", "template", "share", "weight")
)
DEFINITIONS = {
    # Text is kept as typed, so what an editor takes for a number is text too.
    "text": {"type": ["string", "number", "boolean"]},
    "texts": some(TEXT),
    "flag": {"enum": [True, False, "yes", "no", "on", "off"]},
    "template": {"type": "string", "pattern": r"\{[{%]"},
    "share": number(0, 1),
    "weight": number(0),
}

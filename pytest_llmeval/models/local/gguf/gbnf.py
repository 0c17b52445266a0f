"""Turns a JSON Schema into a grammar in GBNF, llama.cpp's notation.

Whatever the grammar allows fits the schema, so a keyword that it cannot keep to is an error. It is
narrower than the schema: an object gets all its properties, in order, and no other.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

from pytest_llmeval.errors import ModelError

Schema = dict[str, Any]

_NOTES = frozenset(
    {"title", "description", "default", "examples", "deprecated", "format", "discriminator"}
    | {"$schema", "$id", "$comment", "$defs", "definitions", "readOnly", "writeOnly"}
)
"""Keywords that rule out no value."""
_BOUNDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"})
_KEYWORDS = _BOUNDS | {"type", "enum", "const", "properties", "required", "additionalProperties"}
_KEYWORDS |= {"items", "minItems", "maxItems", "minLength", "maxLength"}
_TYPES = ("object", "array", "string", "number", "boolean", "null")

_LARGEST = 10**16 - 1
_COMMON_RULES = (
    r'char ::= [^"\\\x00-\x1F] | "\\" ["\\nt]',
    'integer ::= "-"? ("0" | [1-9] [0-9]{0,15})',
    'comma ::= "," " "?',
)


def gbnf(schema: str) -> str:
    try:
        rules = _Rules(json.loads(schema))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ModelError(f"A GGUF model cannot be held to this JSON Schema: {error}") from None
    lines = [f"{name} ::= {body}" for name, body in rules.bodies.items()]
    return "\n".join([f"root ::= {rules.root}", *lines, *_COMMON_RULES, ""])


class _Rules:
    def __init__(self, whole: Schema) -> None:
        self.bodies: dict[str, str] = {}
        self._whole = whole
        self._names: dict[str, str] = {}
        self.root = self._rule(whole)

    def _rule(self, schema: Schema | bool) -> str:
        """Name a schema's rule. The name comes first, since a schema may refer to itself."""
        if (key := json.dumps(schema)) not in self._names:
            name = self._names[key] = f"value{len(self._names)}"
            self.bodies[name] = self._body({} if schema is True else schema)
        return self._names[key]

    def _body(self, schema: Any) -> str:
        keywords = schema.keys() - _NOTES
        if keywords == {"$ref"}:
            return self._rule(self._referred(schema["$ref"]))
        if keywords in ({"anyOf"}, {"oneOf"}) or (
            keywords == {"allOf"} and not schema["allOf"][1:]
        ):
            return " | ".join(map(self._rule, schema[keywords.pop()]))
        if unknown := keywords - _KEYWORDS:
            raise ValueError(f'"{min(unknown)}" is not supported there. Remove it, and check it.')
        if "const" in schema or schema.get("enum"):
            values = [schema["const"]] if "const" in schema else schema["enum"]
            return " | ".join(map(_literal, values))
        kinds = schema.get("type", ["object"] if "properties" in schema else _TYPES)
        kinds = [kinds] if isinstance(kinds, str) else kinds
        return " | ".join(f"({self._of_type(kind, schema)})" for kind in kinds)

    def _referred(self, reference: str) -> Any:
        start, *steps = reference.split("/")
        if start != "#":
            raise ValueError(f'the "$ref" "{reference}" does not start with "#/"')
        found = self._whole
        for step in steps:
            found = found[step.replace("~1", "/").replace("~0", "~")]
        return found

    def _of_type(self, kind: str, schema: Schema) -> str:
        match kind:
            case "object":
                return f'"{{" {self._members(schema)} "}}"'
            case "array":
                item = self._rule(schema.get("items", True))
                least, most = _lengths(schema, "minItems", "maxItems")
                more = _times(max(0, least - 1), most and most - 1)
                items = "" if most == 0 else f"({item} (comma {item}){more}){'?' * (not least)}"
                return f'"[" {items} "]"'
            case "string":
                return rf'"\"" char{_times(*_lengths(schema, "minLength", "maxLength"))} "\""'
            case "integer" | "number" if _BOUNDS & schema.keys():
                return _bounded(schema, fractions=kind == "number")
            case "integer":
                return "integer"
            case "number":
                return 'integer ("." [0-9]{1,15})?'
            case "boolean":
                return '"true" | "false"'
            case "null":
                return '"null"'
        raise ValueError(f'there is no type "{kind}"')

    def _members(self, schema: Schema) -> str:
        others = schema.get("additionalProperties", True)
        named = schema.get("properties", {})
        named = named | {name: others for name in schema.get("required", ()) if name not in named}
        if named or others is False:
            members = (f'{_literal(k)} ":" " "? {self._rule(v)}' for k, v in named.items())
            return " comma ".join(members)
        member = f'{self._rule({"type": "string"})} ":" " "? {self._rule(others)}'
        return f"({member} (comma {member})*)?"


def _literal(value: object) -> str:
    """Quote text for GBNF, which does it as JSON does."""
    return json.dumps(json.dumps(value, ensure_ascii=False), ensure_ascii=False)


def _lengths(schema: Schema, shortest: str, longest: str) -> tuple[int, int | None]:
    least, most = int(schema.get(shortest, 0)), schema.get(longest)
    if least < 0 or (most is not None and int(most) < least):
        raise ValueError(f'no length is within "{shortest}" and "{longest}"')
    return least, None if most is None else int(most)


def _times(least: int, most: int | None) -> str:
    return f"{{{least},{'' if most is None else most}}}"


def _bounded(schema: Schema, *, fractions: bool) -> str:
    """Spell out the numbers within a schema's bounds."""
    if fractions and any(schema[bound] % 1 for bound in _BOUNDS & schema.keys()):
        raise ValueError("the bounds of a number must be whole numbers")
    low, high = math.ceil(schema.get("minimum", -_LARGEST)), schema.get("maximum", _LARGEST) // 1
    above = math.floor(schema.get("exclusiveMinimum", -_LARGEST - 1))
    below = math.ceil(schema.get("exclusiveMaximum", _LARGEST + 1))
    first, last = max(low, above + 1), int(min(high, below - 1))
    spans = [("", max(first, 0), last, ""), ('"-" ', max(-last, 1), -first, "")]
    if fractions:  # Each lies strictly between its whole part and the next.
        low, high, tail = max(low, above), int(min(high, below)), ' "." [0-9]{0,5} [1-9]'
        spans += [("", max(low, 0), high - 1, tail), ('"-" ', max(-high, 0), -low - 1, tail)]
        spans += [(sign, start, end, ' ".0"') for sign, start, end, _ in spans[:2]]
    ways = [sign + way + tail for sign, start, end, tail in spans for way in _digits(start, end)]
    if not ways:
        raise ValueError("no number is within its bounds")
    return " | ".join(ways)


def _digits(low: int, high: int) -> Iterator[str]:
    """Cover the whole numbers from `low` to `high` with prefixes, each followed by free digits."""
    while low <= high:
        free = 0
        while low and not low % (span := 10 ** (free + 1)) and low + span - 1 <= high:
            free += 1
        yield f'"{low // 10**free}"' + f" [0-9]{{{free}}}" * bool(free)
        low += 10**free

"""From a JSON Schema to a grammar for llama.cpp.

llama-cpp-python's converter lets a string hold raw line breaks, which JSON forbids, and does not
escape a backslash in a key. Here white space is one space at most, so a reply cannot loop on it.
"""

from __future__ import annotations

import json
from typing import Any

from pytest_llmeval.errors import ModelError

_KEYWORDS = frozenset(
    {"type", "enum", "properties", "required", "additionalProperties", "items"}
    | {"minLength", "maxLength", "title", "description", "$schema"}
)
_SCALARS = {
    "boolean": '"true" | "false"',
    "null": '"null"',
    "integer": "integer",
    "number": 'integer ("." [0-9]{1,15})?',
}
_COMMON_RULES = (
    r'char ::= [^"\\\x00-\x1F] | "\\" ["\\nt]',
    'integer ::= "-"? ("0" | [1-9] [0-9]{0,15})',
    'comma ::= "," " "?',
)


def gbnf(schema: str) -> str:
    """Turn a JSON Schema into a grammar. Objects get all their properties, in order."""
    names: dict[str, str] = {}
    try:
        root = _rule(json.loads(schema), names)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ModelError(f"A GGUF model cannot be held to this JSON Schema: {error}") from None
    rules = [f"{name} ::= {body}" for body, name in names.items()]
    return "\n".join([f"root ::= {root}", *rules, *_COMMON_RULES, ""])


def _rule(schema: dict[str, Any], names: dict[str, str]) -> str:
    body = _body(schema, names)
    return names.setdefault(body, f"value{len(names)}")


def _body(schema: dict[str, Any], names: dict[str, str]) -> str:
    if unknown := schema.keys() - _KEYWORDS:
        raise ValueError(f'"{min(unknown)}" is not supported')
    if schema.get("enum"):
        return " | ".join(map(_literal, schema["enum"]))
    match schema.get("type"):
        case "object":
            members = (
                f'{_literal(key)} ":" " "? {_rule(value, names)}'
                for key, value in schema.get("properties", {}).items()
            )
            return f'"{{" {" comma ".join(members)} "}}"'
        case "array" if "items" in schema:
            item = _rule(schema["items"], names)
            return f'"[" ({item} (comma {item})*)? "]"'
        case "string":
            least, most = int(schema.get("minLength", 0)), schema.get("maxLength")
            if least < 0 or (most is not None and int(most) < least):
                raise ValueError("no string has such a length")
            return rf'"\"" char{{{least},{"" if most is None else int(most)}}} "\""'
        case str(kind) if kind in _SCALARS:
            return _SCALARS[kind]
    raise ValueError('each value needs one "type" or an "enum", and an array its "items"')


def _literal(value: object) -> str:
    """Quote text for GBNF, which does it as JSON does."""
    return json.dumps(json.dumps(value, ensure_ascii=False), ensure_ascii=False)

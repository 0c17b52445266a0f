"""Holds a reply to a JSON Schema, by a grammar in GBNF, llama.cpp's notation.

Whatever the grammar allows fits the schema, so a keyword that it cannot keep to is an error. It is
narrower than the schema: an object gets all its properties, in order, and no other.
"""

import codecs
import ctypes
import json
import math
import weakref
from collections.abc import Iterator
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.local.gguf.native import Vocabulary, log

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

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
_UNKNOWN = -1
_OPENERS: weakref.WeakKeyDictionary[Vocabulary, NDArray[np.int8]] = weakref.WeakKeyDictionary()
"""Whether each token is valid UTF-8 after a whole character. Filled in as tokens come up."""


class Grammar:
    """Tells which tokens may come next in one reply."""

    def __init__(self, vocabulary: Vocabulary, schema: str) -> None:
        rules = gbnf(schema).encode(errors="replace")
        log.clear()
        self._pointer = llama_cpp.llama_sampler_init_grammar(vocabulary.pointer, rules, b"root")
        if not self._pointer:
            raise ModelError(f"llama.cpp cannot follow this JSON Schema ({log.cause}).")
        weakref.finalize(self, llama_cpp.llama_sampler_free, self._pointer)
        self._vocabulary = vocabulary
        self._openers = _OPENERS.setdefault(vocabulary, np.full(vocabulary.size, _UNKNOWN, np.int8))
        self._unfinished = b""

    def allowed(self, tokens: NDArray[np.int64]) -> NDArray[np.bool_]:
        candidates = np.zeros(len(tokens), _CANDIDATE)
        candidates["id"] = tokens
        data = candidates.ctypes.data_as(llama_cpp.llama_token_data_p)
        array = llama_cpp.llama_token_data_array(data, len(tokens), -1, False)
        llama_cpp.llama_sampler_apply(self._pointer, ctypes.pointer(array))
        allowed = np.asarray(np.isfinite(candidates["logit"]))
        allowed[allowed] = self._keep_text_valid(tokens[allowed])
        return allowed

    def _keep_text_valid(self, tokens: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Forbid the tokens that would break UTF-8.

        llama.cpp counts an overlong form or a surrogate as one character. Decoded, it is 3.
        """
        if self._unfinished:
            return np.array([self._after(token) is not None for token in tokens.tolist()], bool)
        for token in tokens[self._openers[tokens] == _UNKNOWN].tolist():
            self._openers[token] = self._after(token) is not None
        return self._openers[tokens].astype(bool)

    def _after(self, token: int) -> bytes | None:
        return unfinished_character(self._unfinished + self._vocabulary.piece(token))

    def accept(self, token: int) -> None:
        """Advance by a token that is allowed. llama.cpp ends the process at any other."""
        llama_cpp.llama_sampler_accept(self._pointer, token)
        self._unfinished = self._after(token) or b""


def unfinished_character(data: bytes) -> bytes | None:
    """The bytes of a last character that is not whole, or `None` if no UTF-8 starts as `data`."""
    try:
        rest = data[codecs.utf_8_decode(data, "strict", False)[1] :]
    except UnicodeDecodeError:
        return None
    # Python waits for a surrogate's third byte before it objects.
    return None if b"\xed\xa0" <= rest < b"\xee" else rest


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
        wraps_one = keywords == {"allOf"} and len(schema["allOf"]) <= 1
        if wraps_one or keywords in ({"anyOf"}, {"oneOf"}):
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
                optional = "" if least else "?"
                items = "" if most == 0 else f"({item} (comma {item}){more}){optional}"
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
        prefix = f'"{low // 10**free}"'
        yield f"{prefix} [0-9]{{{free}}}" if free else prefix
        low += 10**free

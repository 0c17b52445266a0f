"""Holds a reply to a JSON Schema, by a grammar of llama.cpp's."""

import codecs
import ctypes
import json
from typing import Any
from weakref import WeakKeyDictionary

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.gguf.native import Vocabulary, transcribed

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

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
_UNKNOWN = -1
_OPENERS: WeakKeyDictionary[Vocabulary, NDArray[np.int8]] = WeakKeyDictionary()
"""Whether each token is valid UTF-8 after a whole character. Filled in as tokens come up."""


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


class Grammar:
    def __init__(self, vocabulary: Vocabulary, schema: str) -> None:
        rules = gbnf(schema).encode(errors="replace")
        with transcribed() as transcript:
            self._pointer = llama_cpp.llama_sampler_init_grammar(vocabulary.pointer, rules, b"root")
        if not self._pointer:
            raise ModelError(f"llama.cpp cannot follow this JSON Schema ({transcript.cause}).")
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

    def close(self) -> None:
        llama_cpp.llama_sampler_free(self._pointer)


def unfinished_character(data: bytes) -> bytes | None:
    """The bytes of a last character that is not whole, or `None` if no UTF-8 starts as `data`."""
    try:
        rest = data[codecs.utf_8_decode(data, "strict", False)[1] :]
    except UnicodeDecodeError:
        return None
    # Python waits for a surrogate's third byte before it objects.
    return None if b"\xed\xa0" <= rest < b"\xee" else rest

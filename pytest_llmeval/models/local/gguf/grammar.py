"""Holds a reply to a JSON Schema, by a grammar of llama.cpp's."""

import codecs
import ctypes
from weakref import WeakKeyDictionary

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.local.gguf.gbnf import gbnf
from pytest_llmeval.models.local.gguf.native import Vocabulary, transcribed

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
_UNKNOWN = -1
_OPENERS: WeakKeyDictionary[Vocabulary, NDArray[np.int8]] = WeakKeyDictionary()
"""Whether each token is valid UTF-8 after a whole character. Filled in as tokens come up."""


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

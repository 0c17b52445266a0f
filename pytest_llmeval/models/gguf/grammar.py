"""llama.cpp's grammar sampler, which says what may come next in one reply."""

from __future__ import annotations

import ctypes

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.gguf.gbnf import gbnf
from pytest_llmeval.models.gguf.llama_log import transcribed
from pytest_llmeval.models.gguf.native import Vocabulary

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


class Grammar:
    def __init__(self, vocabulary: Vocabulary, schema: str) -> None:
        rules = gbnf(schema).encode(errors="replace")
        with transcribed() as transcript:
            self._pointer = llama_cpp.llama_sampler_init_grammar(vocabulary.pointer, rules, b"root")
        if not self._pointer:
            raise ModelError(f"llama.cpp cannot follow this JSON Schema ({transcript.cause}).")

    def allowed(self, tokens: NDArray[np.int64]) -> NDArray[np.bool_]:
        candidates = np.zeros(len(tokens), _CANDIDATE)
        candidates["id"] = tokens
        data = candidates.ctypes.data_as(llama_cpp.llama_token_data_p)
        array = llama_cpp.llama_token_data_array(data, len(tokens), -1, False)
        llama_cpp.llama_sampler_apply(self._pointer, ctypes.pointer(array))
        return np.asarray(np.isfinite(candidates["logit"]))

    def accept(self, token: int) -> None:
        """Only for a token that is allowed: llama.cpp ends the process at any other."""
        llama_cpp.llama_sampler_accept(self._pointer, token)

    def close(self) -> None:
        llama_cpp.llama_sampler_free(self._pointer)

"""Embeddings from sentence-transformers."""

import re
from array import array
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

from pytest_llmeval.core.backend import Backend, Call, SingleService, Weights, results_of
from pytest_llmeval.core.helpers import Vector
from pytest_llmeval.errors import FatalError, describe, import_optional, installed_version
from pytest_llmeval.system.cores import usable_cores
from pytest_llmeval.system.serial import digest, well_formed

_PACKAGE = ("sentence_transformers", "sentence-transformers", "Comparing texts by meaning")
_CHUNKING_VERSION = 1
_BREAKS = (re.compile(r"[.!?]\s|[。！？\n]"), re.compile(r"\s"))


class HostedEmbedder:
    def __init__(self, name: str, backend: Backend) -> None:
        self._name = name
        self._backend = backend

    def prepare(self) -> str:
        return self._identity[1]

    def embed(self, texts: Sequence[str]) -> list[Vector]:
        weights, version = self._identity
        service = EmbeddingService(weights)
        calls = [Call(service, text, digest(version, text)) for text in texts]
        return [array("f", data) for data in results_of(self._backend, calls)]

    @cached_property
    def _identity(self) -> tuple[Weights, str]:
        engine = installed_version(*_PACKAGE[1:])
        weights = self._backend.weights(f"checkpoint:{self._name}")
        return weights, digest("embedding", weights.sha256, engine, _CHUNKING_VERSION)


class EmbeddingService(SingleService, frozen=True):
    """One text at a time: padding to a batch's length would change the last digits."""

    result_type: ClassVar[type] = bytes

    weights: Weights

    def load(self) -> Callable[[str], bytes]:
        library = import_optional(*_PACKAGE)
        import torch

        torch.set_num_threads(usable_cores())
        try:
            model = library.SentenceTransformer(self.weights.path, local_files_only=True)
        except Exception as error:
            raise FatalError(f"cannot load {self.weights.name}: {describe(error)}") from None
        return lambda text: _embed(model, well_formed(text))


def _embed(model: Any, text: str) -> bytes:
    """The mean of the chunks' vectors, each weighted by its length."""
    import numpy as np

    def count(part: str) -> int:
        return len(model.tokenizer(part, verbose=False)["input_ids"])

    parts = chunks(text, count, model.max_seq_length or count(text))
    vectors = model.encode(parts, normalize_embeddings=True, show_progress_bar=False)
    mean = np.average(vectors, axis=0, weights=[count(part) or 1 for part in parts])
    return bytes((mean / (np.linalg.norm(mean) or 1)).astype(np.float32).tobytes())


def chunks(text: str, count: Callable[[str], int], limit: int) -> list[str]:
    """All of `text`, in parts of at most `limit` tokens, cut between sentences where possible."""
    if len(text) < 2 or count(text) <= limit:
        return [text]
    cut = middle = len(text) // 2
    for pattern in _BREAKS:
        near = [match.end() for match in pattern.finditer(text, middle // 2, middle * 3 // 2)]
        if near:
            cut = min(near, key=lambda end: abs(end - middle))
            break
    return chunks(text[:cut], count, limit) + chunks(text[cut:], count, limit)

"""Embeddings from sentence-transformers models."""

import re
import sys
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pytest_llmeval.core.backend import Backend, Call, EncoderService, Weights, results_of
from pytest_llmeval.core.helpers import Vector
from pytest_llmeval.core.language import Language
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.text import sentences
from pytest_llmeval.errors import FatalError, describe, import_optional, installed_version
from pytest_llmeval.models.local.vocabulary import require_language
from pytest_llmeval.system.hardware import usable_cores
from pytest_llmeval.system.serial import digest, well_formed

if TYPE_CHECKING:
    from pytest_llmeval.models.local.minilm import MiniLm

_PACKAGE = ("sentence_transformers", "sentence-transformers", "Comparing texts by meaning")
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_CHUNKING_VERSION = 2


class HostedEmbedder:
    def __init__(self, name: str, backend: Backend) -> None:
        self._name = name
        self._backend = backend

    def prepare(self) -> str:
        return self._identity[1]

    def require_language(self, language: Language) -> None:
        require_language(self._identity[0], language, "embedding_model", _MULTILINGUAL)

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


class EmbeddingService(EncoderService, frozen=True):
    result_type: ClassVar[type] = bytes

    weights: Weights

    def load(self) -> Callable[[Sequence[str]], list[bytes]]:
        torch = import_optional("torch", *_PACKAGE[1:])
        torch.set_num_threads(usable_cores())
        try:
            if self.weights.name == Settings().embedding_model:
                from pytest_llmeval.models.local.minilm import MiniLm

                return partial(_embed, MiniLm(Path(self.weights.path)))
            return partial(_embed, SentenceTransformer(self.weights.path))
        except Exception as error:
            raise FatalError(f"cannot load {self.weights.name}: {describe(error)}") from None


class SentenceTransformer:
    def __init__(self, folder: str) -> None:
        self._model = import_optional(*_PACKAGE).SentenceTransformer(folder, local_files_only=True)
        self.limit: int = self._model.max_seq_length or sys.maxsize

    def count(self, text: str) -> int:
        return len(self._model.tokenizer(text, verbose=False)["input_ids"])

    def encode(self, texts: list[str]) -> Any:
        """Encode one text at a time: padding to a batch's length would change the last digits."""
        return self._model.encode(
            texts, batch_size=1, normalize_embeddings=True, show_progress_bar=False
        )


def _embed(model: "MiniLm | SentenceTransformer", texts: Sequence[str]) -> list[bytes]:
    """Give for each text the mean of its chunks' vectors, each weighted by its length."""
    import numpy as np

    chunked = [chunks(well_formed(text), model.count, model.limit) for text in texts]
    vectors = iter(model.encode([part for parts in chunked for part in parts]))
    means = (
        np.average([next(vectors) for _ in parts], 0, [model.count(p) or 1 for p in parts])
        for parts in chunked
    )
    return [(mean / (np.linalg.norm(mean) or 1)).astype(np.float32).tobytes() for mean in means]


def chunks(text: str, count: Callable[[str], int], limit: int) -> list[str]:
    """All of `text`, in parts of at most `limit` tokens, cut between sentences where possible."""
    if len(text) < 2 or count(text) <= limit:
        return [text]
    middle = len(text) // 2
    low, high = middle // 2, middle * 3 // 2
    near = [end for end in _sentence_ends(text) if low < end <= high]
    near = near or [space.end() for space in re.compile(r"\s").finditer(text, low, high)]
    cut = min(near, key=lambda end: abs(end - middle), default=middle)
    return chunks(text[:cut], count, limit) + chunks(text[cut:], count, limit)


def _sentence_ends(text: str) -> Iterator[int]:
    end = 0
    for sentence in sentences(text):
        end = text.index(sentence, end) + len(sentence)
        yield end + text[end : end + 1].isspace()

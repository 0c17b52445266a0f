"""Embeddings from sentence-transformers models."""

import sys
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from pytest_llmeval.core.helpers import Vector
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.models.local.encoders import EncoderService, HostedEncoder, chunks
from pytest_llmeval.system.serial import well_formed


class EmbeddingService(EncoderService, frozen=True):
    result_type: ClassVar[type] = bytes
    package: ClassVar[str] = "sentence-transformers"
    purpose: ClassVar[str] = "Comparing texts by meaning"

    def _encoding(self) -> Callable[[Sequence[str]], list[bytes]]:
        if self.weights.name != Settings().embedding_model:
            return partial(_embed, SentenceTransformer(self.weights.path))
        from pytest_llmeval.models.local.minilm import MiniLm

        return partial(_embed, MiniLm(Path(self.weights.path)))


class HostedEmbedder(HostedEncoder):
    service = EmbeddingService
    kind = "embedding"
    setting = "embedding_model"
    multilingual = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

    def embed(self, texts: Sequence[str]) -> list[Vector]:
        return [array("f", data) for data in self._results(texts)]


class SentenceTransformer:
    def __init__(self, folder: str) -> None:
        import sentence_transformers

        self._model = sentence_transformers.SentenceTransformer(folder, local_files_only=True)
        self.limit: int = self._model.max_seq_length or sys.maxsize

    def count(self, text: str) -> int:
        return len(self._model.tokenizer(text, verbose=False)["input_ids"])

    def encode(self, texts: list[str]) -> Any:
        """Encode one text at a time: padding to a batch's length would change the last digits."""
        return self._model.encode(
            texts, batch_size=1, normalize_embeddings=True, show_progress_bar=False
        )


def _embed(model: Any, texts: Sequence[str]) -> list[bytes]:
    """Give for each text the mean of its chunks' vectors, each weighted by its length."""
    import numpy as np

    chunked = [chunks(well_formed(text), model.count, model.limit) for text in texts]
    vectors = iter(model.encode([part for parts in chunked for part in parts]))
    means = (
        np.average([next(vectors) for _ in parts], 0, [model.count(p) or 1 for p in parts])
        for parts in chunked
    )
    return [(mean / (np.linalg.norm(mean) or 1)).astype(np.float32).tobytes() for mean in means]

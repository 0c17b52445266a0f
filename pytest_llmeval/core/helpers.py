"""The models that help to evaluate another: the judge, the embedder and the NLI model."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

Vector = Sequence[float]


class Embedder(Protocol):
    def prepare(self) -> str:
        """Fetch the model if need be, and give a hash of it."""

    def embed(self, texts: Sequence[str]) -> list[Vector]:
        """A vector of length 1 for each text."""


class Inference(Struct, frozen=True):
    """Probabilities. What they leave is that of neither."""

    entailment: float
    contradiction: float


class Inferrer(Protocol):
    def prepare(self) -> str:
        """Fetch the model if need be, and give a hash of it."""

    def infer(self, pairs: Sequence[tuple[str, str]]) -> list[Inference]:
        """How the second text of each pair stands to the first."""


def cosine(one: Vector, other: Vector) -> float:
    """Cosine similarity of two vectors of length 1."""
    return float(sum(map(operator.mul, one, other)))

"""The embedder and the NLI model that checks call, and what they and the judge find."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

Vector = Sequence[float]


class Embedder(Protocol):
    """Turns texts into vectors.

    Example: `[vector] = answer.scorers.embedder.embed([answer.text])`
    """

    def prepare(self) -> str:
        """Fetch the model if need be, and give a hash of it."""

    def embed(self, texts: Sequence[str]) -> list[Vector]:
        """A vector of length 1 for each text."""


class Inference(Struct, frozen=True):
    """The probabilities that one text follows from another, and that it contradicts it.

    Example: `follows = inference.entailment > 0.5`
    """

    entailment: float
    contradiction: float


class NliModel(Protocol):
    """Tells whether one text follows from another, or contradicts it.

    Example: `[inference] = answer.scorers.nli.infer([("It is red.", answer.text)])`
    """

    def prepare(self) -> str:
        """Fetch the model if need be, and give a hash of it."""

    def infer(self, pairs: Sequence[tuple[str, str]]) -> list[Inference]:
        """How the second text of each pair stands to the first."""


def cosine(one: Vector, other: Vector) -> float:
    """Cosine similarity of two vectors of length 1."""
    return float(sum(map(operator.mul, one, other)))


class Finding(Struct, frozen=True):
    """What the judge found, and why.

    Example: `return Verdict(finding.score > 0.5, finding.reason)`
    """

    score: float | None
    """From 0 to 1, or `None` for a criterion that does not apply."""
    reason: str

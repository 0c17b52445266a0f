"""A linear model over a prompt's embedding and features, fitted by scripts/fit_classifier.py."""

from __future__ import annotations

import operator
import re
from functools import cache
from importlib import resources
from itertools import pairwise

import msgspec

from pytest_llmeval.core.helpers import Vector
from pytest_llmeval.models.router.signals import Signal

WEIGHT_UNIT = 0.001
"""Weights are stored as whole numbers of this."""

_TOKEN = re.compile(r"[^\W\d]+|[^\w\s]|0")
_STEM_LETTERS = 5
_COUNTED = {
    "names": re.compile(r"(?<=[a-z,] )[A-Z][a-z]"),
    "breaks": re.compile(r"[.?!:]\s"),
    "numbers": re.compile(r"\d+"),
    "lead-ins": re.compile(r"[?:]\s"),
}


class FittedModel(msgspec.Struct, frozen=True):
    embedding_model: str
    routes: list[str]
    embedding: list[list[int]]
    """For each route, a weight for each dimension."""
    features: dict[str, list[int]]
    """For each feature, a weight for each route."""

    def scores(self, vector: Vector, features: dict[str, float]) -> dict[str, float]:
        """Score each route: near 1 if it fits, and near 0 if not."""
        totals = [sum(map(operator.mul, row, vector)) for row in self.embedding]
        for name, value in features.items():
            for index, weight in enumerate(self.features.get(name, ())):
                totals[index] += weight * value
        return {name: total * WEIGHT_UNIT for name, total in zip(self.routes, totals, strict=True)}


@cache
def fitted_model() -> FittedModel:
    file = resources.files("pytest_llmeval.models.router") / "fitted.json"
    return msgspec.json.decode(file.read_bytes(), type=FittedModel)


def features_of(prompt: str, instruction: str, signals: list[Signal]) -> dict[str, float]:
    """Work out a prompt's features, beside its embedding.

    Each kind has a scale, which sets how far the fit leans on it beside the embedding.
    """
    tokens = _TOKEN.findall(re.sub(r"\d+", "0", instruction.lower()))
    stems = dict.fromkeys(f"word {token[:_STEM_LETTERS]}" for token in tokens)
    pairs = dict.fromkeys(f"pair {one} {other}" for one, other in pairwise(["^", *tokens, "$"]))
    shape = [
        *(f"{name} {min(len(each.findall(instruction)), 3)}" for name, each in _COUNTED.items()),
        "asks" if instruction.endswith("?") else "tells",
        "whole" if instruction == prompt.strip() else "has a payload",
    ]
    return {
        "bias": 1.0,
        **{stem: len(stems) ** -0.5 for stem in stems},
        **{pair: 0.7 * len(pairs) ** -0.5 for pair in pairs},
        **dict.fromkeys(shape, 0.2),
        **{f"signal {signal.route}: {signal.name}": 0.3 for signal in signals},
    }

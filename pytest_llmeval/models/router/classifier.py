"""Chooses a route by a linear model, which `scripts/fit_classifier.py` fits."""

import math
import operator
import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

import msgspec

from pytest_llmeval.core.helpers import Embedder, Vector, cosine
from pytest_llmeval.models.router.plain_tasks import may_take
from pytest_llmeval.models.router.routes import GENERAL, Choice, Route
from pytest_llmeval.models.router.signals import Signal, instruction_of, signals_in

WEIGHT_UNIT = 0.001
"""Weights are stored as whole numbers of this."""

_LEAST_FITTED_SCORE = 0.35
"""Below this, the fitted model is in doubt."""
_LEAST_SCORE_WITHOUT_A_SIGNAL = 0.5
"""Real prompts are unlike those of the fit, and many of them get a weak score by chance."""
_SURE_SCORE = 0.65
_USER_SIMILARITY = 0.40
_USER_HEAD_START = 0.05

_TOKEN = re.compile(r"[^\W\d]+|[^\w\s]|0")
_STEM_LETTERS = 5
_COUNTED = {
    "names": re.compile(r"(?<=[a-z,] )[A-Z][a-z]"),
    "breaks": re.compile(r"[.?!:]\s"),
    "numbers": re.compile(r"\d+"),
    "lead-ins": re.compile(r"[?:]\s"),
}


class Fit(msgspec.Struct, frozen=True):
    embedding_model: str | None
    """`None` for the fit to the features alone, which serves all other installs."""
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
def fit_for(embedding_model: str | None) -> Fit:
    stored = Path(__file__).with_name("fitted.json").read_bytes()
    fits = {fit.embedding_model: fit for fit in msgspec.json.decode(stored, type=list[Fit])}
    return fits.get(embedding_model, fits[None])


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


class Classifier:
    """Gives a prompt the route of a user's example that it is like, or else that of the fit."""

    def __init__(
        self, routes: Mapping[str, Route], embedder: Embedder | None, embedding_model: str = ""
    ) -> None:
        self._routes = routes
        self._embedder = embedder
        self._fit = fit_for(embedding_model if embedder else None)
        self._choices: dict[str, Choice] = {}

    def __call__(self, prompt: str) -> Choice:
        if prompt not in self._choices:
            self._choices[prompt] = self._choose(prompt)
        return self._choices[prompt]

    def _choose(self, prompt: str) -> Choice:
        instruction = instruction_of(prompt)
        if not instruction:
            return Choice(GENERAL, "empty prompt")
        vector = self._embedder.embed([instruction])[0] if self._embedder else ()
        # The fit knows only the built-in routes, so it may not outvote a user's example.
        if choice := self._by_users_examples(vector):
            return choice
        signals = signals_in(prompt, instruction)
        scores = self._fit.scores(vector, features_of(prompt, instruction, signals))
        route = max(scores.keys() & self._routes.keys(), key=lambda name: (scores[name], name))
        signs = [signal.name for signal in signals if signal.route == route]
        if scores[route] < self._least_score(is_signalled=bool(signs) or route == GENERAL):
            return Choice(GENERAL, "no route stands out")
        if not may_take(route, prompt, is_sure=scores[route] >= _SURE_SCORE):
            return Choice(GENERAL, f"does not plainly ask for {route}")
        return Choice(route, ", ".join([f"score {scores[route]:.2f}", *signs]))

    def _least_score(self, *, is_signalled: bool) -> float:
        if is_signalled:
            return _LEAST_FITTED_SCORE
        # Remote routes cost money, and words alone are too weak a reason to take one.
        return _LEAST_SCORE_WITHOUT_A_SIGNAL if self._fit.embedding_model else math.inf

    def _by_users_examples(self, vector: Vector) -> Choice | None:
        if not self._users_examples:
            return None
        similarity, route = _nearest(vector, self._users_examples)
        if similarity < _USER_SIMILARITY:
            return None
        rival, _ = _nearest(vector, self._built_in_examples)
        if similarity < rival - _USER_HEAD_START:
            return None
        return Choice(route, f"nearest example {similarity:.2f}")

    @cached_property
    def _users_examples(self) -> list[tuple[Vector, str]]:
        return self._embedded({name: route.examples for name, route in self._routes.items()})

    @cached_property
    def _built_in_examples(self) -> list[tuple[Vector, str]]:
        return self._embedded(built_in_examples())

    def _embedded(self, examples: Mapping[str, Sequence[str]]) -> list[tuple[Vector, str]]:
        names = [name for name, texts in examples.items() for _ in texts]
        instructions = [instruction_of(text) for texts in examples.values() for text in texts]
        if not (self._embedder and instructions):
            return []
        return list(zip(self._embedder.embed(instructions), names, strict=True))


def built_in_examples() -> Mapping[str, list[str]]:
    return tomllib.loads(Path(__file__).with_name("examples.toml").read_text(encoding="utf-8"))


def _nearest(vector: Vector, examples: Sequence[tuple[Vector, str]]) -> tuple[float, str]:
    """The similarity and the route of the nearest example."""
    return max((cosine(vector, example), route) for example, route in examples)

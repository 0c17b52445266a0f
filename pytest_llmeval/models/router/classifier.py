"""Chooses a route from a prompt's meaning and structure, by a fitted model or by examples."""

import operator
import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from importlib import resources
from itertools import pairwise

import msgspec

from pytest_llmeval.core.helpers import Embedder, Vector, cosine
from pytest_llmeval.models.router.plain_tasks import may_take
from pytest_llmeval.models.router.routes import GENERAL, Choice, Route
from pytest_llmeval.models.router.signals import Signal, instruction_of, signals_in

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

# Remote routes cost money, so general starts ahead.
_HEAD_START = 0.08
_HEAD_START_WITHOUT_EMBEDDER = 0.22
_LEAST_FITTED_SCORE = 0.35
"""Below this, the fitted model is in doubt."""
_LEAST_SCORE_WITHOUT_A_SIGNAL = 0.5
"""Real prompts are unlike those of the fit, and many of them get a weak score by chance."""
_SURE_SCORE = 0.65
_LEAST_SIMILARITY = 0.25
"""Below this, one example is no nearer than another."""
_USER_SIMILARITY = 0.40
_USER_HEAD_START = 0.05

_Examples = list[tuple[str, Vector]]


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


class Classifier:
    """Uses the fitted model if it is for `embedding_model`, and else the likeness to examples."""

    def __init__(
        self,
        routes: Mapping[str, Route],
        embedder: Embedder | None,
        embedding_model: str | None = None,
    ) -> None:
        self._routes = routes
        self._embedder = embedder
        self._embedding_model = embedding_model
        self._choices: dict[str, Choice] = {}

    def __call__(self, prompt: str) -> Choice:
        if prompt not in self._choices:
            self._choices[prompt] = self._choose(prompt)
        return self._choices[prompt]

    def _choose(self, prompt: str) -> Choice:
        instruction = instruction_of(prompt)
        if not instruction:
            return Choice(GENERAL, "empty prompt")
        signals = [each for each in signals_in(prompt, instruction) if each.route in self._routes]
        if self._embedder is None:
            route = _best({GENERAL: _HEAD_START_WITHOUT_EMBEDDER}, signals)
            return _if_plain(_choice(route, "structure only (no embedder)", signals), prompt)

        vector = tuple(self._embedder.embed([instruction])[0])
        # Signals and weights know only the built-in routes, so may not outvote a user's example.
        if choice := self._by_users_examples(vector):
            return choice
        if self._embedding_model == fitted_model().embedding_model:
            features = features_of(prompt, instruction, signals)
            choice, score = self._by_weights(vector, features, signals)
            return _if_plain(choice, prompt, is_sure=score >= _SURE_SCORE)
        return _if_plain(self._by_examples(vector, signals), prompt)

    def _by_users_examples(self, vector: Vector) -> Choice | None:
        users = _nearest(vector, self._users_examples)
        if max(users.values(), default=0) < _USER_SIMILARITY:
            return None
        route = max(users, key=users.__getitem__)
        rival = max(_nearest(vector, self._built_in_examples).values(), default=0)
        if users[route] < rival - _USER_HEAD_START:
            return None
        return Choice(route, f"nearest example {users[route]:.2f}")

    def _by_weights(
        self, vector: Vector, features: dict[str, float], signals: list[Signal]
    ) -> tuple[Choice, float]:
        fitted = fitted_model().scores(vector, features)
        scores = {name: fitted[name] for name in fitted if name in self._routes or name == GENERAL}
        route = _best(scores, [])
        is_signalled = route == GENERAL or any(signal.route == route for signal in signals)
        if scores[route] < (_LEAST_FITTED_SCORE if is_signalled else _LEAST_SCORE_WITHOUT_A_SIGNAL):
            return Choice(GENERAL, "no route stands out"), scores[route]
        return _choice(route, f"score {scores[route]:.2f}", signals), scores[route]

    def _by_examples(self, vector: Vector, signals: list[Signal]) -> Choice:
        nearest = _nearest(vector, self._built_in_examples + self._users_examples)
        scores = {
            name: max(nearest.get(name, 0), _LEAST_SIMILARITY)
            for name in built_in_examples()
            if name in self._routes or name == GENERAL
        }
        scores[GENERAL] += _HEAD_START
        route = _best(scores, signals)
        return _choice(route, f"nearest example {nearest.get(route, 0):.2f}", signals)

    @cached_property
    def _users_examples(self) -> _Examples:
        return self._embedded({name: route.examples for name, route in self._routes.items()})

    @cached_property
    def _built_in_examples(self) -> _Examples:
        return self._embedded({name: built_in_examples().get(name, ()) for name in self._routes})

    def _embedded(self, examples: Mapping[str, Sequence[str]]) -> _Examples:
        assert self._embedder is not None
        names = [name for name, texts in examples.items() for _ in texts]
        instructions = [instruction_of(text) for texts in examples.values() for text in texts]
        vectors = self._embedder.embed(instructions) if instructions else []
        return list(zip(names, map(tuple, vectors), strict=True))


@cache
def built_in_examples() -> Mapping[str, list[str]]:
    file = resources.files("pytest_llmeval.models.router") / "examples.toml"
    return tomllib.loads(file.read_text(encoding="utf-8"))


def _nearest(vector: Vector, examples: _Examples) -> dict[str, float]:
    """For each route, the similarity of its nearest example."""
    nearest: dict[str, float] = {}
    for route, example in examples:
        nearest[route] = max(cosine(vector, example), nearest.get(route, -1))
    return nearest


def _best(scores: dict[str, float], signals: list[Signal]) -> str:
    for signal in signals:
        scores[signal.route] = scores.get(signal.route, 0) + signal.weight
    return max(scores, key=lambda name: (scores[name], name == GENERAL))


def _choice(route: str, basis: str, signals: list[Signal]) -> Choice:
    names = [signal.name for signal in signals if signal.route == route]
    return Choice(route, ", ".join([basis, *names]))


def _if_plain(choice: Choice, prompt: str, *, is_sure: bool = False) -> Choice:
    if may_take(choice.route, prompt, is_sure=is_sure):
        return choice
    return Choice(GENERAL, f"does not plainly ask for {choice.route}")

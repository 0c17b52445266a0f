"""Chooses a route from a prompt's likeness to examples, and from its structure."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from functools import cache, cached_property
from importlib import resources
from typing import NamedTuple

from pytest_llmeval.protocols import Embedder, Vector, cosine
from pytest_llmeval.routing.routes import GENERAL, Choice, Route
from pytest_llmeval.routing.signals import Signal, instruction_of, signals_in

# Scores are on the scale of a cosine. Remote routes cost money, so general starts ahead.
_HEAD_START = 0.08
_HEAD_START_WITHOUT_EMBEDDER = 0.22
_LEAST_SIMILARITY = 0.25
"""Below this, one example is no nearer than another."""
_USER_SIMILARITY = 0.40
_USER_HEAD_START = 0.05


class _Example(NamedTuple):
    route: str
    vector: Vector
    is_users: bool


class Classifier:
    def __init__(self, routes: Mapping[str, Route], embedder: Embedder | None) -> None:
        self._routes = routes
        self._embedder = embedder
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
            return _choice(route, "structure only (no embedder)", signals)

        nearest, users = self._similarities(self._embedder.embed([instruction])[0])
        # The signals know only the built-in routes, so they may not outvote a user's example.
        if users:
            route = max(users, key=users.__getitem__)
            if users[route] >= max(_USER_SIMILARITY, max(nearest.values()) - _USER_HEAD_START):
                return _choice(route, f"nearest example {users[route]:.2f}", signals)

        scores = {name: max(nearest.get(name, 0), _LEAST_SIMILARITY) for name in self._routes}
        scores[GENERAL] = scores.get(GENERAL, _LEAST_SIMILARITY) + _HEAD_START
        for name in users.keys() - built_in_examples().keys():
            del scores[name]
        route = _best(scores, signals)
        return _choice(route, f"nearest example {nearest.get(route, 0):.2f}", signals)

    def _similarities(self, vector: Vector) -> tuple[dict[str, float], dict[str, float]]:
        """For each route, that of its nearest example: among all, and among the user's."""
        vector = tuple(vector)
        nearest: dict[str, float] = {}
        users: dict[str, float] = {}
        for example in self._examples:
            similarity = cosine(vector, example.vector)
            for best in (nearest, users) if example.is_users else (nearest,):
                best[example.route] = max(similarity, best.get(example.route, -1))
        return nearest, users

    @cached_property
    def _examples(self) -> list[_Example]:
        assert self._embedder is not None
        listed = [
            (name, instruction_of(text), is_users)
            for name, route in self._routes.items()
            for is_users, texts in (
                (False, built_in_examples().get(name, ())),
                (True, route.examples),
            )
            for text in texts
        ]
        vectors = self._embedder.embed([text for _, text, _ in listed])
        return [
            _Example(name, tuple(vector), is_users)
            for (name, _, is_users), vector in zip(listed, vectors, strict=True)
        ]


@cache
def built_in_examples() -> Mapping[str, list[str]]:
    file = resources.files("pytest_llmeval.routing") / "examples.toml"
    return tomllib.loads(file.read_text(encoding="utf-8"))


def _best(scores: dict[str, float], signals: list[Signal]) -> str:
    for signal in signals:
        scores[signal.route] = scores.get(signal.route, 0) + signal.weight
    return max(scores, key=lambda name: (scores[name], name == GENERAL))


def _choice(route: str, basis: str, signals: list[Signal]) -> Choice:
    names = [signal.name for signal in signals if signal.route == route and signal.weight > 0]
    return Choice(route, ", ".join([basis, *names]))

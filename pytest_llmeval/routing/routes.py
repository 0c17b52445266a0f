"""The routes that a prompt can take, and how each is put to a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, structs

from pytest_llmeval.settings import RouteSettings

GENERAL = "general"
LONG_CONTEXT = "long_context"


class Route(Struct, frozen=True):
    name: str
    tier: Literal["local", "remote"] = "local"
    system: str | None = None
    max_tokens: int | None = None
    json: bool = False
    examples: tuple[str, ...] = ()
    """The user's. Those of the built-in routes are the classifier's own."""


class Choice(Struct, frozen=True):
    route: str
    why: str = ""


_BUILT_IN = (
    Route(GENERAL),
    Route(
        "sentiment",
        system="Classify the sentiment of the text. Reply with one word: positive, negative,"
        " neutral or mixed.",
        max_tokens=48,
    ),
    Route(
        "entities",
        system="Extract the named entities that are asked for. Reply with one JSON object and"
        " nothing else: its keys are kinds of entity, and its values are lists of strings.",
        max_tokens=256,
        json=True,
    ),
    Route("math", "remote"),
    Route("code", "remote"),
    Route("logic", "remote"),
    Route(LONG_CONTEXT, "remote"),
)


def routes_with(changes: Mapping[str, RouteSettings]) -> dict[str, Route]:
    routes = {route.name: route for route in _BUILT_IN}
    for name, settings in changes.items():
        given = {key: value for key, value in structs.asdict(settings).items() if value is not None}
        routes[name] = structs.replace(routes.get(name, Route(name)), **given)
    return routes

"""The routes, and the handlers that give a request its route's prompt."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, structs

from pytest_llmeval.core.request import Params, Request
from pytest_llmeval.core.settings.main import RouteSettings

GENERAL = "general"
LONG_CONTEXT = "long_context"

SENTINEL = "__ESCALATE__"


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


_FACTUAL = Route(GENERAL, system="Answer directly, in one or two sentences.", max_tokens=160)
_SUMMARY = Route(
    GENERAL,
    system="Summarize the text in one or two sentences. Give only the summary.",
    max_tokens=192,
)
_ASKS_FOR_SUMMARY = re.compile(r"\b(summari[sz]e|summary|tl;?dr)\b", re.IGNORECASE)
_MAY_ESCALATE = f"If you cannot answer reliably, reply only {SENTINEL}"
_MUST_ANSWER = "No other model can take this over, so give your own best answer."


def handle(request: Request, route: Route) -> Request:
    """Give a request its route's system prompt and parameters.

    A case's own `system` and `params` win. With its own `system`, it is left as it is.
    """
    if request.system is not None:
        return request
    handler = _handler(request, route)
    params = request.params.over(Params(max_tokens=handler.max_tokens))
    return structs.replace(request.with_instruction(handler.system), params=params)


def _handler(request: Request, route: Route) -> Route:
    if route.name != GENERAL or route.system is not None:
        return route
    handler = _SUMMARY if _ASKS_FOR_SUMMARY.search(request.prompt) else _FACTUAL
    return structs.replace(handler, max_tokens=route.max_tokens or handler.max_tokens)


def allowing_escalation(request: Request) -> Request:
    return request.with_instruction(_MAY_ESCALATE)


def demanding_an_answer(request: Request) -> Request:
    return request.with_instruction(_MUST_ANSWER)

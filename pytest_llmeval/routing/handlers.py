"""How a route's request is put to a model: zero-shot, and with no chain of thought."""

from __future__ import annotations

import re

from msgspec import structs

from pytest_llmeval.exchange import Params, Request
from pytest_llmeval.routing.routes import GENERAL, Route

SENTINEL = "__ESCALATE__"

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
    """A case's own `system` and `params` win. With its own `system`, it is left as it is."""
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

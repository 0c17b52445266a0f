"""Completes an application's reply from its model calls: tools, tokens, cost and turns."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec import structs

from pytest_llmeval.capture.scope import (
    Scope,
    Seen,
    Upstream,
    _open,
    _origin,
)
from pytest_llmeval.core.model import CONVERSATION
from pytest_llmeval.core.reply import Reply, Usage, total_cost, total_usage
from pytest_llmeval.core.settings.models import Price
from pytest_llmeval.formats.calls import tool_calls_of
from pytest_llmeval.formats.prices import Pricing, Tokens


def observed(
    ask: Callable[[], Reply], *, price: Price | None = None, upstream: Upstream | None = None
) -> Reply:
    """Run the user's code for one request, and complete its reply from the calls that it made."""
    outer = _origin()
    if outer is None or outer not in _open:
        return priced(ask(), price)
    scope = Scope(outer.capture, outer.recording, outer.sample, outer.prompt)
    scope.case, scope.price, scope.upstream = outer.case, price, upstream or outer.upstream
    started = time.perf_counter()
    try:
        with scope:
            reply = ask()
        scope.raise_problem()
    except BaseException as error:
        if scope.calls and (conversation := CONVERSATION.get()):
            conversation.partial_reply = partial(with_calls, Reply(""), scope, list(scope.calls))
        if isinstance(error, Exception):
            scope.raise_problem()  # It is the cause, and says more than the SDK's error.
        raise
    if reply.latency_ms is None and scope.calls:  # Before the prices are loaded.
        reply = structs.replace(reply, latency_ms=(time.perf_counter() - started) * 1000)
    return with_calls(priced(reply, price), scope, list(scope.calls))


def priced(reply: Reply, price: Price | None) -> Reply:
    """Give a reply that reports only its tokens their cost."""
    if reply.cost is not None or reply.usage is None or price is None:
        return reply
    tokens = Tokens(reply.usage.input_tokens, reply.usage.output_tokens)
    return structs.replace(reply, cost=Pricing("", price, None).cost(tokens))


def with_calls(reply: Reply, scope: Scope, seen: Sequence[Seen]) -> Reply:
    """Fill in what follows from the calls. What the application has reported stays."""
    if not seen and not scope.unseen:
        return reply
    calls = tuple(call.model_call() for call in seen)
    reply = structs.replace(reply, replayed=any(call.replayed for call in calls))
    if not scope.capture.settings.capture:
        return reply
    unread = (f"a call to {c.model} could not be read: {c.unread}" for c in calls if c.unread)
    reply = structs.replace(reply, model_calls=calls, unseen=scope.unseen or next(unread, None))
    answered = [call for call in calls if not call.error]
    if reply.unseen or not answered:
        return reply
    usages = [call.usage for call in answered]
    derived: dict[str, Usage | float | tuple[Any, ...] | None] = {
        "usage": None if None in usages else total_usage(usages),
        "cost": total_cost(call.cost for call in answered),
    }
    if any(call.may_call_tools for call in seen):
        derived["tool_calls"] = tool_calls_of(calls)
        derived["turns"] = sum(call.kind == "chat" for call in answered) or None
    missing = {name: value for name, value in derived.items() if getattr(reply, name) is None}
    return structs.replace(reply, **missing)

"""Completes an application's reply from its model calls: tools, tokens, cost and turns."""

import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec import structs

from pytest_llmeval.capture.scope import Scope, Seen, Upstream, current_scope
from pytest_llmeval.core.model import CONVERSATION
from pytest_llmeval.core.reply import ModelCall, Reply, total_cost, total_usage
from pytest_llmeval.core.request import ToolCall, ToolUse
from pytest_llmeval.core.settings.models import Price
from pytest_llmeval.formats.messages import answered


def observed(
    ask: Callable[[], Reply], *, price: Price | None = None, upstream: Upstream | None = None
) -> Reply:
    """Run the user's code for one request, and complete its reply from the calls that it made."""
    outer = current_scope()
    if outer is None:
        return ask()
    scope, started = outer.inner(price, upstream), time.perf_counter()
    try:
        with scope:
            reply = ask()
        scope.raise_problem()
    except BaseException as error:
        conversation = CONVERSATION.get()
        if scope.calls and conversation:
            conversation.partial_reply = partial(with_calls, Reply(""), scope, list(scope.calls))
        if isinstance(error, Exception):
            scope.raise_problem()  # It is the cause, and says more than the SDK's error.
        raise
    if reply.latency_ms is None and scope.calls:  # Before the prices are loaded.
        reply = structs.replace(reply, latency_ms=(time.perf_counter() - started) * 1000)
    return with_calls(reply, scope, list(scope.calls))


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
    succeeded = [call for call in calls if not call.error]
    if reply.unseen or not succeeded:
        return reply
    usages = [call.usage for call in succeeded]
    derived: dict[str, Any] = {
        "usage": None if None in usages else total_usage(usages),
        "cost": total_cost(call.cost for call in succeeded),
    }
    if any(call.may_call_tools for call in seen):
        derived["tool_calls"] = tool_calls_of(calls)
        derived["turns"] = sum(call.kind == "chat" for call in succeeded) or None
    missing = {name: value for name, value in derived.items() if getattr(reply, name) is None}
    return structs.replace(reply, **missing)


def tool_calls_of(model_calls: Sequence[ModelCall]) -> tuple[ToolCall, ...]:
    """The tool calls that the models made, each with the result that a later request shows."""
    shown = [[use for m in call.request.messages for use in m.tool_uses] for call in model_calls]
    calls = []
    for place, model_call in enumerate(model_calls):
        before = list(shown[place])
        made = model_call.reply.tool_calls if model_call.reply else None
        for call in made or ():
            use = _use_of(call, before, shown[place + 1 :]) if call.result is None else None
            calls.append(answered(call, use.outcome, failed=use.failed) if use else call)
            before.append(ToolUse.of(call))
    return tuple(calls)


def _use_of(call: ToolCall, before: list[ToolUse], later: list[list[ToolUse]]) -> ToolUse | None:
    """Find a call in a later request, past the equal calls that came `before` it.

    Some servers give no ids, or the same again, and some frameworks make up their own.
    """

    def has_its_id(use: ToolUse) -> bool:
        return bool(call.id) and use.id == call.id and use.name in ("", call.name)

    def is_equal(use: ToolUse) -> bool:
        return use.name == call.name and json.loads(use.arguments) == call.arguments

    for is_it in (has_its_id, is_equal):
        earlier = sum(map(is_it, before))
        for uses in later:
            found = list(filter(is_it, uses))
            if len(found) > earlier:
                return found[earlier]
    return None

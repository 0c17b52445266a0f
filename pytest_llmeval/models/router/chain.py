"""Passes a request up the tiers, until a reply will do or no tier is left."""

import re
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct, structs

from pytest_llmeval.core.model import Model, timed_answer
from pytest_llmeval.core.reply import (
    TOOL_USE,
    Reply,
    RoutedError,
    Routing,
    Step,
    total_cost,
    total_usage,
)
from pytest_llmeval.core.request import Params, Request
from pytest_llmeval.core.text import view_of
from pytest_llmeval.errors import ContextOverflowError, ModelError
from pytest_llmeval.models.router.routes import (
    SENTINEL,
    Choice,
    Route,
    allowing_escalation,
    demanding_an_answer,
)
from pytest_llmeval.system.serial import short_digest
from pytest_llmeval.system.text import lazy_pattern

NOT_JSON = "the reply is not valid JSON"

_ASKS_FOR_JSON = lazy_pattern(
    r"\b(?:reply|respond|answer|return|output|give|format|extract|convert|list|provide|produce)\b"
    r"(?:(?!\b(?:not|no|without|never|about|what|how|why|of)\b)[^.?!\n]){0,60}\bjson\b"
    r"|\bjson only\b|\bonly (?:valid )?json\b|(?<!such )\bas (?:an? |valid )*json\b",
    re.IGNORECASE,
)
_REFUSES_JSON = lazy_pattern(
    r"\b(?:not|never|no|don't|without)\b[^.?!\n,;]{0,30}\bjson\b", re.IGNORECASE
)
_UNSPACED = lazy_pattern("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{1,2}")


class Escalation:
    def __init__(self, min_confidence: float) -> None:
        self._min_confidence = min_confidence

    def __call__(self, request: Request, reply: Reply) -> str | None:
        """Why `reply` will not do, or `None` if it will."""
        if SENTINEL in reply.answer:
            return "the model asked to escalate"
        if reply.cut_off:
            return "the reply was cut off"
        if asks_for_json(request) and not is_json(reply.answer):
            return NOT_JSON
        if reply.confidence is not None and reply.confidence < self._min_confidence:
            return f"confidence {reply.confidence:.2f} is below {self._min_confidence:g}"
        return None


def asks_for_json(request: Request) -> bool:
    return any(
        _ASKS_FOR_JSON.search(text) and not _REFUSES_JSON.search(text)
        for text in (request.system or "", request.prompt)
        if "json" in text.lower()
    )


def is_json(text: str) -> bool:
    """Whether a text is JSON. A Markdown fence around it is forgiven, and prose is not."""
    place, text = view_of(text).json.place, text.strip()
    is_only_a_fence = text.startswith("```") and text.find("```", 3) == len(text) - 3
    return place == "whole" or (place == "fenced" and is_only_a_fence)


def count_words(request: Request) -> int:
    """Count a request's words. Where a script has no spaces, two characters are a word."""
    return sum(len(_UNSPACED.sub(" x ", m.content).split()) for m in request.messages)


class Tier(Struct, frozen=True):
    place: Literal["local", "remote"]
    model: Model
    number: int


class TierChain:
    """One request's way up a chain."""

    def __init__(
        self,
        original: Request,
        handled: Request,
        route: Route,
        choice: Choice,
        escalation: Callable[[Request, Reply], str | None] | None,
    ) -> None:
        self._original = original
        self._handled = handled
        self._route = route
        self._escalation = escalation
        self._notes = [f"route {route.name}" + (f" ({choice.why})" if choice.why else "")]
        self._steps: list[Step] = []
        self._by_handler = original.system is None and handled.system is not None

    def through(self, tiers: Sequence[Tier]) -> Reply:
        wanted = None
        remote = [tier for tier in tiers if tier.place == "remote"]
        if self._original.tools and remote:
            self._notes.append("tools go to a remote tier")
            tiers = remote
        elif self._route.tier == "remote":
            wanted = None if remote else f"the route {self._route.name} is remote"
            tiers = remote or tiers[-1:]
        *lower, last = tiers
        for tier in lower:
            try:
                reply, rejected = self._ask(tier, self._request(tier, may_escalate=True))
            except ModelError:
                rejected = self._steps[-1].rejected
            if rejected is None:
                return self._answer(last=tier, reply=reply, wanted=None)
            self._notes.append(f"escalated from {self._steps[-1].model}: {rejected}")
        return self._ask_the_last(last, wanted)

    def _ask_the_last(self, tier: Tier, wanted: str | None) -> Reply:
        """Ask the last tier. A local one may still ask to escalate, so that this can be counted."""
        offer = tier.place == "local" and wanted is None
        reply, rejected = self._ask(tier, self._request(tier, may_escalate=offer))
        if SENTINEL in reply.answer:
            plain = self._request(tier, may_escalate=False)
            reply, _ = self._ask(tier, demanding_an_answer(plain))
        return self._answer(last=tier, reply=reply, wanted=wanted or rejected)

    def _request(self, tier: Tier, *, may_escalate: bool) -> Request:
        request = self._handled
        if tier.place == "remote":
            # A handler's length limit is what makes a local reply escalate.
            params = structs.replace(request.params, max_tokens=self._original.params.max_tokens)
            request = structs.replace(request, params=params)
        elif self._by_handler and tier.model.thinking_is_optional:
            # Thoughts would use up the handler's length limit before the answer began.
            request = structs.replace(request, params=request.params.over(Params(reasoning="off")))
        offer = may_escalate and self._by_handler and self._escalation is not None
        return allowing_escalation(request) if offer else request

    def _ask(self, tier: Tier, request: Request) -> tuple[Reply, str | None]:
        try:
            reply = timed_answer(tier.model, request)
        except ModelError as error:
            overflow = isinstance(error, ContextOverflowError)
            why = "the input overflows the context" if overflow else f"it failed ({error})"
            self._steps.append(Step(tier.place, tier.model.name, cost=0.0, rejected=why))
            raise RoutedError(str(error), self._routing(tier, None)) from error
        rejected = self._rejection(request, reply)
        is_free = reply.cost is None and tier.place == "local"
        step = Step(
            tier.place,
            reply.model or tier.model.name,
            reply.usage,
            0.0 if is_free else reply.cost,
            reply.latency_ms or 0.0,
            reply.cached,
            reply.confidence,
            rejected,
        )
        self._steps.append(step)
        return structs.replace(reply, sent=reply.sent or request.messages), rejected

    def _rejection(self, request: Request, reply: Reply) -> str | None:
        if self._escalation is None or (request.tools and reply.stop_reason == TOOL_USE):
            return None
        if reason := self._escalation(request, reply):
            return str(reason)
        if self._route.json and self._by_handler and not is_json(reply.answer):
            return NOT_JSON
        return None

    def _answer(self, last: Tier, reply: Reply, wanted: str | None) -> Reply:
        if wanted:
            self._notes.append(f"no tier to escalate to, though {wanted}")
        steps = self._steps
        handlers_limit = self._handled.params.max_tokens != self._original.params.max_tokens
        return structs.replace(
            reply,
            text=_without_sentinel(reply.text),
            model=steps[-1].model,
            usage=total_usage(step.usage for step in steps),
            cost=total_cost(step.cost for step in steps),
            latency_ms=sum(step.latency_ms for step in steps),
            cached=all(step.cached for step in steps),
            routing=self._routing(last, wanted),
            cut_by_default=reply.cut_by_default or (reply.cut_off and handlers_limit),
        )

    def _routing(self, last: Tier, wanted: str | None) -> Routing:
        added = (self._handled.system, self._handled.params) if self._by_handler else None
        version = short_digest(self._route.name, added, [step.model for step in self._steps])
        why = "; ".join(self._notes)
        steps = tuple(self._steps)
        return Routing(last.place, self._route.name, why, steps, wanted, version, tier=last.number)


def _without_sentinel(text: str) -> str:
    while SENTINEL in text:
        text = text.replace(SENTINEL, "").strip()
    return text

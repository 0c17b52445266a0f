"""The first layer: a request that is equivalent to an earlier one gets that one's reply."""

import contextlib
import re
import time
import unicodedata
from collections.abc import Callable, Sequence

from msgspec import structs

from pytest_llmeval.capture.scope import is_recorded
from pytest_llmeval.core.model import CONVERSATION
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import ModelError
from pytest_llmeval.system.serial import digest, short_digest

_CLOSING = " .?!…。？！"
_FACTORIAL = re.compile(r"(?:[\d)]|\b[knx])\Z")


def normalised_key(request: Request) -> str:
    """Folds letter case, white space and closing punctuation, in all but the system prompt."""
    turns = [
        (m.role, m.content if m.role == "system" else _fold(m.content)) for m in request.messages
    ]
    shown = [(m.tool_uses, m.images) for m in request.messages]
    return digest(turns, shown, request.params, request.json_schema, request.tools)


def _fold(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    bare = text.rstrip(_CLOSING)
    if _FACTORIAL.search(bare[-2:]):
        closing = text[len(bare) :]
        bare += closing.removesuffix(closing.lstrip("!"))
    return bare or text


class EquivalenceCache:
    """Answers a request with the reply to an earlier, equivalent one.

    Among a run's cases, "earlier" is collection order, not the order in which workers ask.
    """

    def __init__(
        self,
        key: Callable[[Request], str | None] | None,
        answer: Callable[[Request], Reply],
        answer_once: Callable[[Request], Reply],
    ) -> None:
        self._key = key
        self._answer = answer
        self._answer_once = answer_once
        self._groups: dict[Request, list[Request]] = {}
        self._outcomes: dict[Request, Reply | None] = {}
        self._unplanned: dict[str, tuple[Request, Reply]] = {}

    def expect(self, requests: Sequence[Request]) -> None:
        by_key: dict[str, list[Request]] = {}
        for request in requests:
            key = self._key_of(request)
            if key is not None:
                group = self._groups[request] = by_key.setdefault(key, [])
                group.append(request)

    def first(self, request: Request) -> Request:
        return self._groups.get(request, [request])[0]

    def answer(self, request: Request) -> Reply:
        if request in self._groups:
            return self._planned(request, self._groups[request])
        conversation = CONVERSATION.get()
        if is_recorded() or (conversation and conversation.earlier):
            # Which case met such a request first would depend on the order of the workers.
            return self._answer(request)
        started = time.perf_counter()
        key = self._key_of(request)
        if key in self._unplanned:
            return _hit(*self._unplanned[key], started)
        reply = self._answer(request)
        if key is not None:
            self._unplanned[key] = (request, reply)
        return reply

    def _planned(self, request: Request, group: Sequence[Request]) -> Reply:
        if len(group) == 1:
            return self._answer(request)
        for earlier in group:
            if earlier == request:
                break
            # A recording must hold all that its case rests on, whichever worker ran the others.
            if earlier not in self._outcomes or is_recorded():
                with contextlib.suppress(ModelError):
                    self._answer_for_group(earlier)
            if reply := self._outcomes[earlier]:
                return _hit(earlier, reply, time.perf_counter())
        known = None if is_recorded() else self._outcomes.get(request)
        return known or self._answer_for_group(request)

    def _answer_for_group(self, request: Request) -> Reply:
        try:
            reply = self._outcomes[request] = self._answer_once(request)
        except ModelError:
            # The error is not passed on: the next of the group is answered in its own right.
            self._outcomes[request] = None
            raise
        return reply

    def _key_of(self, request: Request) -> str | None:
        # The samples of a repeated case are meant to be independent. With tools, one prompt is
        # asked again after each result, and its letter case may matter to the arguments.
        shareable = not (request.sample or request.tools or request.files)
        return self._key(request) if self._key and shareable else None


def _hit(earlier: Request, reply: Reply, started: float) -> Reply:
    assert reply.routing is not None
    source = f'"{earlier.case_id}"' if earlier.case_id else "an earlier request"
    routing = structs.replace(
        reply.routing,
        answered_by="cache",
        why=f"equivalent to {source}, which {reply.routing.answered_by} answered",
        wanted=None,
        version=short_digest(reply.routing.version, earlier.messages),
        lookup_ms=(time.perf_counter() - started) * 1000,
    )
    return structs.replace(reply, routing=routing)

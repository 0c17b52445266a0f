"""The base class of models, the base of those that wrap another, and the state of a conversation."""

from __future__ import annotations

import contextlib
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import msgspec
from msgspec import Struct, field

from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Params, Request
from pytest_llmeval.errors import ModelError


class Model(ABC):
    """Anything that answers requests. The `llmeval_model` fixture gives one."""

    name: str = ""
    can_hang: bool = True
    """If not, no alarm is set for its `timeout_ms`."""
    stands_in: bool = False
    """True once it has turned out that the `if_unavailable` model answers in its place."""

    @abstractmethod
    def answer(self, request: Request) -> Reply:
        """Reply, or raise `ModelError`."""

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        """Reply to each. A model that can batch does."""
        return [self.answer(request) for request in requests]

    def logprobs(self, request: Request, reply: Reply) -> Sequence[float] | None:
        """Of the reply's tokens, given the request, or `None` if this model cannot tell."""
        return reply.logprobs

    def expect(self, requests: Sequence[Request]) -> None:  # noqa: B027
        """Told what the run will ask, before it asks: the time to fetch weights or find a key."""

    def canonical(self, request: Request) -> Request:
        """The request whose reply also serves `request`, so that the two are worked on once."""
        return request.unlabelled()

    @property
    def runs_in_host(self) -> bool:
        """Whether the host has work to do for this model, and should work ahead."""
        return False

    def ask(self, prompt: str, *, system: str | None = None, **params: Any) -> Reply:
        """The whole reply to one prompt. `params` are those of a case."""
        return self.answer(Request.of(prompt, system, _params(params)))

    def __call__(self, prompt: str, *, system: str | None = None, **params: Any) -> str:
        """The answer to one prompt, as checks would see it."""
        return self.ask(prompt, system=system, **params).answer

    def generate(
        self, prompts: Sequence[str], *, system: str | None = None, **params: Any
    ) -> list[str]:
        """The answers to several prompts, batched where the model can."""
        requests = [Request.of(prompt, system, _params(params)) for prompt in prompts]
        return [reply.answer for reply in self.answer_all(requests)]


class DeferredModel(Model):
    """Stands for a model that is made, or chosen, only when it is first needed."""

    @property
    @abstractmethod
    def _model(self) -> Model: ...

    def answer(self, request: Request) -> Reply:
        return self._model.answer(request)

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        return self._model.answer_all(requests)

    def logprobs(self, request: Request, reply: Reply) -> Sequence[float] | None:
        return self._model.logprobs(request, reply)


def timed_answer(model: Model, request: Request) -> Reply:
    """The reply, with the time that the call took unless the model knows better."""
    started = time.perf_counter()
    reply = model.answer(request)
    if not isinstance(reply, Reply):
        raise ModelError(f"{type(model).__name__}.answer returned {reply!r:.80}, not a Reply")
    if reply.latency_ms is not None:
        return reply
    return msgspec.structs.replace(reply, latency_ms=(time.perf_counter() - started) * 1000)


def _params(given: dict[str, Any]) -> Params:
    if isinstance(given.get("stop"), str):
        given = {**given, "stop": [given["stop"]]}
    try:
        return msgspec.convert(given, Params)
    except msgspec.ValidationError as error:
        raise ModelError(f"wrong params: {error}") from None


class ConversationState(Struct):
    """The conversation that is under way. It is no part of a request, which keys the cache."""

    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    timeout_ms: float | None = None
    turns_left: int | None = None
    """Of the case's `max_turns`, if it has any."""
    earlier: list[Request] = []
    """What was asked in each user turn before this one."""


CONVERSATION: ContextVar[ConversationState | None] = ContextVar("llmeval_session", default=None)


def timed_out(limit_ms: float) -> ModelError:
    return ModelError(f"timed out after {limit_ms:g} ms. Raise timeout_ms if it needs longer.")


PARTIAL_REPLY = "llmeval_partial_reply"


@contextlib.contextmanager
def keeping_partial(so_far: Callable[[], Reply]) -> Iterator[None]:
    """Whatever ends the block, an error or a timeout, carries away what had arrived by then."""
    try:
        yield
    except BaseException as error:
        setattr(error, PARTIAL_REPLY, so_far())
        raise

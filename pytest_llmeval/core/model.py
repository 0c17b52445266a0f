"""The base class of models, that of models which wrap another, and a conversation's state."""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct

from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Params, Request
from pytest_llmeval.core.stops import broke_off
from pytest_llmeval.errors import ModelError
from pytest_llmeval.system.serial import short_digest


class Model(ABC):
    """Anything that answers requests. The `llmeval_model` fixture gives one.

    Its attributes declare what it can do.

    >>> class Shout(Model):
    ...     def answer(self, request: Request) -> Reply:
    ...         return Reply(request.prompt.upper())
    >>> Shout()("hello")
    'HELLO'
    """

    name: str = ""
    supports_tools: bool = True
    """Whether a request may offer it `tools`."""
    supports_files: bool = True
    """Whether a request may hold `fixture_files`."""
    supports_images: bool = False
    """Whether it is sent images when it is the judge."""
    supports_json_schema: bool = True
    """Whether a case may hold it to `params.json_schema`."""
    supports_logprobs: bool = True
    """Whether `logprobs` is worth asking."""
    supports_first_words: bool = False
    """Whether it answers a request's `first_words` with their log-probabilities."""
    greedy: bool = False
    """Whether it gives one answer to one request, unless that sets a temperature."""
    runs_in_host: bool = False
    """Whether the host has work to do for this model, and should work ahead."""
    can_hang: bool = True
    """If not, no alarm is set for its `timeout_ms`."""
    stands_in: bool = False
    """True once it has turned out that the `if_unavailable` model answers in its place."""
    case_inputs: tuple[str, ...] = ()
    """Which of a case's `vars` and `metadata` its requests carry. They join the cache key."""
    thinking_is_optional: bool = False
    """Whether the router may ask it for no reasoning, even if it would do none."""
    _without_tools = 'Remove "tools" from the case.'

    @abstractmethod
    def answer(self, request: Request) -> Reply:
        """Reply, or raise `ModelError`."""

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        """Reply to each. A model that can batch does."""
        return [self.answer(request) for request in requests]

    def logprobs(self, request: Request, reply: Reply) -> Sequence[float] | None:
        """Give the log-probabilities of the reply's tokens, or `None` if this model cannot tell."""
        return reply.logprobs

    def expect(self, requests: Sequence[Request]) -> None:  # noqa: B027
        """Prepare for what the run will ask: fetch weights, or find a key."""

    def canonical(self, request: Request) -> Request:
        """The request whose reply also serves `request`, so that the two are worked on once."""
        return request.unlabelled()

    def varied(self, request: Request) -> Request:
        """The request as a variant's own settings rewrite it. Fingerprints are made of this."""
        return request

    def refuse_unsupported(self, requests: Sequence[Request]) -> None:
        """Raise for tools or files that it cannot take. An answer without them would mislead."""
        if not self.supports_files and any(request.files for request in requests):
            raise ModelError(
                f'{self.name} cannot be given "fixture_files". Use a command: model, or put their'
                " text into the prompt."
            )
        if not self.supports_tools and any(request.tools for request in requests):
            raise ModelError(f'{self.name} cannot be given "tools". {self._without_tools}')
        if not self.supports_json_schema and any(r.params.json_schema for r in requests):
            raise ModelError(
                f'{self.name} cannot be held to "params.json_schema". Use a GGUF or an API model,'
                " or ask for JSON in the prompt and check it with must: {is_json: SCHEMA}."
            )

    def ask(self, prompt: str, *, system: str | None = None, **params: Any) -> Reply:
        """The whole reply to one prompt. `params` are those of a case."""
        return self.answer(_request(prompt, system, params))

    def __call__(self, prompt: str, *, system: str | None = None, **params: Any) -> str:
        """The answer to one prompt, as checks would see it."""
        return self.ask(prompt, system=system, **params).answer

    def generate(
        self, prompts: Sequence[str], *, system: str | None = None, **params: Any
    ) -> list[str]:
        """The answers to several prompts, batched where the model can."""
        requests = [_request(prompt, system, params) for prompt in prompts]
        return [reply.answer for reply in self.answer_all(requests)]


class ModelWrapper(Model):
    """A model that hands everything on to `wrapped`, except what a subclass overrides.

    >>> class Terse(ModelWrapper):
    ...     def answer(self, request: Request) -> Reply:
    ...         return self.wrapped.answer(request.with_instruction("Be brief."))
    """

    def __init__(self, wrapped: Model) -> None:
        self._wrapped = wrapped

    @property
    def wrapped(self) -> Model:
        """A subclass may override this, to make or choose the model on first use."""
        return self._wrapped

    def answer(self, request: Request) -> Reply:
        return self.wrapped.answer(request)

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        if type(self).answer is not ModelWrapper.answer:  # A batch would go around it.
            return super().answer_all(requests)
        return self.wrapped.answer_all(requests)

    def logprobs(self, request: Request, reply: Reply) -> Sequence[float] | None:
        return self.wrapped.logprobs(request, reply)

    def expect(self, requests: Sequence[Request]) -> None:
        self.wrapped.expect(requests)

    def canonical(self, request: Request) -> Request:
        return self.wrapped.canonical(request)

    def varied(self, request: Request) -> Request:
        return self.wrapped.varied(request)


class _Forwarded:
    """Reads an attribute of the wrapped model, unless the wrapper has set its own."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, wrapper: ModelWrapper | None, owner: type) -> object:
        return getattr(wrapper.wrapped if wrapper else Model, self._name)


for _attribute in Model.__annotations__:
    setattr(ModelWrapper, _attribute, _Forwarded(_attribute))


def timed_answer(model: Model, request: Request) -> Reply:
    """The reply, with the time that the call took unless the model knows better."""
    started = time.perf_counter()
    reply = model.answer(request)
    if not isinstance(reply, Reply):
        raise ModelError(f"{type(model).__name__}.answer returned {reply!r:.80}, not a Reply")
    if broke_off(reply.stop_reason):
        fix = " It is from the cache: ask again with --llmeval-no-cache." if reply.cached else ""
        raise ModelError(f'the reply broke off, with the stop reason "{reply.stop_reason}".{fix}')
    if reply.latency_ms is not None:
        return reply
    return msgspec.structs.replace(reply, latency_ms=(time.perf_counter() - started) * 1000)


def sealed(reply: Reply, request: Request) -> Reply:
    """Tie a greedy reply to its request. One that was tied to another is greedy no longer.

    Code that wraps a model may change what it is asked or what it said. A different answer may
    then be that code's doing, so the gate must not excuse it as drift.
    """
    if not reply.greedy:
        return reply
    seal = short_digest(request.messages, request.params, reply.text)
    return msgspec.structs.replace(reply, seal=seal, greedy=reply.seal in ("", seal))


def _request(prompt: str, system: str | None, params: dict[str, Any]) -> Request:
    """Make a request. From within a case's sample it is that sample, and so is drawn anew."""
    if isinstance(params.get("stop"), str):
        params = {**params, "stop": [params["stop"]]}
    try:
        request = Request.of(prompt, system, msgspec.convert(params, Params))
    except msgspec.ValidationError as error:
        raise ModelError(f"wrong params: {error}") from None
    conversation = CONVERSATION.get()
    return msgspec.structs.replace(request, sample=conversation.sample) if conversation else request


class ConversationState(Struct, dict=True):
    """The conversation that is under way. It is no part of a request, which keys the cache."""

    timeout_ms: float | None = None
    turns_left: int | None = None
    """Of the case's `max_turns`, if it has any."""
    earlier: list[Request] = []
    """What was asked in each user turn before this one."""
    partial_reply: Callable[[], Reply] | None = None
    """Set by a model that streams. It gives what has arrived, as evidence after an error."""
    sample: int = 0
    """Which of the case's samples it is."""

    @cached_property
    def id(self) -> str:
        return str(uuid.uuid4())


CONVERSATION: ContextVar[ConversationState | None] = ContextVar("llmeval_session", default=None)


def timed_out(limit_ms: float) -> ModelError:
    return ModelError(f"timed out after {limit_ms:g} ms. Raise timeout_ms if it needs longer.")

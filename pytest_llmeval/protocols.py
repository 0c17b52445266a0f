"""The seams between layers: models, and the back end that runs the heavy ones."""

from __future__ import annotations

import math
import operator
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from typing import Any, ClassVar, Protocol

import msgspec
from msgspec import Struct

from pytest_llmeval.errors import LLMEvalError, ModelError
from pytest_llmeval.exchange import Params, Reply, Request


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


Steps = Generator[list[tuple[int, Any]], None, None]
"""Work on a list of payloads. Each step gives the positions that it finished, each with its
result or `ModelError`, and lets the host do something else before the next."""


class BatchService(Struct, frozen=True):
    """Describes a model whose results depend, however slightly, on what shares their batch."""

    result_type: ClassVar[type] = Reply

    def load(self) -> Callable[[Sequence[Any]], Steps]:
        """Called once, in the host."""
        raise NotImplementedError


class SingleService(Struct, frozen=True):
    """Describes a model that is quick enough to take one payload at a time."""

    result_type: ClassVar[type]

    def load(self) -> Callable[[Any], Any]:
        """Called once, in the host."""
        raise NotImplementedError


class Limits(Struct, frozen=True):
    max_concurrency: int
    shared: bool
    """Whether `max_concurrency` is for this API and all the others together."""
    max_retries: int
    max_retry_after: float


class RemoteService(Struct, frozen=True):
    """Describes an API. The host limits its concurrency and cost, and retries it."""

    result_type: ClassVar[type] = Reply

    name: str
    limits: Limits

    def load(self) -> Callable[[Request], Reply]:
        """Called once, in the host. What it returns makes one try, and is called from many threads.

        That raises `TransientError` where another try may help, `FatalError` where no other
        request could succeed either, and `ModelError` otherwise.
        """
        raise NotImplementedError

    def most_cost(self, request: Request) -> float | None:
        """Dollars that one try cannot exceed, or `None` if the price is unknown."""
        raise NotImplementedError


Service = BatchService | SingleService | RemoteService


class Call(Struct, frozen=True):
    """A piece of work for the host."""

    service: Service
    payload: Any
    key: str
    """A hash of everything that shapes the result."""
    max_age: float = math.inf
    """Seconds for which a later run may use the result. With 0 it is not stored."""


class Weights(Struct, frozen=True):
    """A model on disk: a GGUF file, or a checkpoint's folder."""

    name: str
    path: str
    sha256: str


class Backend(Protocol):
    def attempt(self, calls: Sequence[Call]) -> list[Any]:
        """The result of each call, or its `LLMEvalError`."""

    def weights(self, spec: str) -> Weights:
        """Find, fetch or convert a preset, `gguf:...` or `checkpoint:NAME_OR_FOLDER`."""

    def remember(self, key: str, ask: Callable[[], Reply]) -> Reply:
        """The cached reply, or else that of `ask`, which runs in this process."""

    def remembers(self, key: str) -> bool:
        """Whether `remember` would find a reply."""

    def memo(self, key: str, work: Callable[[], bytes]) -> bytes:
        """What `work` gave in an earlier run, or else what it gives now, in this process."""

    def once(self, key: str, ask: Callable[[], Reply]) -> Reply:
        """The reply of `ask`, which runs in only the first of this run's processes to get here."""

    def once_all(self, key: str, ask: Callable[[], list[Reply]]) -> list[Reply]:
        """The same, for a batch."""


def results_of(backend: Backend, calls: Sequence[Call]) -> list[Any]:
    """The result of each call. The first error is raised."""
    results = backend.attempt(calls)
    for result in results:
        if isinstance(result, LLMEvalError):
            raise result.with_traceback(None)
    return results


Vector = Sequence[float]


class Embedder(Protocol):
    def prepare(self) -> str:
        """Fetch the model if need be, and give a hash of it."""

    def embed(self, texts: Sequence[str]) -> list[Vector]:
        """A vector of length 1 for each text."""


class Inference(Struct, frozen=True):
    """Probabilities. What they leave is that of neither."""

    entailment: float
    contradiction: float


class Inferrer(Protocol):
    def prepare(self) -> str:
        """Fetch the model if need be, and give a hash of it."""

    def infer(self, pairs: Sequence[tuple[str, str]]) -> list[Inference]:
        """How the second text of each pair stands to the first."""


def cosine(one: Vector, other: Vector) -> float:
    """Cosine similarity of two vectors of length 1."""
    return float(sum(map(operator.mul, one, other)))

"""Work for the host process, as the models that ask for it describe it."""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from msgspec import Struct

from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import LLMEvalError

Steps = Generator[list[tuple[int, Any]], None, None]
"""Work on a list of payloads. Each step gives the positions that it finished, each with its
result or `ModelError`, and lets the host do something else before the next."""


class BatchService(Struct, frozen=True):
    """Describes a model whose results depend, however slightly, on what shares their batch."""

    result_type: ClassVar[type] = Reply

    def load(self) -> Callable[[Sequence[Any]], Steps]:
        """Called once, in the host."""
        raise NotImplementedError


class EncoderService(Struct, frozen=True):
    """Describes a model that reads each payload once, and gives it the same result in any batch.

    So the host may answer a call as it arrives, or gather it with others for speed.
    """

    result_type: ClassVar[type]

    def load(self) -> Callable[[Sequence[Any]], list[Any]]:
        """Called once, in the host."""
        raise NotImplementedError


class ApiLimits(Struct, frozen=True):
    max_concurrency: int
    shared: bool
    """Whether `max_concurrency` is for this API and all the others together."""
    max_retries: int
    max_retry_after: float
    requests_per_minute: float | None = None


class RemoteService(Struct, frozen=True):
    """Describes an API. The host limits its concurrency and cost, and retries it."""

    result_type: ClassVar[type] = Reply

    name: str
    limits: ApiLimits

    def load(self, environment: Mapping[str, str]) -> Callable[[Request], Reply]:
        """Make a function that makes one try. Each run calls this once, and that from many threads.

        That raises `TransientError` where another try may help, `FatalError` where no other
        request could succeed either, and `ModelError` otherwise.
        """
        raise NotImplementedError

    def most_cost(self, request: Request) -> float | None:
        """Dollars that one try cannot exceed, or `None` if the price is unknown."""
        raise NotImplementedError

    def options(self) -> dict[str, Any]:
        """The settings that shape a reply, beside `name`. Recordings are matched by them."""
        return {}


Service = BatchService | EncoderService | RemoteService


class Call(Struct, frozen=True):
    """A piece of work for the host."""

    service: Service
    payload: Any
    key: str
    """A hash of everything that shapes the result."""
    max_age: float = math.inf
    """Seconds for which a later run may use the result. With 0 it is not stored."""
    case: tuple[str, str] = ("", "")
    """The suite and id of the case that asks, by which the host finds its place in the plan."""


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
        """Do what `once` does, for a batch."""

    def warn(self, message: str) -> None:
        """Put a line in the summary, once however often it is given."""


def results_of(backend: Backend, calls: Sequence[Call]) -> list[Any]:
    """The result of each call. The first error is raised."""
    results = backend.attempt(calls)
    for result in results:
        if isinstance(result, LLMEvalError):
            raise result.with_traceback(None)
    return results

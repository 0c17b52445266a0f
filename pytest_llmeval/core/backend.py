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

USUAL_REPLY_TOKENS = 48
"""What a reply is taken to need, when the time that is left is estimated."""


class Engine:
    """A model that is loaded in the host. Only one thread uses it."""

    is_reproducible = False
    """Whether it is known to give the same result whatever shares a batch."""
    share_done = 0.0
    """How far it has got with its batch, by tokens."""

    def generate(self, payloads: Sequence[Any]) -> Steps:
        """Closing the generator gives up the rest of the work, and frees its memory."""
        raise NotImplementedError

    def close(self) -> None:
        """Free the memory that Python would not."""


class LocalService(Struct, frozen=True):
    """Describes a model that runs on this machine."""

    result_type: ClassVar[type] = Reply
    is_encoder: ClassVar[bool] = False
    """An encoder is quick, and no batch changes its results. So a call need not wait for others."""

    def load(self) -> Engine:
        """Called once, in the host."""
        raise NotImplementedError


class RepeatedRequest(Request, frozen=True):
    """A request as the host hands it to an engine, if its case has been answered before."""

    earlier: tuple[str, ...] = ()
    """Those answers. They can make the reply come sooner, and never change it."""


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


class Call(Struct, frozen=True):
    """A piece of work for the host."""

    service: LocalService | RemoteService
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

    def once_all(self, key: str, ask: Callable[[], list[Reply]]) -> list[Reply]:
        """The replies of `ask`, which runs in only the first of this run's processes to ask."""

    def warn(self, message: str) -> None:
        """Put a line in the summary, once however often it is given."""


def results_of(backend: Backend, calls: Sequence[Call]) -> list[Any]:
    """The result of each call. The first error is raised."""
    results = backend.attempt(calls)
    for result in results:
        if isinstance(result, LLMEvalError):
            raise result.with_traceback(None)
    return results

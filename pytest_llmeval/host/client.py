"""A worker's side: answers from the cache where it can, and otherwise asks the host."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import structs

from pytest_llmeval.core.backend import Call, Weights
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.errors import FatalError, LLMEvalError, ModelError
from pytest_llmeval.host.wire import Address, HostProvider, HostRequest, HostStatus, Plan, RunSetup
from pytest_llmeval.system.cache import Cache
from pytest_llmeval.system.files import exclusive, write_atomically
from pytest_llmeval.system.serial import to_json

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

SILENCE_SECONDS = 60


class HostClient:
    """The `Backend` of every process but the host."""

    def __init__(self, provider: HostProvider, cache: Cache, run: RunSetup) -> None:
        self.plan: Plan | None = None
        self.known_weights: dict[str, Weights | LLMEvalError] = {}
        self._provider = provider
        self._cache = cache
        self._run = run
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._address: Address | None = None
        self._connection: Connection | None = None
        self._plan_sent: Plan | None = None
        self._lost: FatalError | None = None

    def weights(self, spec: str) -> Weights:
        if spec not in self.known_weights:
            try:
                self.known_weights[spec] = self._provider.weights(spec)
            except LLMEvalError as error:
                self.known_weights[spec] = error
        if isinstance(known := self.known_weights[spec], LLMEvalError):
            raise known
        return known

    def remember(self, key: str, ask: Callable[[], Reply]) -> Reply:
        reply: Reply | None = self._cache.get(key, Reply)
        if reply is None:
            self._cache.put(key, reply := ask())
        return reply

    def warn(self, message: str) -> None:
        self._cache.warn(message)

    def remembers(self, key: str) -> bool:
        return self._cache.get(key, bytes) is not None

    def memo(self, key: str, work: Callable[[], bytes]) -> bytes:
        found: bytes | None = self._cache.get(key, bytes)
        if found is None:
            self._cache.put(key, found := work())
        return found

    def once(self, key: str, ask: Callable[[], Reply]) -> Reply:
        return self.once_all(key, lambda: [ask()])[0]

    def once_all(self, key: str, ask: Callable[[], list[Reply]]) -> list[Reply]:
        # The system releases the lock of a worker that crashes, so nobody waits for ever.
        file = Path(self._provider.private_folder(), key)
        with exclusive(file.with_suffix(".lock")):
            if not file.exists():
                try:
                    write_atomically(file, to_json(ask()))
                except ModelError as error:
                    write_atomically(file, to_json(str(error)))
                    raise
            outcome: list[Reply] | str = msgspec.json.decode(
                file.read_bytes(), type=list[Reply] | str
            )
        if isinstance(outcome, str):
            raise ModelError(outcome)
        return outcome

    def attempt(self, calls: Sequence[Call]) -> list[Any]:
        results = [
            self._cache.get(call.key, call.service.result_type, call.max_age) for call in calls
        ]
        missing = [call for call, result in zip(calls, results, strict=True) if result is None]
        if not missing:
            return results
        with self._lock:
            fresh = iter(self._ask(missing))
        return [next(fresh) if result is None else result for result in results]

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = self._plan_sent = None

    def _ask(self, calls: list[Call]) -> list[Any]:
        if self._lost:
            raise self._lost
        address = self._address = self._address or self._provider.host()
        try:
            return self._exchange(address, HostRequest(next(self._numbers), calls))
        except BaseException as error:
            # After a timeout or Ctrl-C, the answer to this question could reach the next.
            self.close()
            # A test's own alarm may raise TimeoutError, which says nothing about the host.
            if isinstance(error, OSError | EOFError) and not isinstance(error, TimeoutError):
                self._lost = FatalError(_why_the_host_is_gone(address, error))
                raise self._lost from None
            raise

    def _exchange(self, address: Address, question: HostRequest) -> list[Any]:
        connection = self._connection = self._connection or connect(
            address, structs.replace(self._run, lease=address.lease)
        )
        if self.plan is not self._plan_sent:
            connection.send(self.plan)
            self._plan_sent = self.plan
        connection.send(question)
        while True:
            response = connection.recv()
            if response.number != question.number:
                raise ConnectionError("it answered another question")
            for warning in response.warnings:
                self._cache.warn(warning)
            if response.results is not None:
                return list(response.results)
            self._provider.still_waiting(response.progress)


def connect(address: Address, first_message: object) -> Connection:
    from multiprocessing import connection

    from pytest_llmeval.system import services

    connected = connection.Connection(services.connect(address.socket, SILENCE_SECONDS))
    connection.answer_challenge(connected, address.key)
    connection.deliver_challenge(connected, address.key)
    connected.send(first_message)
    return connected


def ask_host(address: Address, command: Literal["status", "stop", "retire"]) -> HostStatus | None:
    """Give a host a command, and get its status, or `None` if it does not answer."""
    with contextlib.suppress(OSError, EOFError), connect(address, command) as connection:
        status: HostStatus = connection.recv()
        return status
    return None


def _why_the_host_is_gone(address: Address, error: BaseException) -> str:
    if isinstance(error, BlockingIOError):
        return f"the model host gave no sign of life for {SILENCE_SECONDS} s"
    message = "the model host died (killed, crashed or out of memory). Rerun to go on from here."
    with contextlib.suppress(OSError):
        if lines := Path(address.log).read_text("utf-8", errors="replace").strip().splitlines():
            message += " Its log ends:\n" + "\n".join(lines[-8:])
    return message

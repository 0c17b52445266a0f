"""A worker's side: answers from the cache where it can, and otherwise asks the host."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import structs

from pytest_llmeval.capture import api_models
from pytest_llmeval.capture.scope import Settle, left_alone
from pytest_llmeval.core.backend import Call, Weights
from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.errors import FatalError, LLMEvalError, ModelError
from pytest_llmeval.host.wire import (
    Address,
    HoldRequest,
    HostProvider,
    HostRequest,
    HostStatus,
    Plan,
    RunSetup,
)
from pytest_llmeval.system import services
from pytest_llmeval.system.cache import Cache
from pytest_llmeval.system.files import exclusive, write_atomically
from pytest_llmeval.system.serial import to_json

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

SILENCE_SECONDS = 60


class HostClient:
    """The `Backend` of every process but the host. Any thread may call it."""

    def __init__(
        self, provider: HostProvider, cache: Cache, run: RunSetup, calls: str = "live"
    ) -> None:
        self._calls = calls
        self.plan: Plan | None = None
        self.known_weights: dict[str, Weights | LLMEvalError] = {}
        self._provider = provider
        self._cache = cache
        self._run = run
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._address: Address | None = None
        self._idle: list[Connection] = []
        self._plan_sent: Plan | None = None
        self._lost: FatalError | None = None

    def weights(self, spec: str) -> Weights:
        if spec not in self.known_weights:
            try:
                self.known_weights[spec] = self._provider.weights(spec)
            except LLMEvalError as error:
                self.known_weights[spec] = error
        known = self.known_weights[spec]
        if isinstance(known, LLMEvalError):
            raise known
        return known

    def remember(self, key: str, ask: Callable[[], Reply]) -> Reply:
        if self._calls != "live":  # The code must really run, and make the calls that are recorded.
            return ask()
        reply: Reply | None = self._cache.get(key, Reply)
        if reply is None:
            reply = ask()
            if mask_secrets(reply) == reply:  # CI services keep and share the cache.
                self._cache.put(key, reply)
        return reply

    def warn(self, message: str) -> None:
        self._cache.warn(message)

    def remembers(self, key: str) -> bool:
        return self._calls == "live" and self._cache.get(key, bytes) is not None

    def memo(self, key: str, work: Callable[[], bytes]) -> bytes:
        found: bytes | None = self._cache.get(key, bytes)
        if found is None:
            found = work()
            self._cache.put(key, found)
        return found

    def once_all(self, key: str, ask: Callable[[], list[Reply]]) -> list[Reply]:
        with left_alone():  # On a remote worker, that starts the host.
            file = Path(self._provider.private_folder(), key)
        # The system releases the lock of a worker that crashes, so nobody waits for ever.
        with exclusive(file.with_suffix(".lock")):
            if not file.exists():
                try:
                    write_atomically(file, to_json(ask()))
                except ModelError as error:
                    write_atomically(file, to_json(str(error)))
                    raise
        outcome: list[Reply] | str = msgspec.json.decode(file.read_bytes(), type=list[Reply] | str)
        if isinstance(outcome, str):
            raise ModelError(outcome)
        return outcome

    def attempt(self, calls: Sequence[Call]) -> list[Any]:
        return api_models.attempt(calls, self._attempt, refresh=self._calls == "refresh")

    def _attempt(self, calls: Sequence[Call]) -> list[Any]:
        results = [
            self._cache.get(call.key, call.service.result_type, call.max_age) for call in calls
        ]
        missing = [call for call, result in zip(calls, results, strict=True) if result is None]
        if not missing:
            return results
        number, connection, plan = next(self._numbers), self._connection(), self.plan
        question = HostRequest(number, missing)
        messages = [question] if plan is self._plan_sent else [plan, question]
        fresh = iter(self._exchange(connection, number, messages))
        self._plan_sent = plan
        self._idle.append(connection)
        return [next(fresh) if result is None else result for result in results]

    def hold(self, name: str, most: float | None) -> Settle:
        """Set money aside in the run's budget, for a call that this process makes."""
        number, connection = next(self._numbers), self._connection()

        def ask(message: object) -> None:
            [refusal] = self._exchange(connection, number, [message])
            if refusal:
                self._idle.append(connection)
                raise refusal

        def settle(cost: float) -> None:
            ask(cost)
            self._idle.append(connection)

        ask(HoldRequest(number, name, most))
        return settle

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _connection(self) -> Connection:
        """One that no other thread is using, so that their calls can share the host's batches."""
        if self._lost:
            raise self._lost
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        with self._lock, left_alone():  # The host is no child of the application's.
            address = self._address = self._address or self._provider.host()
        with self._noting_loss():
            return connect(address, structs.replace(self._run, lease=address.lease))

    def _exchange(self, connection: Connection, number: int, messages: list[Any]) -> list[Any]:
        try:
            with self._noting_loss():
                for message in messages:
                    connection.send(message)
                while True:
                    response = connection.recv()
                    if response.number != number:
                        raise ConnectionError("it answered another question")
                    for warning in response.warnings:
                        self._cache.warn(warning)
                    if response.results is not None:
                        return list(response.results)
                    self._provider.still_waiting(response.progress)
        except BaseException:
            # After a timeout or Ctrl-C, the answer to this question could reach the next.
            connection.close()
            raise

    @contextlib.contextmanager
    def _noting_loss(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:  # A test's own alarm, which says nothing about the host.
            raise
        except (OSError, EOFError) as error:
            assert self._address is not None
            self._lost = FatalError(_why_the_host_is_gone(self._address, error))
            raise self._lost from None


def connect(address: Address, first_message: object) -> Connection:
    from multiprocessing import connection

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

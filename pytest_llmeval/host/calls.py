"""The loaded models, which all runs share, and the results of one run's calls."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from msgspec import structs

from pytest_llmeval.core.backend import Call, Engine, LocalService, RemoteService, RepeatedRequest
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import FatalError, LLMEvalError, ModelError
from pytest_llmeval.host.apis import ApiQueue
from pytest_llmeval.system.cache import Cache
from pytest_llmeval.system.serial import digest


def is_for_encoder(call: Call) -> bool:
    return isinstance(call.service, LocalService) and call.service.is_encoder


class ModelPool:
    """Keeps local models loaded from one run to the next."""

    def __init__(self) -> None:
        self.loading_seconds = 0.0
        self.engines: dict[LocalService, Engine] = {}
        self._users: dict[LocalService, set[object]] = {}

    def get(self, service: LocalService, user: object) -> Engine:
        """Load a model if need be. That drops the others of its kind that no run is using."""
        if service not in self.engines:
            for other in list(self.engines):
                if type(other) is type(service) and not self._users[other]:
                    self.drop(other)
            started = time.monotonic()
            self.engines[service] = service.load()
            self.loading_seconds += time.monotonic() - started
        self._users.setdefault(service, set()).add(user)
        return self.engines[service]

    def release(self, user: object) -> None:
        for users in self._users.values():
            users.discard(user)

    def drop(self, service: LocalService) -> None:
        if service in self.engines:
            self.engines.pop(service).close()


class CallStore:
    """Works on each call of one run once, and keeps its result: a value or an `LLMEvalError`."""

    def __init__(self, pool: ModelPool, cache: Cache, apis: ApiQueue) -> None:
        self.baseline_answers: Mapping[tuple[str, str], Sequence[str]] = {}
        """By the suite and id of their case."""
        self.pool = pool
        self._apis = apis
        self._started: set[str] = set()
        self._claimed: set[str] = set()
        self._cache = cache
        self._lock = threading.RLock()
        self._results: dict[str, Future[Any]] = {}
        self._broken: dict[LocalService, FatalError] = {}

    def result(self, call: Call) -> Future[Any]:
        with self._lock:
            if call.key not in self._results:
                future = self._results[call.key] = Future()
                cached = self._cache.get(call.key, call.service.result_type, call.max_age)
                if cached is not None:
                    future.set_result(cached)
            return self._results[call.key]

    def claim(self, call: Call) -> Future[Any]:
        """The result for a test. An API's error is given once: who asks again gets a new try."""
        with self._lock:
            future = self.result(call)
            if not isinstance(call.service, RemoteService):
                return future
            has_failed = future.done() and isinstance(future.result(), ModelError)
            if has_failed and call.key in self._claimed:
                del self._results[call.key]
                self._started.remove(call.key)
            self._claimed.add(call.key)
            return self.start(call)

    def start(self, call: Call) -> Future[Any]:
        """Send a call to its API, unless that has been done."""
        assert isinstance(call.service, RemoteService)
        with self._lock:
            future = self.result(call)
            if not future.done() and call.key not in self._started:
                self._started.add(call.key)
                self._apis.start(call.service, call.payload, lambda r: self._finish(call, r))
            return future

    def encode(self, calls: Sequence[Call]) -> None:
        """Run those that are for encoders, without a pause."""
        for _ in self.run_batches(list(filter(is_for_encoder, calls))):
            pass

    def run_batches(self, calls: Sequence[Call]) -> Iterator[float]:
        """Run the local calls that are not done, one batch for each model.

        It pauses after every step, and gives the share of the work that is done.
        """
        batches: dict[LocalService, dict[str, Call]] = {}
        for call in calls:
            if isinstance(call.service, LocalService) and not self.result(call).done():
                batches.setdefault(call.service, {})[call.key] = call
        total, earlier = sum(map(len, batches.values())), 0
        for service, batch in batches.items():
            for share in self._run_batch(service, list(batch.values())):
                yield (earlier + share * len(batch)) / total
            earlier += len(batch)

    def _run_batch(self, service: LocalService, batch: list[Call]) -> Iterator[float]:
        if service not in self._broken:
            try:
                engine = self.pool.get(service, self)
                for finished in engine.generate([self._payload(call) for call in batch]):
                    for position, result in finished:
                        self._finish(batch[position], result)
                        if isinstance(result, Reply) and result.text:
                            self._cache.put(_place(batch[position]), result.text)
                    yield engine.share_done
            except FatalError as error:
                self._broken[service] = error
                self.pool.drop(service)
        failure = self._broken.get(service, FatalError("the engine left a request unanswered"))
        for call in batch:
            self._finish(call, failure)

    def close(self) -> None:
        self.pool.release(self)
        self._apis.close()
        self._cache.close()

    def _payload(self, call: Call) -> Any:
        """Add what was answered in this place before, for the engine to draft from."""
        if not isinstance(call.payload, Request):
            return call.payload
        last = self._cache.get(_place(call), str)
        earlier = tuple(filter(None, [last, *self.baseline_answers.get(call.case, ())]))
        return RepeatedRequest(**structs.asdict(call.payload), earlier=earlier)

    def _finish(self, call: Call, result: object) -> None:
        future = self.result(call)
        if future.done():  # An encoder's call may have been answered while its batch paused.
            return
        if call.max_age and not isinstance(result, LLMEvalError):
            self._cache.put(call.key, result)
        future.set_result(result)


def _place(call: Call) -> str:
    """The key of a model's last answer in one turn of a case, which editing the case keeps."""
    turn = sum(message.role != "system" for message in call.payload.messages)
    asker = call.case if any(call.case) else call.payload.prompt
    return digest("last answer", call.service, asker, turn, call.payload.sample)

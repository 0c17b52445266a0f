"""The loaded models, which all runs share, and the results of one run's calls."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from msgspec import structs

from pytest_llmeval.core.backend import Call, EncoderService, RemoteService, Service
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import FatalError, LLMEvalError, ModelError
from pytest_llmeval.host.apis import ApiQueue
from pytest_llmeval.models.local.model import RepeatedRequest
from pytest_llmeval.system.cache import Cache
from pytest_llmeval.system.serial import digest

ENCODER_STEP = 32
"""The most calls that an encoder gets at once."""


class ModelPool:
    """Keeps local models loaded from one run to the next."""

    def __init__(self) -> None:
        self.loading_seconds = 0.0
        self.loaded: dict[Service, Callable[[Any], Any]] = {}
        self._users: dict[Service, set[object]] = {}

    def get(self, service: Service, user: object) -> Callable[[Any], Any]:
        """Load a model if need be. That drops the others of its kind that no run is using."""
        assert not isinstance(service, RemoteService)
        if service not in self.loaded:
            for other in [
                s for s in self.loaded if type(s) is type(service) and not self._users[s]
            ]:
                self.drop(other)
            started = time.monotonic()
            self.loaded[service] = service.load()
            self.loading_seconds += time.monotonic() - started
        self._users.setdefault(service, set()).add(user)
        return self.loaded[service]

    def release(self, user: object) -> None:
        for users in self._users.values():
            users.discard(user)

    def drop(self, service: Service) -> None:
        """Forget a model, and close its engine: Python would not free llama.cpp's memory."""
        if close := getattr(self._engine(service), "close", None):
            close()
        self.loaded.pop(service, None)

    def is_reproducible(self, service: Service) -> bool:
        """Whether a model is loaded, and known to answer the same whatever shares a batch."""
        return getattr(self._engine(service), "is_reproducible", False)

    def share_done(self, service: Service) -> float | None:
        """How far a model has got with its batch, by tokens. Not every engine tells."""
        return getattr(self._engine(service), "share_done", None)

    def _engine(self, service: Service) -> object:
        return getattr(self.loaded.get(service), "__self__", None)


class CallStore:
    """Works on each call of one run once, and keeps its result: a value or an `LLMEvalError`."""

    def __init__(self, pool: ModelPool, cache: Cache, apis: ApiQueue) -> None:
        self.baseline_answers: Mapping[tuple[str, str], Sequence[str]] = {}
        """By the suite and id of their case."""
        self._pool = pool
        self._apis = apis
        self._started: set[str] = set()
        self._claimed: set[str] = set()
        self._cache = cache
        self._lock = threading.RLock()
        self._results: dict[str, Future[Any]] = {}
        self._broken: dict[Service, FatalError] = {}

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
            if (
                call.key in self._claimed
                and future.done()
                and isinstance(future.result(), ModelError)
            ):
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
        for _ in self.encode_in_steps(calls):
            pass

    def encode_in_steps(self, calls: Sequence[Call]) -> Iterator[None]:
        """Run those that are for encoders. During a pause, others may finish some of them."""
        calls = [call for call in calls if isinstance(call.service, EncoderService)]
        for start in range(0, len(calls), ENCODER_STEP):
            for service, batch in self._undone(calls[start : start + ENCODER_STEP]).items():
                try:
                    results = self._load(service)([call.payload for call in batch])
                except LLMEvalError as error:
                    results = [error] * len(batch)
                for call, result in zip(batch, results, strict=True):
                    self._finish(call, result)
            yield

    def run_batches(self, calls: Sequence[Call]) -> Iterator[float]:
        """Run those that are not done, one batch for each model.

        It pauses after every step, and gives the share of the work that is done.
        """
        batches = self._undone(calls)
        total, earlier = sum(map(len, batches.values())), 0
        for service, batch in batches.items():
            try:
                answered = 0
                for finished in self._load(service)(list(map(self._payload, batch))):
                    for position, result in finished:
                        self._finish(batch[position], result)
                        self._keep_answer(batch[position], result)
                    answered += len(finished)
                    share = self._pool.share_done(service) or answered / len(batch)
                    yield (earlier + share * len(batch)) / total
                failure = FatalError("the engine left a request unanswered")
            except FatalError as error:
                failure = self._broken[service] = error
                self._pool.drop(service)
            for call in batch:
                if not self.result(call).done():
                    self._finish(call, failure)
            earlier += len(batch)

    @property
    def loading_seconds(self) -> float:
        return self._pool.loading_seconds

    def close(self) -> None:
        self._pool.release(self)
        self._apis.close()

    def _payload(self, call: Call) -> Any:
        """Add what was answered in this place before, for the engine to draft from."""
        if not isinstance(call.payload, Request):
            return call.payload
        last = self._cache.get(_place(call), str)
        earlier = tuple(filter(None, [last, *self.baseline_answers.get(call.case, ())]))
        if not earlier:
            return call.payload
        return RepeatedRequest(**structs.asdict(call.payload), earlier=earlier)

    def _keep_answer(self, call: Call, result: object) -> None:
        if isinstance(result, Reply) and result.text:
            self._cache.put(_place(call), result.text)

    def _undone(self, calls: Sequence[Call]) -> dict[Service, list[Call]]:
        by_key: dict[Service, dict[str, Call]] = {}
        for call in calls:
            if not self.result(call).done():
                by_key.setdefault(call.service, {})[call.key] = call
        return {service: list(own.values()) for service, own in by_key.items()}

    def _load(self, service: Service) -> Callable[[Any], Any]:
        """Get a model from the pool, unless it has failed for good in this run."""
        if service not in self._broken:
            try:
                return self._pool.get(service, self)
            except FatalError as error:
                self._broken[service] = error
        raise self._broken[service]

    def _finish(self, call: Call, result: object) -> None:
        future = self.result(call)
        if call.max_age and not isinstance(result, LLMEvalError):
            self._cache.put(call.key, result)
        future.set_result(result)


def _place(call: Call) -> str:
    """The key of a model's last answer in one turn of a case, which editing the case keeps."""
    turn = sum(message.role != "system" for message in call.payload.messages)
    asker = call.case if any(call.case) else call.payload.prompt
    return digest("last answer", call.service, asker, turn, call.payload.sample)

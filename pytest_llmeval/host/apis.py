"""Calls to APIs: so many at a time, so many tries, and so many dollars."""

import math
import queue
import random
import threading
import time
from collections.abc import Callable, Mapping

from pytest_llmeval.core.backend import ApiLimits, RemoteService
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.result import reaches
from pytest_llmeval.errors import (
    ContextOverflowError,
    CostLimitError,
    FatalError,
    LLMEvalError,
    ModelError,
    TransientError,
)

_FIRST_BACKOFF_SECONDS = 0.5
_SHORT_WAIT_SECONDS = 60
"""A provider that asks for no more than this never stops the run."""
_MOST_SLOWDOWNS = 10
_FIRST_GAP_SECONDS = 0.25
_RECOVERY = 0.9
"""What is left of the gap after each success."""

_Tasks = queue.SimpleQueue[Callable[[], None] | None]


class Budget:
    """Keeps a run within its cost limit, by setting aside the most that each try can cost."""

    def __init__(self, limit: float | None) -> None:
        self.limit = math.inf if limit is None else limit
        self._spent = 0.0
        self._held: list[float] = []
        self._changed = threading.Condition()

    def hold(self, name: str, most: float | None, patience: float | None = None) -> bool:
        """Set aside the most that a call can cost. `False` says that there is no room yet."""
        if most is None:
            raise FatalError(
                f"the price of {name} is unknown, so the cost limit cannot be kept. Name the"
                " model in the settings, and give it price = {input = ..., output = ...}"
            )
        with self._changed:
            while most and self._spent + sum(self._held) + most > self.limit:
                if not self._held:
                    raise CostLimitError(
                        f"stopped at the cost limit of ${self.limit:g}: ${self._spent:.4f} is"
                        f" spent, and the next call could cost ${most:.4f}. Raise"
                        " --llmeval-max-cost, or lower max_tokens."
                    )
                if not self._changed.wait(patience):
                    return False
            self._held.append(most)
        return True

    def settle(self, held: float, cost: float) -> CostLimitError | None:
        """Pay for a call. An application's may cost more than we could know, and end the run."""
        with self._changed:
            self._held.remove(held)
            self._spent += cost
            self._changed.notify_all()
            if reaches(self.limit, self._spent):
                return None
            return CostLimitError(
                f"stopped at the cost limit of ${self.limit:g}: the application's calls have taken"
                f" the run's cost to ${self._spent:.4f}. Raise --llmeval-max-cost."
            )


class Pacer:
    """Spaces one model's tries. All of the host's threads share it, and so all workers do."""

    def __init__(self, limits: ApiLimits) -> None:
        self.slowdowns = 0
        """How often it has slowed down since the last success."""
        self._least_gap = 60 / (limits.requests_per_minute or math.inf)
        self._most_gap = limits.max_retry_after
        self._gap = 0.0
        self._next_start = self._slowed_at = -math.inf
        self._turn = threading.Lock()
        self._state = threading.Lock()

    def wait(self) -> float:
        """Return when a try may start, with the time."""
        with self._turn:
            while True:
                with self._state:
                    now = time.monotonic()
                    left = self._next_start - now
                    if left <= 0:
                        self._next_start = now + max(self._least_gap, self._gap)
                        return now
                time.sleep(left)

    def slow_down(self, started: float, pause: float) -> None:
        """Hold every try back for `pause` seconds, and widen the gap between the later ones."""
        with self._state:
            now = time.monotonic()
            self._next_start = max(self._next_start, now + pause)
            if started >= self._slowed_at:  # The tries that were under way together count once.
                self._gap = min(max(2 * self._gap, _FIRST_GAP_SECONDS), self._most_gap)
                self._slowed_at = now
                self.slowdowns += 1

    def speed_up(self) -> None:
        with self._state:
            self._gap *= _RECOVERY
            self.slowdowns = 0


class ApiQueue:
    """Makes one run's API calls, with that run's keys and within its budget."""

    def __init__(self, max_cost: float | None, environment: Mapping[str, str]) -> None:
        self.budget = Budget(max_cost)
        self._environment = environment
        self._closed = False
        self._lock = threading.Lock()
        self._loading = threading.Lock()
        self._pacers: dict[RemoteService, Pacer] = {}
        self._queues: dict[RemoteService | None, _Tasks] = {}
        self._clients: dict[RemoteService, Callable[[Request], Reply] | FatalError] = {}

    def start(
        self, service: RemoteService, request: Request, finish: Callable[[object], None]
    ) -> None:
        owner = None if service.limits.shared else service
        with self._lock:
            if owner not in self._queues:
                self._queues[owner] = queue.SimpleQueue()
                # Plain threads, since a pool would swallow a crash and leave a test waiting.
                for _ in range(service.limits.max_concurrency):
                    threading.Thread(target=_work, args=[self._queues[owner]], daemon=True).start()
            self._queues[owner].put(lambda: finish(self._outcome(service, request)))

    def close(self) -> None:
        """Make no more calls, and let the threads end."""
        with self._lock:
            self._closed = True
            for tasks in self._queues.values():
                tasks.put(None)

    def _outcome(self, service: RemoteService, request: Request) -> Reply | LLMEvalError:
        try:
            return self._with_retries(service, request)
        except FatalError as error:
            self._clients[service] = error
            return error
        except LLMEvalError as error:
            return error

    def _with_retries(self, service: RemoteService, request: Request) -> Reply:
        limits, tries = service.limits, 0
        with self._lock:
            pacer = self._pacers.setdefault(service, Pacer(limits))
        while True:
            tries += 1
            self._client(service)  # One that has failed for good need not wait for its turn.
            started = pacer.wait()
            try:
                reply = self._try(service, request)
            except TransientError as error:
                wait = _seconds_to_wait(error, tries, limits)
                if error.rate_limited:
                    pacer.slow_down(started, wait)
                if tries <= limits.max_retries:
                    time.sleep(wait)
                elif pacer.slowdowns < _MOST_SLOWDOWNS:
                    raise ModelError(f"{error} (tries: {tries})") from None
                else:
                    raise FatalError(
                        f"{error}. It still takes no call after {pacer.slowdowns} slowdowns in a"
                        " row. Check the account's limits."
                    ) from None
            else:
                pacer.speed_up()
                return reply

    def _try(self, service: RemoteService, request: Request) -> Reply:
        most = 0.0 if self.budget.limit == math.inf else service.most_cost(request)
        self.budget.hold(service.name, most)
        cost = held = most or 0.0
        try:
            # Looked up again, since the service may have failed for good during the wait.
            reply = self._client(service)(request)
            cost = held if reply.cost is None else reply.cost
        except (TransientError, FatalError, ContextOverflowError) as error:
            cost = held if isinstance(error, TransientError) and error.billed else 0.0
            raise
        finally:
            self.budget.settle(held, cost)
        return reply

    def _client(self, service: RemoteService) -> Callable[[Request], Reply]:
        if self._closed:
            raise FatalError("the run has ended")
        with self._loading:
            if service not in self._clients:
                self._clients[service] = service.load(self._environment)
        client = self._clients[service]
        if isinstance(client, FatalError):
            raise client
        return client


def _seconds_to_wait(error: TransientError, tries: int, limits: ApiLimits) -> float:
    """Give the wait before the next try, or stop the run if all the tries cannot last it out."""
    asked = error.retry_after
    if asked is None:
        backoff = _FIRST_BACKOFF_SECONDS * 2.0 ** (tries - 1) * random.uniform(0.5, 1)
        return min(backoff, limits.max_retry_after)
    if asked > max(_SHORT_WAIT_SECONDS, limits.max_retry_after * limits.max_retries):
        raise FatalError(
            f"{error}. It asks for a wait of {asked:.0f} s ({asked / 60:.0f} minutes). Run again"
            " after that, or raise max_retry_after."
        ) from None
    return min(max(0.0, asked), limits.max_retry_after)


def _work(tasks: _Tasks) -> None:
    while task := tasks.get():
        task()
    tasks.put(None)  # For the next thread.

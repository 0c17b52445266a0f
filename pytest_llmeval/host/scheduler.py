"""The host's state: a pool of models, a session for each run, and the one thread that computes."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NoReturn

from pytest_llmeval.core.backend import BatchService, Call, SingleService
from pytest_llmeval.host.apis import ApiQueue
from pytest_llmeval.host.calls import CallStore, ModelPool
from pytest_llmeval.host.lookahead import LookAhead
from pytest_llmeval.host.wire import Plan, RunSetup
from pytest_llmeval.system.cache import Cache

Task = Callable[[], None]


class HostSession:
    """All that belongs to one run: its plan, budget, keys and results."""

    def __init__(self, run: RunSetup, pool: ModelPool, later: Callable[[Task], None]) -> None:
        self.cache = Cache(run.cache_folder, run.run_id)
        self._environment = run.environment
        self._store = CallStore(pool, self.cache, ApiQueue(run.max_cost, run.environment))
        self._later = later
        self._waiting: deque[tuple[int | None, list[Call]]] = deque()
        self._plan_number = -1
        self._lookahead: LookAhead | None = None

    def adopt(self, plan: Plan) -> None:
        self._later(lambda: self._adopt(plan))

    def submit(self, calls: Sequence[Call]) -> list[Future[Any]]:
        """Queue a worker's calls. The thread that serves that worker calls this."""
        results = [self._store.claim(call) for call in calls]
        worker = threading.get_ident()
        self._later(lambda: self._receive(worker, calls))
        return results

    def awaited_work(self) -> Iterator[None] | None:
        """The work that a test waits for: its block, or else its own calls, alone."""
        while self._waiting:
            job, calls = self._waiting[0]
            if not all(self._store.result(call).done() for call in calls):
                block = self._lookahead.work_for(job) if self._lookahead else None
                return block or self._store.run_batches(calls)
            self._waiting.popleft()
        return None

    def work_ahead(self) -> Iterator[None] | None:
        return self._lookahead.next_work() if self._lookahead else None

    def _adopt(self, plan: Plan) -> None:
        if plan.number > self._plan_number:
            self._plan_number = plan.number
            self._lookahead = LookAhead(plan, self._store, self._environment, self._later)

    def _receive(self, worker: int, calls: Sequence[Call]) -> None:
        job = self._lookahead.job_of(calls[0]) if self._lookahead else None
        if self._lookahead and job is not None:
            self._lookahead.follow(worker, job)
        for call in calls:
            if isinstance(call.service, SingleService):
                self._store.run_single(call)
        if batched := [call for call in calls if isinstance(call.service, BatchService)]:
            self._waiting.append((job, batched))


class Scheduler:
    """Runs all local models on one thread, so that torch's threads never run against llama.cpp's.

    Which worker asks first decides the order of the blocks, but never what is in a batch.
    """

    def __init__(self) -> None:
        self._pool = ModelPool()
        self._sessions: dict[str, HostSession] = {}
        self._opening = threading.Lock()
        self._inbox: queue.SimpleQueue[Task] = queue.SimpleQueue()

    def session(self, run: RunSetup) -> HostSession:
        """The session of this run, which the first of its workers to connect opens."""
        with self._opening:
            if run.run_id not in self._sessions:
                self._sessions[run.run_id] = HostSession(run, self._pool, self._inbox.put)
            return self._sessions[run.run_id]

    def work_forever(self) -> NoReturn:
        while True:
            self._read_inbox()
            if (work := self._next_work()) is None:
                self._inbox.get()()
                continue
            # Work is never broken off for other work: that would change its batches.
            for _ in work:
                self._read_inbox()

    def _read_inbox(self) -> None:
        while not self._inbox.empty():
            self._inbox.get()()

    def _next_work(self) -> Iterator[None] | None:
        sessions = list(self._sessions.values())
        sources = [*(s.awaited_work for s in sessions), *(s.work_ahead for s in sessions)]
        return next(filter(None, (source() for source in sources)), None)

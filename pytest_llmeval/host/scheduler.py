"""The host's state: a pool of models, a session for each run, and the one thread that computes."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NoReturn

from pytest_llmeval.core.backend import BatchService, Call
from pytest_llmeval.host.apis import ApiQueue
from pytest_llmeval.host.calls import CallStore, ModelPool
from pytest_llmeval.host.lookahead import LookAhead
from pytest_llmeval.host.wire import Plan, Progress, RunSetup
from pytest_llmeval.system.cache import Cache

Task = Callable[[], None]


class HostSession:
    """All that belongs to one run: its plan, budget, keys and results."""

    def __init__(self, run: RunSetup, pool: ModelPool, later: Callable[[Task], None]) -> None:
        self.cache = Cache(run.cache_folder, run.run_id)
        self.ended = False
        self._environment = run.environment
        self._pool = pool
        self.apis = ApiQueue(run.max_cost, run.environment)
        self._store = CallStore(pool, self.cache, self.apis)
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

    def awaited_work(self) -> Iterator[object] | None:
        """The work that a test waits for: its block, or else its own calls."""
        while self._waiting:
            job, calls = self._waiting[0]
            if not all(self._store.result(call).done() for call in calls):
                block = self._lookahead.work_for(job) if self._lookahead else None
                return block or self._store.run_batches([*calls, *self._companions(calls)])
            self._waiting.popleft()
        return None

    def _companions(self, calls: Sequence[Call]) -> Iterator[Call]:
        """Other tests' unplanned calls to these models, where timing cannot change an answer."""
        services = set(filter(self._pool.is_reproducible, (call.service for call in calls)))
        others = (call for job, own in self._waiting if job is None for call in own)
        return (call for call in others if call.service in services)

    def work_ahead(self) -> Iterator[object] | None:
        return self._lookahead.next_work() if self._lookahead else None

    @property
    def progress(self) -> Progress | None:
        return self._lookahead.progress if self._lookahead else None

    def end(self) -> None:
        """Stop working for this run. Its workers' connections close at their next heartbeat."""
        self.ended = True
        self._later(self._store.close)
        self._later(self.cache.close)

    def _adopt(self, plan: Plan) -> None:
        if plan.number > self._plan_number:
            self._plan_number = plan.number
            self._store.baseline_answers = plan.baseline_answers
            self._lookahead = LookAhead(plan, self._store, self._environment, self._later)

    def _receive(self, worker: int, calls: Sequence[Call]) -> None:
        job = self._lookahead.job_of(calls[0]) if self._lookahead else None
        if self._lookahead and job is not None:
            self._lookahead.follow(worker, job)
        self._store.encode(calls)
        if batched := [call for call in calls if isinstance(call.service, BatchService)]:
            self._waiting.append((job, batched))


class Scheduler:
    """Runs all local models on one thread, so that torch's threads never run against llama.cpp's.

    Which worker asks first decides the order of the blocks, but never an answer.
    """

    def __init__(self) -> None:
        self.pool = ModelPool()
        self._sessions: dict[tuple[str, str], HostSession] = {}
        self._ended_leases: set[str] = set()
        self._opening = threading.Lock()
        self._inbox: queue.SimpleQueue[Task] = queue.SimpleQueue()

    def session(self, run: RunSetup) -> HostSession | None:
        """Give the session of a run, which its first worker opens, or `None` if it has ended."""
        with self._opening:
            key = (run.lease, run.run_id)
            if key not in self._sessions and run.lease not in self._ended_leases:
                self._sessions[key] = HostSession(run, self.pool, self._inbox.put)
            return self._sessions.get(key)

    def end_sessions(self, lease: str) -> None:
        with self._opening:
            self._ended_leases.add(lease)
            for key in [key for key in self._sessions if key[0] == lease]:
                self._sessions.pop(key).end()

    def work_forever(self) -> NoReturn:
        while True:
            self._read_inbox()
            if (found := self._next_work()) is None:
                self._inbox.get()()
                continue
            # Work is never broken off for other work: that would change its batches.
            session, work = found
            for _ in work:
                self._read_inbox()
                if session.ended:
                    break
            del found, work  # What is left of it frees its memory before a model can be dropped.

    def _read_inbox(self) -> None:
        while not self._inbox.empty():
            self._inbox.get()()

    def _next_work(self) -> tuple[HostSession, Iterator[object]] | None:
        """What a test of any run waits for goes before work ahead."""
        sessions = list(self._sessions.values())
        sources = (HostSession.awaited_work, HostSession.work_ahead)
        return next(
            ((s, work) for source in sources for s in sessions if (work := source(s))), None
        )

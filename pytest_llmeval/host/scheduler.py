"""The host's state: a pool of models, a session for each run, and the one thread that computes."""

import contextlib
import os
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NoReturn

from pytest_llmeval.core.backend import Call, LocalService
from pytest_llmeval.host.apis import ApiQueue
from pytest_llmeval.host.calls import CallStore, ModelPool
from pytest_llmeval.host.lookahead import LookAhead
from pytest_llmeval.host.wire import HostStatus, Lease, Plan, Progress, RunSetup
from pytest_llmeval.system.cache import Cache

_FIRST_LEASE_SECONDS = 60.0

Task = Callable[[], None]


class HostSession:
    """All that belongs to one run: its plan, budget, keys and results."""

    def __init__(self, run: RunSetup, pool: ModelPool, later: Callable[[Task], None]) -> None:
        self.cache = Cache(run.cache_folder, run.run_id)
        self.ended = False
        self._environment = run.environment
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
        engines = self._store.pool.engines.items()
        services = {call.service for call in calls}
        services &= {service for service, engine in engines if engine.is_reproducible}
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
        self._waiting.append((job, [c for c in calls if isinstance(c.service, LocalService)]))


class Scheduler:
    """Runs all local models on one thread, so that torch's threads never run against llama.cpp's.

    Which worker asks first decides the order of the blocks, but never an answer.
    """

    def __init__(self) -> None:
        self._pool = ModelPool()
        self._inbox: queue.SimpleQueue[Task] = queue.SimpleQueue()
        self._sessions: dict[tuple[str, str], HostSession] = {}
        self._leases: Counter[str] = Counter()
        self._deadline = time.monotonic() + _FIRST_LEASE_SECONDS
        self._retired = False
        self._changed = threading.Condition()

    def session(self, run: RunSetup) -> HostSession | None:
        """Give the session of a run, which its first worker opens, or `None` if it has ended."""
        with self._changed:
            if run.lease and not self._leases[run.lease]:
                return None
            key = (run.lease, run.run_id)
            if key not in self._sessions:
                self._sessions[key] = HostSession(run, self._pool, self._inbox.put)
            return self._sessions[key]

    @contextlib.contextmanager
    def leased(self, lease: Lease) -> Iterator[bool]:
        """Count a run in for the block, and give whether the host will stay for it."""
        with self._changed:
            self._leases[lease.id] += 1
            granted = not self._retired
        try:
            yield granted
        finally:
            with self._changed:
                self._leases[lease.id] -= 1
                for key in list(self._sessions):
                    if not self._leases[key[0]]:
                        self._sessions.pop(key).end()
                self._deadline = time.monotonic() + lease.keep_warm
                self._changed.notify()

    def retire(self) -> None:
        """Grant no more leases, and wait for none."""
        with self._changed:
            self._retired = True
            self._changed.notify()

    def wait_until_idle(self) -> None:
        """Return when no run holds a lease, and none has come in time."""
        with self._changed:
            while self._leases.total() or self._seconds_left():
                self._changed.wait(None if self._leases.total() else self._seconds_left())
            self._retired = True

    def status(self) -> HostStatus:
        with self._changed:
            models, loading = len(self._pool.engines), self._pool.loading_seconds
            return HostStatus(
                os.getpid(), models, loading, self._leases.total(), self._seconds_left()
            )

    def _seconds_left(self) -> float:
        return 0.0 if self._retired else max(0.0, self._deadline - time.monotonic())

    def work_forever(self) -> NoReturn:
        while True:
            self._read_inbox()
            found = self._next_work()
            if found is None:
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
        for source in (HostSession.awaited_work, HostSession.work_ahead):
            for session in sessions:
                if work := source(session):
                    return session, work
        return None

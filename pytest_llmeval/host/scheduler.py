"""Decides what the host's one computing thread does next."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NoReturn

from pytest_llmeval.core.backend import BatchService, Call, SingleService
from pytest_llmeval.host.calls import CallStore
from pytest_llmeval.host.lookahead import LookAhead
from pytest_llmeval.host.wire import HostRequest, Plan


class Scheduler:
    """All local models run on one thread, so torch's threads never run against llama.cpp's.

    Which worker asks first decides the order of the blocks, but never what is in a batch.
    """

    def __init__(self, store: CallStore) -> None:
        self._store = store
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._waiting: deque[tuple[int | None, list[Call]]] = deque()
        self._plan_number = -1
        self._lookahead: LookAhead | None = None

    def adopt(self, plan: Plan) -> None:
        self._inbox.put(lambda: self._adopt(plan))

    def submit(self, question: HostRequest) -> list[Future[Any]]:
        """Called by the thread that serves one worker."""
        results = [self._store.claim(call) for call in question.calls]
        worker = threading.get_ident()
        self._inbox.put(lambda: self._receive(worker, question))
        return results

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

    def _adopt(self, plan: Plan) -> None:
        if plan.number > self._plan_number:
            self._plan_number = plan.number
            self._lookahead = LookAhead(plan, self._store, self._inbox.put)

    def _receive(self, worker: int, question: HostRequest) -> None:
        if self._lookahead and question.job is not None:
            self._lookahead.follow(worker, question.job)
        for call in question.calls:
            if isinstance(call.service, SingleService):
                self._store.run_single(call)
        if batched := [call for call in question.calls if isinstance(call.service, BatchService)]:
            self._waiting.append((question.job, batched))

    def _next_work(self) -> Iterator[None] | None:
        """What a test waits for goes first: its block, or else its own calls, alone."""
        while self._waiting:
            job, calls = self._waiting[0]
            if not all(self._store.result(call).done() for call in calls):
                block = self._lookahead.work_for(job) if self._lookahead else None
                return block or self._store.run_batches(calls)
            self._waiting.popleft()
        return self._lookahead.next_work() if self._lookahead else None

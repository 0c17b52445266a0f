"""Decides what the host's one computing thread does next."""

from __future__ import annotations

import queue
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any, NoReturn

from pytest_llmeval.cache import Cache
from pytest_llmeval.host.ledger import Ledger
from pytest_llmeval.host.lookahead import LookAhead
from pytest_llmeval.host.wire import Plan, Question
from pytest_llmeval.protocols import SingleService


class Scheduler:
    """All models run on one thread, so torch's threads never run against llama.cpp's.

    Which worker asks first decides the order of the blocks, but never what is in a batch.
    """

    def __init__(self, cache: Cache) -> None:
        self._ledger = Ledger(cache)
        self._inbox: queue.SimpleQueue[Plan | Question] = queue.SimpleQueue()
        self._waiting: deque[Question] = deque()
        self._plan_number = -1
        self._lookahead: LookAhead | None = None

    def adopt(self, plan: Plan) -> None:
        self._inbox.put(plan)

    def submit(self, question: Question) -> list[Future[Any]]:
        results = [self._ledger.result(call) for call in question.calls]
        if not all(result.done() for result in results):
            self._inbox.put(question)
        return results

    def work_forever(self) -> NoReturn:
        while True:
            self._read_inbox()
            if (work := self._next_work()) is None:
                self._receive(self._inbox.get())
                continue
            # Work is never broken off for other work: that would change its batches.
            for _ in work:
                self._read_inbox()

    def _read_inbox(self) -> None:
        while not self._inbox.empty():
            self._receive(self._inbox.get())

    def _receive(self, message: Plan | Question) -> None:
        if isinstance(message, Question):
            for call in message.calls:
                if isinstance(call.service, SingleService):
                    self._ledger.run_single(call)
            self._waiting.append(message)
        elif message.number > self._plan_number:
            self._plan_number = message.number
            self._lookahead = LookAhead(message, self._ledger)

    def _next_work(self) -> Iterator[None] | None:
        """What a test waits for goes first: its block, or else its own calls, alone."""
        while self._waiting:
            question = self._waiting[0]
            if not all(self._ledger.result(call).done() for call in question.calls):
                block = self._lookahead.work_for(question.job) if self._lookahead else None
                return block or self._ledger.run_batches(question.calls)
            self._waiting.popleft()
        return self._lookahead.next_work() if self._lookahead else None

"""Working ahead of the tests, in batches that depend on the list of cases alone.

The host rehearses each case of a block with the same code that its test will run. A rehearsal
stops at the first call that a batched model has yet to answer. Those calls are run together, and
the cases are rehearsed again, until none is left waiting. So a model made of models is batched
stage by stage without knowing of it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_llmeval import models
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.exchange import Reply, Request
from pytest_llmeval.host.ledger import Ledger
from pytest_llmeval.host.wire import Job, Plan
from pytest_llmeval.models.catalog import Catalog
from pytest_llmeval.protocols import Call, Model, SingleService, Weights
from pytest_llmeval.registry import Registry

BLOCK_SIZE = 64


class _Waiting(BaseException):
    """Not an `Exception`, so that code which handles a model's errors lets it through."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self.calls = calls


class _LeftToWorker(BaseException):
    """The case has reached something that only its test may do."""


class _WorkerModel(Model):
    def answer(self, request: Request) -> Reply:
        raise _LeftToWorker


class _Rehearsal:
    """The `Backend` of models in the host."""

    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self._weights = plan.weights
        self._ledger = ledger

    def weights(self, spec: str) -> Weights:
        if spec not in self._weights:
            raise _LeftToWorker
        if isinstance(known := self._weights[spec], LLMEvalError):
            raise known
        return known

    def remember(self, key: str, ask: Callable[[], Reply]) -> Reply:
        raise _LeftToWorker

    def attempt(self, calls: Sequence[Call]) -> list[Any]:
        for call in calls:
            if isinstance(call.service, SingleService):
                self._ledger.run_single(call)
        if waiting := [call for call in calls if not self._ledger.result(call).done()]:
            raise _Waiting(waiting)
        return [self._ledger.result(call).result() for call in calls]


class LookAhead:
    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self._ledger = ledger
        backend = _Rehearsal(plan, ledger)
        self._catalog = Catalog(Path(plan.root), plan.settings, _registry(plan), backend)
        self._block_of: dict[int, int] = {}
        self._unworked: dict[int, list[Job]] = {}
        self._cut_into_blocks(plan.jobs)

    def work_for(self, job: int | None) -> Iterator[None] | None:
        """The work on the block of `job`, unless that has been started before."""
        block = None if job is None else self._block_of.get(job)
        return self._work(self._unworked.pop(block)) if block in self._unworked else None

    def next_work(self) -> Iterator[None] | None:
        return self.work_for(min(self._unworked, default=None))

    def _cut_into_blocks(self, jobs: Sequence[Job]) -> None:
        """A block has one model, and is known by the place of its first job."""
        for spec in dict.fromkeys(job.spec for job in jobs):
            model = self._catalog.build(spec)
            own = {place: job for place, job in enumerate(jobs) if job.spec == spec}
            with contextlib.suppress(_LeftToWorker, _Waiting, LLMEvalError):
                model.expect([job.request for job in own.values()])
            block_of: dict[Request, int] = {}
            block = 0
            for place, job in own.items():
                request = model.canonical(job.request)
                if request not in block_of:
                    block = place if len(block_of) % BLOCK_SIZE == 0 else block
                    block_of[request] = block
                self._block_of[place] = block_of[request]
                self._unworked.setdefault(block_of[request], []).append(job)

    def _work(self, jobs: list[Job]) -> Iterator[None]:
        while jobs:
            waiting = [(job, calls) for job in jobs if (calls := self._rehearse(job))]
            yield from self._ledger.run_batches([call for _, calls in waiting for call in calls])
            jobs = [job for job, _ in waiting]

    def _rehearse(self, job: Job) -> Sequence[Call]:
        """The calls that `job` waits for. An error will be met again, and shown, by its test."""
        try:
            self._catalog.build(job.spec).answer(job.request)
        except _Waiting as waiting:
            return waiting.calls
        except (_LeftToWorker, LLMEvalError):
            pass
        return ()


def _registry(plan: Plan) -> Registry:
    registry = Registry()
    models.register(registry)
    for kind in plan.model_kinds:
        if kind in models.WORKER_KINDS or kind not in registry.model_kinds:
            registry.model_kinds[kind] = lambda _: _WorkerModel()
    return registry

"""Running a case in the host, with the same code as its test, to learn what it will ask for."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from pytest_llmeval import models
from pytest_llmeval.checks.scoring import grade
from pytest_llmeval.core.backend import Call, RemoteService, SingleService, Weights
from pytest_llmeval.core.case import Answer
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.engine.conversation import Conversation, refuse_oversized
from pytest_llmeval.engine.measuring import fixed_reader, measures
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.host.calls import CallStore
from pytest_llmeval.host.scorers import make_scorers
from pytest_llmeval.host.wire import Plan, PlannedCase
from pytest_llmeval.models import router as routing
from pytest_llmeval.models.catalog import Catalog


class _Waiting(BaseException):
    """Not an `Exception`, so that code which handles a model's errors lets it through."""

    def __init__(self, calls: Sequence[Call] = ()) -> None:
        self.calls = calls
        """Empty when the case has reached something that only its test may do."""


class _WorkerModel(Model):
    def answer(self, request: Request) -> Reply:
        raise _Waiting


class DryRun:
    """Also the `Backend` of the models that it makes."""

    def __init__(self, plan: Plan, store: CallStore) -> None:
        self._weights = plan.weights
        self._store = store
        self._settings = plan.settings
        self._stop_at_apis = False
        self._catalog = Catalog(Path(plan.root), plan.settings, _registry(plan), self, os.environ)
        self._scorers = make_scorers(plan.settings, self._catalog, self)

    def model(self, spec: str, requests: Sequence[Request]) -> Model:
        model = self._catalog.build(spec)
        with contextlib.suppress(_Waiting, LLMEvalError):
            model.expect(requests)
        return model

    def awaited(self, job: PlannedCase, *, stop_at_apis: bool) -> Sequence[Call]:
        """The calls that `job` needs next. An error will be met again, and shown, by its test.

        With `stop_at_apis`, an API's reply counts only if an earlier run cached it: whether one
        has arrived yet is a matter of timing, which must not decide what is batched together.
        """
        self._stop_at_apis = stop_at_apis
        try:
            case, model = job.case, self._catalog.build(job.spec)
            talk = Conversation(case, model, self._settings.max_turns)
            reply = talk.hold(job.request)
            refuse_oversized(talk.exchanges)
            answer = Answer.of(case, reply, talk.exchanges, self._scorers)
            if case.probes:
                reader = fixed_reader(case, self._settings, self._catalog.build)
                measures(answer, job.request, model, reader)
            if case.checks:
                grade(answer)
        except _Waiting as waiting:
            return waiting.calls
        except LLMEvalError:
            pass
        return ()

    def weights(self, spec: str) -> Weights:
        if spec not in self._weights:
            raise _Waiting
        if isinstance(known := self._weights[spec], LLMEvalError):
            raise known
        return known

    def remember(self, key: str, ask: Callable[[], Reply]) -> Reply:
        raise _Waiting

    def remembers(self, key: str) -> bool:
        return False

    def once_all(self, key: str, ask: Callable[[], list[Reply]]) -> list[Reply]:
        raise _Waiting

    def memo(self, key: str, work: Callable[[], bytes]) -> bytes:
        return work()

    def once(self, key: str, ask: Callable[[], Reply]) -> Reply:
        return ask()

    def attempt(self, calls: Sequence[Call]) -> list[Any]:
        for call in calls:
            if isinstance(call.service, SingleService):
                self._store.run_single(call)
        results = [self._store.result(call) for call in calls]
        if waiting := [c for c, r in zip(calls, results, strict=True) if not self._usable(c, r)]:
            raise _Waiting(waiting)
        return [result.result() for result in results]

    def _usable(self, call: Call, result: Future[Any]) -> bool:
        if result.done() and self._stop_at_apis and isinstance(call.service, RemoteService):
            return isinstance(reply := result.result(), Reply) and reply.cached
        return result.done()


def _registry(plan: Plan) -> Registry:
    registry = Registry()
    models.register(registry)
    routing.register(registry)
    for kind in plan.model_kinds:
        if kind in models.WORKER_KINDS or kind not in registry.model_kinds:
            registry.model_kinds[kind] = lambda _: _WorkerModel()
    return registry

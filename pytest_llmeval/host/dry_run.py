"""Evaluates a case in the host until it has to wait, to learn what its test will ask for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NoReturn

from pytest_llmeval.core.backend import Call, RemoteService, SingleService, Weights
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.registry import ModelSource, Registry
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.engine.evaluate import Context, evaluate
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.host.calls import CallStore
from pytest_llmeval.host.wire import Plan, PlannedCase
from pytest_llmeval.models import WORKER_KINDS
from pytest_llmeval.models.catalog import Catalog


class _Waiting(BaseException):
    """Ends a dry run. It is no `Exception`, so code that handles a model's errors lets it by."""

    def __init__(self, calls: Sequence[Call] = ()) -> None:
        self.calls = calls
        """Empty when the case has reached something that only its test may do."""


class _WorkerModel(Model):
    """Stands for a model that only a test may run."""

    can_hang = False

    def answer(self, request: Request) -> Reply:
        raise _Waiting


class DryRun:
    """Runs `evaluate` on planned cases. It is also the `Backend` of the models that it makes."""

    def __init__(self, plan: Plan, store: CallStore, environment: Mapping[str, str]) -> None:
        self._weights = plan.weights
        self._store = store
        self._stop_at_apis = False
        self._catalog = Catalog(Path(plan.root), plan.settings, _registry(plan), self, environment)
        self._context = Context(plan.settings, self._catalog.helper, fingerprints=False)

    def canonical(self, spec: str, requests: Sequence[Request]) -> Sequence[Request]:
        """For each request, the one whose reply serves it. Errors are left for tests to show."""
        with contextlib.suppress(_Waiting, Exception):
            model = self._catalog.build(spec)
            with contextlib.suppress(_Waiting, LLMEvalError):
                model.expect(requests)
            return list(map(model.canonical, requests))
        return requests

    def awaited(self, planned: PlannedCase, *, stop_at_apis: bool) -> Sequence[Call]:
        """Give the calls that a case needs next. Its test will meet any error again.

        With `stop_at_apis`, an API's reply counts only if an earlier run cached it: whether one
        has arrived yet is a matter of timing, which must not decide what is batched together.
        """
        self._stop_at_apis = stop_at_apis
        try:
            with contextlib.suppress(Exception):
                evaluate(
                    planned.case, self._catalog.build(planned.spec), self._context, planned.name
                )
        except _Waiting as waiting:
            return waiting.calls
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
    def wait(source: ModelSource) -> NoReturn:
        raise _Waiting

    registry = builtin_registry()
    for kind in WORKER_KINDS | plan.users_model_kinds:
        registry.add_model_kind(kind, lambda _: _WorkerModel())
    for role in plan.users_helpers:
        registry.add_helper(role, wait)
    return registry

"""The `llmeval` fixture, which gives a Python test the checks and the gate of a case."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import pytest
from msgspec import Struct, structs

from pytest_llmeval.capture.scope import Capture, Scope, Seen, with_calls
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.node import Mistake
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Message, Request
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.gate.changes import Policy
from pytest_llmeval.host.evaluator import ModelUnderTest
from pytest_llmeval.loading.suite import LoadedFile
from pytest_llmeval.models.own_code import as_reply
from pytest_llmeval.reports.text import visible_lines

T = TypeVar("T")

_AUTHOR = "your test"
_ONLY_FOR_RUN = ("turns", "user", "repeat", "tools", "fixture_files")
_TIMED = ("max_latency_ms", "timeout_ms")


class PythonTest(Struct, frozen=True):
    """A test that takes the fixture, as it was collected."""

    suite: str
    id: str
    file: str
    line: int
    models: list[str | None]
    """The names of the models that `run` asks. `None` is what the project's own fixture gives."""


class FixtureWorker(Protocol):
    """What the fixture needs of the process that it is in."""

    policy: Policy
    capture: Capture

    def record(self, item: pytest.Item, result: CaseResult) -> None: ...

    def load_keys(self, keys: dict[str, Any], path: Path, line: int) -> LoadedFile: ...

    def name_of(self, model: str | None) -> str: ...

    def shown(self, value: T) -> T: ...

    def ask(self, case: Case, model: str | None, code: object) -> CaseResult: ...

    def score(self, case: Case, tested: ModelUnderTest) -> CaseResult: ...


class LLMEval(Protocol):
    """What the `llmeval` fixture gives. Its keyword arguments are the keys of a case.

    A check that fails does not raise: the test goes on, and fails at its end.

    Example::

        def test_hours(llmeval: LLMEval) -> None:
            llmeval.check(bot.answer("When do you open?"), must=["9"])
    """

    results: list[CaseResult]
    """All that this test has recorded so far."""

    def check(self, output: object, **keys: Any) -> CaseResult:
        """Score an answer that the test has got: text, a `Reply`, or data that becomes JSON."""

    def run(self, **keys: Any) -> CaseResult:
        """Ask the model, and score its answer. Of several models, give the result of the first."""


class Fixture:
    """The `LLMEval` of one test."""

    def __init__(
        self, test: PythonTest, item: pytest.Item, worker: FixtureWorker, fixture_value: object
    ) -> None:
        self.results: list[CaseResult] = []
        self.is_open = True
        self.scope: Scope | None = None
        """Has the model calls of the test's own code, while it runs."""
        self._calls_given = 0
        self._checked: dict[str, Sequence[Seen]] = {}
        self._test = test
        self._item = item
        self._worker = worker
        self._fixture_value = fixture_value

    def check(self, output: object, **keys: Any) -> CaseResult:
        __tracebackhide__ = True

        def work(line: int) -> list[CaseResult]:
            if output is None or inspect.isawaitable(output):
                fix = "Give it the answer." if output is None else "Put await before the call."
                raise Mistake(self._test.file, line, f"llmeval.check got {output!r:.80}", fix)
            reply, is_new = self._with_calls(as_reply(output, _AUTHOR))
            self._refuse_for_check(keys, reply, line)
            if keys.keys().isdisjoint(("prompt", "messages")):
                case = self._case({"prompt": "-", **keys}, line)
                case = structs.replace(case, messages=(*case.messages[:-1], Message("user", "")))
            else:
                case = self._case(keys, line)
            name = self._worker.name_of(self._test.models[0])
            result = self._worker.score(case, ModelUnderTest(name, _Answered(reply)))
            if is_new:
                result.replayed_calls += sum(call.replayed for call in reply.model_calls)
            elif reply.model_calls:
                result.spent = 0.0
            return [result]

        return self._record(work)

    def _with_calls(self, reply: Reply) -> tuple[Reply, bool]:
        """Give an answer the calls since the last check. One that is checked again keeps its own.

        The flag tells whether the calls are new.
        """
        if (scope := self.scope) is None:
            return reply, False
        scope.raise_problem()
        seen = scope.calls[self._calls_given :]
        self._calls_given += len(seen)
        if seen or reply.text not in self._checked:
            self._checked[reply.text] = seen
        return with_calls(reply, scope, self._checked[reply.text]), bool(seen)

    def run(self, **keys: Any) -> CaseResult:
        __tracebackhide__ = True

        def work(line: int) -> list[CaseResult]:
            case, ask = self._case(keys, line), self._worker.ask
            return [ask(case, name, self._fixture_value) for name in self._test.models]

        return self._record(work)

    def _record(self, work: Callable[[int], Sequence[CaseResult]]) -> CaseResult:
        __tracebackhide__ = True
        if not self.is_open:
            pytest.fail("llmeval was called after its test had ended. Call it in the test.")
        try:
            results = work(self._calling_line())
        except LLMEvalError as error:
            problem = visible_lines(str(error))
        else:
            self.results += results
            return results[0]
        pytest.fail(problem, pytrace=False)

    def _calling_line(self) -> int:
        """Find the line of the test's file that the call came from."""
        frame = inspect.currentframe()
        while frame and Path(frame.f_code.co_filename) != self._item.path:
            frame = frame.f_back
        return frame.f_lineno if frame else self._test.line

    def _case(self, keys: dict[str, Any], line: int) -> Case:
        test, own = self._test, {key: value for key, value in keys.items() if key != "id"}
        case_id = test.id if keys.get("id") is None else f"{test.id}::{keys['id']}"
        if any(result.id == case_id for result in self.results):
            fix = "Give each call in a test an id= of its own."
            raise Mistake(test.file, line, f'repeated id "{case_id}"', fix)
        loaded = self._worker.load_keys(own, self._item.path, line)
        return structs.replace(loaded.cases[0], suite=test.suite, id=case_id)

    def _refuse_for_check(self, keys: dict[str, Any], reply: Reply, line: int) -> None:
        for key in keys:
            if key in _ONLY_FOR_RUN:
                problem, fix = f'"{key}" needs a model to ask', "Use llmeval.run."
            elif key in _TIMED and reply.latency_ms is None:
                problem = f'"{key}" cannot be checked, since the answer took an unknown time'
                fix = "Give a Reply with latency_ms, or use llmeval.run."
            else:
                continue
            raise Mistake(self._test.file, line, problem, fix)


class _Answered(Model):
    """Gives the answer that a test has got by itself."""

    name = _AUTHOR
    can_hang = False

    def __init__(self, reply: Reply) -> None:
        # What led to it is unknown, so another answer is never excused as drift.
        self._reply = structs.replace(reply, greedy=False)

    def answer(self, request: Request) -> Reply:
        return self._reply

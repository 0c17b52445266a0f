"""The `llmeval` fixture, which gives a Python test the checks and the gate of a case."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pytest
from msgspec import structs

from pytest_llmeval.capture.replies import with_calls
from pytest_llmeval.capture.scope import Scope, Seen
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.node import Mistake
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Message, Request
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.loading.suite import load_keys
from pytest_llmeval.models.app.returned import as_reply
from pytest_llmeval.plugin.config import RunConfig
from pytest_llmeval.plugin.outcomes import EvalTest, Stopped
from pytest_llmeval.plugin.runner import Runner

_AUTHOR = "your test"
_ONLY_FOR_RUN = ("turns", "user", "repeat", "tools", "fixture_files")
_TIMED = ("max_latency_ms", "timeout_ms")
_CHECKED_NOTHING = "the test takes llmeval, and checked nothing. Call llmeval.check or llmeval.run."


class LLMEval:
    """What the `llmeval` fixture gives. Its keyword arguments are the keys of a case.

    A check that fails does not raise: the test goes on, and fails at its end.

    Example::

        def test_hours(llmeval: LLMEval) -> None:
            llmeval.check(bot.answer("When do you open?"), must=["9"])
    """

    results: list[CaseResult]
    """All that this test has recorded so far."""

    def __init__(
        self, test: EvalTest, setup: RunConfig, runner: Runner, fixture_value: object
    ) -> None:
        self.results = []
        self._test = test
        self._setup = setup
        self._runner = runner
        self._fixture_value = fixture_value
        self._has_ended = False
        self._scope: Scope | None = None
        """Has the model calls of the test's own code, once that runs."""
        self._calls_given = 0
        self._calls_by_answer: dict[str, Sequence[Seen]] = {}

    def check(self, output: object, **keys: Any) -> CaseResult:
        """Score an answer that the test has got: text, a `Reply`, or data that becomes JSON."""
        __tracebackhide__ = True
        with self._ending_on_error():
            if output is None or inspect.isawaitable(output):
                fix = "Give it the answer." if output is None else "Put await before the call."
                raise self._mistake(f"llmeval.check got {output!r:.80}", fix)
            reply, are_new = self._with_calls(as_reply(output, _AUTHOR))
            self._refuse_for_check(keys, reply)
            if keys.keys().isdisjoint(("prompt", "messages")):
                case = self._case({"prompt": "-", **keys})
                case = structs.replace(case, messages=(*case.messages[:-1], Message("user", "")))
            else:
                case = self._case(keys)
            result = self._runner.score(self._test, case, _Answered(reply))
        if are_new:
            result.replayed_calls += sum(call.replayed for call in reply.model_calls)
        elif reply.model_calls:
            result.spent = 0.0
        return self._record([result])

    def run(self, **keys: Any) -> CaseResult:
        """Ask the model, and score its answer. Of several models, give the result of the first."""
        __tracebackhide__ = True
        with self._ending_on_error():
            results = self._runner.ask(self._test, self._case(keys), self._fixture_value)
        return self._record(results)

    @contextlib.contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        if self._has_ended:
            pytest.fail("llmeval was called after its test had ended. Call it in the test.")
        try:
            yield
        except LLMEvalError as error:
            raise Stopped(error) from None

    def _record(self, results: list[CaseResult]) -> CaseResult:
        self.results += results
        for result in results:
            self._test.add(result)
        return results[0]

    def _with_calls(self, reply: Reply) -> tuple[Reply, bool]:
        """Give an answer the calls since the last check. One that is checked again keeps its own.

        The flag tells whether the calls are new.
        """
        if self._scope is None:
            return reply, False
        self._scope.raise_problem()
        new = self._scope.calls[self._calls_given :]
        self._calls_given += len(new)
        if new or reply.text not in self._calls_by_answer:
            self._calls_by_answer[reply.text] = new
        return with_calls(reply, self._scope, self._calls_by_answer[reply.text]), bool(new)

    def _case(self, keys: dict[str, Any]) -> Case:
        test, own = self._test, dict(keys)
        own_id = own.pop("id", None)
        case_id = test.id if own_id is None else f"{test.id}::{own_id}"
        if any(result.id == case_id for result in self.results):
            fix = "Give each call in a test an id= of its own."
            raise self._mistake(f'repeated id "{case_id}"', fix)
        load = partial(load_keys, own, test.item.path, self._calling_line(), self._setup.project)
        [case] = self._setup.conftests.read(load).cases
        return structs.replace(case, suite=test.suite, id=case_id)

    def _refuse_for_check(self, keys: dict[str, Any], reply: Reply) -> None:
        for key in keys:
            if key in _ONLY_FOR_RUN:
                raise self._mistake(f'"{key}" needs a model to ask', "Use llmeval.run.")
            if key in _TIMED and reply.latency_ms is None:
                problem = f'"{key}" cannot be checked, since the answer took an unknown time'
                raise self._mistake(problem, "Give a Reply with latency_ms, or use llmeval.run.")

    def _mistake(self, problem: str, fix: str) -> Mistake:
        return Mistake(self._test.file, self._calling_line(), problem, fix)

    def _calling_line(self) -> int:
        """Find the line of the test's file that the call came from."""
        frame = inspect.currentframe()
        while frame and Path(frame.f_code.co_filename) != self._test.item.path:
            frame = frame.f_back
        return frame.f_lineno if frame else self._test.line

    @contextlib.contextmanager
    def _as_test(self) -> Iterator[None]:
        """Enclose the test's own code: observe its model calls, and end it by its results."""
        __tracebackhide__ = True
        test, capture = self._test, self._runner.capture
        scope = self._scope = Scope(capture, capture.recording(test.key, test.file))
        finished = False
        try:
            with scope:
                yield
            finished = scope.first_problem() is None
        finally:
            self._has_ended = True
            try:
                if scope.recording:
                    scope.recording.save(finished=finished)
                scope.raise_problem()  # Even if the test has caught it.
            except LLMEvalError as error:
                raise Stopped(error) from None
        if not test.results:
            pytest.fail(_CHECKED_NOTHING, pytrace=False)
        test.end(self._runner.policy)


class _Answered(Model):
    """Gives the answer that a test has got by itself."""

    name = _AUTHOR
    can_hang = False

    def __init__(self, reply: Reply) -> None:
        # What led to it is unknown, so another answer is never excused as drift.
        self._reply = structs.replace(reply, greedy=False)

    def answer(self, request: Request) -> Reply:
        return self._reply

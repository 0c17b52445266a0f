"""Follows the tests that take the `llmeval` fixture, and decides how each one ends."""

import contextlib
from collections.abc import Generator, Iterable, Iterator
from unittest import SkipTest

import pytest
from msgspec import structs

from pytest_llmeval.capture.scope import Scope
from pytest_llmeval.core.node import Mistake
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.result import CaseResult, Key, Status
from pytest_llmeval.errors import FatalError, LLMEvalError, describe
from pytest_llmeval.gate.changes import Outcome
from pytest_llmeval.loading.suite import Places
from pytest_llmeval.plugin.fixture import Fixture, FixtureWorker, PythonTest
from pytest_llmeval.reports.card import card, headline
from pytest_llmeval.reports.text import visible, visible_lines

_CHECKED_NOTHING = "the test takes llmeval, and checked nothing. Call llmeval.check or llmeval.run."


_ENDED_ON_PURPOSE = (pytest.skip.Exception, pytest.xfail.Exception, SkipTest)
"""Anything else that a test raises is an error, even if an xfail mark expects it."""


class _ChecksFailed(pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """Ends a test whose results have all been noted."""

    headline = ""


class _CallFailed(pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """Ends a test whose model call was stopped."""

    is_fatal = False


class PythonTests:
    def __init__(self, worker: FixtureWorker) -> None:
        self.collected: dict[pytest.Item, PythonTest] = {}
        self._worker = worker
        self._running: dict[pytest.Item, Fixture] = {}
        self._calling: pytest.Item | None = None
        self._failures: dict[Key, CaseResult] = {}

    def add(self, item: pytest.Item, project: Project, models: list[str | None]) -> PythonTest:
        """Its suite is its file, and its id is its name there, with its class and parameters."""
        inside = (node for node in item.listchain() if isinstance(node, pytest.Class))
        name = "::".join(node.name for node in (*inside, item))
        line = (item.reportinfo()[1] or 0) + 1
        suite, file = project.suite_name(item.path), project.display(item.path)
        self.collected[item] = PythonTest(suite, name, file, line, models)
        return self.collected[item]

    def selected(self, items: Iterable[pytest.Item], places: Places) -> dict[str, PythonTest]:
        """Those of `items` that take the fixture, by node id. No two files may share an id."""
        for test in self.collected.values():
            if (other := places[test.suite, test.id][0]) != test.file:
                problem = f'repeated id "{test.id}" in suite "{test.suite}"'
                fix = f"It is also in {other}. Rename a test or a file."
                raise Mistake(test.file, test.line, problem, fix)
        return {item.nodeid: self.collected[item] for item in items if item in self.collected}

    def fixture(self, item: pytest.Item, model: object) -> Fixture:
        if item not in self.collected:
            pytest.fail(
                "llmeval was asked for while the test ran, so the gate cannot know of the test."
                " Name it among the parameters of the test, or of a fixture.",
                pytrace=False,
            )
        self._running[item] = Fixture(self.collected[item], item, self._worker, model)
        return self._running[item]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        self._calling = item
        try:
            with self._captured(item) if item in self._running else contextlib.nullcontext():
                yield
        finally:
            self._calling = None
        if item not in self._running:
            return
        results = self._results(item)
        if not results:
            pytest.fail(_CHECKED_NOTHING, pytrace=False)
        outcomes = [(result, self._worker.policy.outcome(result)) for result in results]
        if all(outcome.kind == "skip" for _, outcome in outcomes):
            pytest.skip(visible(outcomes[0][1].note))
        failed = [pair for pair in outcomes if pair[1].kind == "fail"]
        excused = [pair for pair in outcomes if pair[1].kind == "xfail"]
        if excused and not failed:
            pytest.xfail(visible(excused[0][1].note))  # Under --runxfail, this returns.
        if failed or excused:
            raise self._failure(item, self._worker.shown(failed or excused))

    @contextlib.contextmanager
    def _captured(self, item: pytest.Item) -> Iterator[None]:
        """Observe a test's model calls. What goes wrong with one ends it, even if it is caught."""
        __tracebackhide__ = True
        test, capture = self.collected[item], self._worker.capture
        key = (test.suite, test.id, self._worker.name_of(test.models[0]))
        scope = self._running[item].scope = Scope(capture, capture.recording(key, test.file))
        finished = False
        try:
            with scope:
                yield
            finished = scope.first_problem() is None
        finally:
            try:
                if scope.recording:
                    scope.recording.save(finished=finished)
                scope.raise_problem()
            except LLMEvalError as error:
                failure = _CallFailed(visible_lines(str(error)), pytrace=False)
                failure.is_fatal = isinstance(error, FatalError)
                raise failure from None

    def _results(self, item: pytest.Item) -> list[CaseResult]:
        """A plugin may rerun a test. A wrong answer stands, or luck could pass the gate."""
        results = self._running[item].results if item in self._running else []
        for result in results:
            if result.status == "failed":
                self._failures.setdefault(result.key, result)
        return [self._failures.get(result.key, result) for result in results]

    def _failure(
        self, item: pytest.Item, failed: list[tuple[CaseResult, Outcome]]
    ) -> _ChecksFailed:
        verbose = item.config.get_verbosity() > 0
        cards = (card(r, o.note, before=o.before, verbose=verbose) for r, o in failed)
        failure = _ChecksFailed("\n\n".join(cards), pytrace=False)
        failure.headline = headline(failed[0][0], failed[0][1].note)
        return failure

    def report(
        self, item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport
    ) -> None:
        """Record a test's results, once its call has ended or its setup has failed."""
        error = call.excinfo.value if call.excinfo else None
        if call.when == "teardown" or (call.when == "setup" and error is None):
            return
        if item is self._calling:  # The report of a subtest.
            return
        results = self._results(item)
        if fixture := self._running.pop(item, None):
            fixture.is_open = False
        if isinstance(error, _ChecksFailed):
            if crash := getattr(report.longrepr, "reprcrash", None):
                crash.message = error.headline
        elif report.skipped and (error is None or isinstance(error, _ENDED_ON_PURPOSE)):
            reason = getattr(report, "wasxfail", "") or getattr(error, "msg", "") or "skipped"
            results = results or [self._unanswered(item, "skipped", skip=reason)]
        elif error is not None:
            why = error.msg if isinstance(error, pytest.fail.Exception) else describe(error)
            results = self._with_error(item, results, why or "the test failed")
            results[-1].fatal |= isinstance(error, _CallFailed) and error.is_fatal
        for result in results:
            self._worker.record(item, result)

    def _with_error(
        self, item: pytest.Item, results: list[CaseResult], why: str
    ) -> list[CaseResult]:
        """Note the error under the test's own id, so that no baseline is saved without it."""
        blank = self._unanswered(item, "error", error=why)
        own = next((result for result in results if result.key == blank.key), None)
        noted = structs.replace(own, status="error", score=None, error=why) if own else blank
        return [*(result for result in results if result is not own), noted]

    def _unanswered(self, item: pytest.Item, status: Status, **why: str) -> CaseResult:
        test = self.collected[item]
        key = (test.suite, test.id, self._worker.name_of(test.models[0]))
        return CaseResult.unanswered(key, status, file=test.file, line=test.line, **why)

"""Asks several cases of a `python:` or `agent:` model at once, ahead of their tests.

A stretch is a row of tests that run under the same fixtures. Nothing is asked beyond it, so the
user's code never runs before its fixtures are set up, or after they are torn down. A fixture of
each test is torn down with that test, so its stretch is one round of `max_concurrency` cases.

Workers share the work through the run's private folder. To ask a case, a worker locks the case and
one of the model's `max_concurrency` slots, and leaves the result for whichever worker has its test.
"""

from __future__ import annotations

import contextlib
import itertools
import pickle
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.evaluate import KeptSamples
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.plugin.link import Link
from pytest_llmeval.plugin.outcomes import EvalTest
from pytest_llmeval.plugin.pytest_api import fixture_definitions
from pytest_llmeval.runs.evaluator import ModelUnderTest
from pytest_llmeval.system.background import Background
from pytest_llmeval.system.files import exclusive, write_atomically
from pytest_llmeval.system.packages import is_library
from pytest_llmeval.system.serial import digest

Evaluate = Callable[[Case, ModelUnderTest, KeptSamples], CaseResult]

_POLL_SECONDS = 0.02
"""How soon a worker notices what another has done."""


class _Stretch:
    def __init__(self, items: Iterable[pytest.Item], to_ask: Iterable[EvalTest]) -> None:
        self.items = set(items)
        """It goes on for as long as the next test is one of these."""
        self.unasked: dict[str | None, dict[EvalTest, None]] = {}
        """For each model, in order."""
        for test in to_ask:
            self.unasked.setdefault(test.models[0], {})[test] = None
        self.background = Background()
        self.started: list[Future[None]] = []


class SideBySide:
    """Only the main thread calls its methods. Each case that is under way has a thread."""

    def __init__(
        self, session: pytest.Session, settings: Settings, link: Link, evaluate: Evaluate
    ) -> None:
        self._session = session
        self._folder = cache(lambda: Path(link.private_folder()))
        self._cases: dict[pytest.Item, EvalTest] = {}
        self._places: dict[pytest.Item, int] = {}
        self._link = link
        self._evaluate = evaluate
        self.limits: dict[str | None, int] = {
            name: options.max_concurrency
            for name, options in settings.models.items()
            if options.max_concurrency and options.spec.startswith(("python:", "agent:"))
        }
        """How many cases each of these models is asked at once. Others are asked in their tests."""
        self._stretch: _Stretch | None = None
        self._tries: Counter[EvalTest] = Counter()
        """How many results each test has had. If a plugin runs it again, it must ask again."""
        self._raised: dict[EvalTest, BaseException] = {}
        """Such as pytest.skip, in the user's code."""
        self._is_fatal = False

    def prepare(self, selected: Iterable[EvalTest]) -> None:
        if self.limits:
            self._cases = {test.item: test for test in selected if test.case}
            self._places = {item: place for place, item in enumerate(self._session.items)}
            self._session.config.pluginmanager.register(self, "llmeval-side-by-side")

    def slot(self, tested: ModelUnderTest) -> contextlib.AbstractContextManager[object]:
        """Hold one of the model's slots, to ask it from within a test."""
        slots = self._slots(tested)
        if not slots:
            return contextlib.nullcontext()
        worker = getattr(self._session.config, "workerinput", {}).get("workerid", "0")
        number = int("".join(filter(str.isdigit, worker)) or 0)
        return exclusive(slots[number % len(slots)])

    def _slots(self, tested: ModelUnderTest) -> list[Path]:
        name, limit = digest(tested.spec), self.limits.get(tested.spec, 0)
        return [self._folder() / f"{name}.{number}.lock" for number in range(limit)]

    def result(self, test: EvalTest, tested: ModelUnderTest) -> CaseResult:
        """Evaluate a test's case, or wait for it if that is under way."""
        assert test.case is not None
        if obstacle := _looks_at_each_test(test.item):
            self._link.warn(
                f"each worker asks {tested.name} one case at a time, despite max_concurrency,"
                f" since {obstacle} may depend on the test."
            )
            with self.slot(tested):
                return self._evaluate(test.case, tested, test.samples)
        with contextlib.suppress(LLMEvalError):  # The case's result will tell of it.
            _ = tested.model.case_inputs  # This imports the code, here on the main thread.
        if self._stretch is None and not self._is_answered(test):
            self._stretch = self._stretch_from(test, tested)
        while stretch := self._stretch:
            self._start_more(stretch, test, tested)
            if self._is_answered(test):
                stretch.unasked.get(test.models[0], {}).pop(test, None)
                break
            stretch.background.serve(_POLL_SECONDS)
        file = self._file(test)
        self._tries[test] += 1
        if test in self._raised:
            raise self._raised.pop(test)
        stored: tuple[CaseResult, KeptSamples] = pickle.loads(file.read_bytes())
        result, test.samples = stored
        return result

    def _stretch_from(self, first: EvalTest, tested: ModelUnderTest) -> _Stretch:
        start, fixtures = self._places[first.item], self._fixtures_of(first.item)
        of_each_test = _fixtures_of_each_test(first.item)
        end = start + self.limits[tested.spec] if of_each_test else None
        later = self._session.items[start:end]
        items = list(itertools.takewhile(lambda item: self._fixtures_of(item) == fixtures, later))
        tests = [self._cases[item] for item in items if not _may_be_skipped(item)]
        to_ask = [test for test in tests if not self._tries[test]]
        if not of_each_test:
            return _Stretch(items, to_ask)
        self._link.warn(
            f"the cases that {tested.name} is asked side by side share one setup of the fixture"
            f' "{of_each_test[0].argname}". To give each its own, remove max_concurrency.'
        )
        return _Stretch((), to_ask)

    def _fixtures_of(self, item: pytest.Item) -> object:
        """Give what is equal for two cases only if they run under the same fixtures and hooks."""
        if item not in self._cases:
            return None
        fixtures = _own_fixtures(item)
        last_the_session = all(fixture.scope == "session" for fixture in fixtures)
        return (fixtures, None if last_the_session else item.path, _looks_at_each_test(item))

    def _start_more(self, stretch: _Stretch, awaited: EvalTest, tested: ModelUnderTest) -> None:
        unasked, slots = stretch.unasked.get(awaited.models[0], {}), self._slots(tested)
        for test in [awaited, *self._upcoming(unasked, awaited, len(slots))]:
            with contextlib.ExitStack() as locks:
                if not _try_to_lock(self._file(test).with_suffix(".lock"), locks):
                    continue
                if not self._is_answered(test):
                    if not any(_try_to_lock(slot, locks) for slot in slots):
                        return
                    if self._is_fatal and test is not awaited:  # Set before a slot is freed.
                        return
                    self._start(stretch, test, tested, locks.pop_all())
            unasked.pop(test, None)

    def _upcoming(
        self, unasked: Iterable[EvalTest], awaited: EvalTest, limit: int
    ) -> list[EvalTest]:
        """Enough of the next tests to fill every slot. Other workers may be asking half of them."""
        tests = list(itertools.islice(unasked, 2 * limit))
        options = self._session.config.option
        if options.maxfail or getattr(options, "stepwise", False):
            # A run that stops at a failure should not have paid for many cases beyond it.
            end = self._places[awaited.item] + limit
            return [test for test in tests if self._places[test.item] < end]
        return tests

    def _start(
        self, stretch: _Stretch, test: EvalTest, tested: ModelUnderTest, locks: contextlib.ExitStack
    ) -> None:
        file = self._file(test)

        def ask() -> None:
            assert test.case is not None
            with locks:
                try:
                    result = self._evaluate(test.case, tested, test.samples)
                    self._is_fatal |= result.fatal
                    if self._stretch is stretch:  # Or it would reach another worker as a timeout.
                        write_atomically(file, pickle.dumps((result, test.samples)))
                except BaseException as error:
                    self._raised[test] = error

        stretch.started.append(stretch.background.start(ask))

    def _file(self, test: EvalTest) -> Path:
        return self._folder() / digest("case", test.item.nodeid, self._tries[test])

    def _is_answered(self, test: EvalTest) -> bool:
        return test in self._raised or self._file(test).exists()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> None:
        stretch, session = self._stretch, self._session
        is_stopping = session.shouldfail or session.shouldstop
        if stretch is None or (nextitem in stretch.items and not is_stopping):
            return
        try:
            # The cases that are under way belong to later tests, or to those of other workers.
            while not is_stopping and not all(future.done() for future in stretch.started):
                stretch.background.serve(_POLL_SECONDS)
        finally:
            self._end_stretch()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._end_stretch()

    def _end_stretch(self) -> None:
        stretch, self._stretch = self._stretch, None
        if stretch:
            stretch.background.stop()


def _try_to_lock(file: Path, held: contextlib.ExitStack) -> bool:
    with contextlib.ExitStack() as attempt:
        is_ours = attempt.enter_context(exclusive(file, wait=False))
        if is_ours:
            held.enter_context(attempt.pop_all())
        return is_ours


def _may_be_skipped(item: pytest.Item) -> bool:
    """Only pytest can tell, once it has reached the test."""
    return any(
        mark.name in ("skip", "skipif") or mark.kwargs.get("run") is False
        for mark in item.iter_markers()
    )


def _is_own(function: Callable[..., object]) -> bool:
    module = getattr(function, "__module__", None) or ""
    return module.partition(".")[0] != "pytest_llmeval" and not is_library(module)


def _own_fixtures(item: pytest.Item) -> list[pytest.FixtureDef[Any]]:
    used = itertools.chain.from_iterable(fixture_definitions(item).values())
    return [fixture for fixture in used if _is_own(fixture.func)]


def _fixtures_of_each_test(item: pytest.Item) -> list[pytest.FixtureDef[Any]]:
    return [fixture for fixture in _own_fixtures(item) if fixture.scope in ("function", "class")]


def _looks_at_each_test(item: pytest.Item) -> str | None:
    """Name what of the project's is shown the test, so that no other test's setup would do."""
    for fixture in _fixtures_of_each_test(item):
        if "request" in fixture.argnames:
            return f'the fixture "{fixture.argname}"'
    if any(_is_own(hook.function) for hook in item.ihook.pytest_runtest_setup.get_hookimpls()):
        return "the hook pytest_runtest_setup"
    return None

"""Asks several cases of a `python:` or `agent:` model at once, ahead of their tests.

A stretch is a row of tests that run under the same fixtures. Nothing is asked beyond it, so the
user's code never runs before its fixtures are set up, or after they are torn down.

Workers share the work through the run's private folder. To ask a case, a worker locks the case and
one of the model's `max_concurrency` slots, and leaves the result for whichever worker has its test.
"""

from __future__ import annotations

import contextlib
import itertools
import pickle
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import Any

import pytest
from msgspec import Struct

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.evaluate import KeptSamples
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.host.evaluator import ModelUnderTest
from pytest_llmeval.plugin.collect import CaseItem
from pytest_llmeval.plugin.manifest import Link
from pytest_llmeval.system.background import Background
from pytest_llmeval.system.files import exclusive, write_atomically
from pytest_llmeval.system.packages import is_library
from pytest_llmeval.system.serial import digest

Evaluate = Callable[[Case, ModelUnderTest, KeptSamples], CaseResult]

_POLL_SECONDS = 0.02
"""How soon a worker notices what another has done."""


class SideBySide:
    def __init__(
        self, session: pytest.Session, settings: Settings, link: Link, evaluate: Evaluate
    ) -> None:
        self._session = session
        self._link = link
        self._evaluate = evaluate
        self._folder = cache(lambda: Path(link.private_folder()))
        self._limits = {
            name: options.max_concurrency
            for name, options in settings.models.items()
            if options.max_concurrency and options.spec.startswith(("python:", "agent:"))
        }
        self._stretch: _Stretch | None = None
        self._tries: Counter[str] = Counter()
        if self._limits:
            session.config.pluginmanager.register(self, "llmeval-side-by-side")

    def result(self, item: CaseItem, tested: ModelUnderTest) -> CaseResult:
        """Evaluate a test's case, or wait for it if that is under way."""
        if tested.spec not in self._limits:
            return self._evaluate(item.case, tested, item.samples)
        if self._stretch is None:
            if obstacle := _set_up_for_each_test(item):
                self._link.warn(
                    f"each worker asks {tested.name} one case at a time, despite max_concurrency,"
                    f" since {obstacle} runs for each test."
                )
                with self.slot(tested):
                    return self._evaluate(item.case, tested, item.samples)
            later = self._session.items[self._session.items.index(item) :]
            self._stretch = _Stretch(later, self._folder(), self._tries)
        with contextlib.suppress(LLMEvalError):  # The case's result will tell of it.
            _ = tested.model.case_inputs  # This imports the code, here on the main thread.
        options, slots = self._session.config.option, self._slots(tested)
        # A run that stops at a failure should not have paid for many cases beyond it.
        may_stop = options.maxfail or getattr(options, "stepwise", False)
        asker = _Asker(self._evaluate, tested, slots, len(slots) if may_stop else None)
        return self._stretch.result(item, asker)

    def slot(self, tested: ModelUnderTest) -> contextlib.AbstractContextManager[object]:
        """Hold one of the model's slots, to ask it from within a test."""
        if tested.spec not in self._limits:
            return contextlib.nullcontext()
        worker = getattr(self._session.config, "workerinput", {}).get("workerid", "0")
        number = int("".join(filter(str.isdigit, worker)) or 0)
        slots = self._slots(tested)
        return exclusive(slots[number % len(slots)])

    def _slots(self, tested: ModelUnderTest) -> list[Path]:
        limit, name = self._limits[str(tested.spec)], digest(tested.spec)
        return [self._folder() / f"{name}.{number}.lock" for number in range(limit)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> None:
        stopping = self._session.shouldfail or self._session.shouldstop
        if self._stretch and (stopping or nextitem not in self._stretch.items):
            try:
                if not stopping:
                    self._stretch.finish()
            finally:
                self._end_stretch()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._end_stretch()

    def _end_stretch(self) -> None:
        if self._stretch:
            self._stretch.stop()
        self._stretch = None


class _Asker(Struct):
    """How one model's cases are asked."""

    evaluate: Evaluate
    tested: ModelUnderTest
    slots: list[Path]
    most_ahead: int | None


class _Stretch:
    """Only the main thread calls its methods. Each case that is under way has a thread."""

    def __init__(self, later: list[Any], folder: Path, tries: Counter[str]) -> None:
        """It begins with the first of `later`. `tries` counts the results that each test got."""
        fixtures = _fixtures_of(later[0])
        self.items = set(itertools.takewhile(lambda item: _fixtures_of(item) == fixtures, later))
        self._by_model: dict[str | None, list[CaseItem]] = {}
        self._places: dict[CaseItem, int] = {}
        for item in later[: len(self.items)]:
            same_model = self._by_model.setdefault(item.model, [])
            self._places[item] = len(same_model)
            same_model.append(item)
        self._folder = folder
        self._tries = tries
        self._background = Background()
        self._running: dict[CaseItem, Future[CaseResult]] = {}
        self._done: set[CaseItem] = set()
        self._raised: dict[CaseItem, BaseException] = {}
        self._is_fatal = self._is_stopped = False

    def result(self, item: CaseItem, asker: _Asker) -> CaseResult:
        file = self._file(item)
        while True:
            self._note_what_ended()
            self._start_more(item, asker)
            if item in self._done:
                break
            self._background.serve(_POLL_SECONDS)
        # A plugin may run the test again, and that must ask again.
        self._tries[item.nodeid] += 1
        self._done.remove(item)
        if item in self._raised:  # Such as pytest.skip, in the user's code.
            raise self._raised.pop(item)
        stored: tuple[CaseResult, KeptSamples] = pickle.loads(file.read_bytes())
        result, item.samples = stored
        return result

    def finish(self) -> None:
        """Wait for the cases that are under way. Other workers have their tests."""
        while not all(future.done() for future in self._running.values()):
            self._background.serve(_POLL_SECONDS)

    def stop(self) -> None:
        self._is_stopped = True
        self._background.stop()

    def _note_what_ended(self) -> None:
        for item in [item for item, future in self._running.items() if future.done()]:
            future = self._running.pop(item)
            self._done.add(item)
            if error := future.exception():
                self._raised[item] = error
            elif future.result().fatal:
                self._is_fatal = True

    def _start_more(self, awaited: CaseItem, asker: _Asker) -> None:
        for item in self._upcoming(awaited, asker.most_ahead):
            if item in self._done or item in self._running:
                continue
            file = self._file(item)
            with contextlib.ExitStack() as locks:
                if not _try_to_lock(file.with_suffix(".lock"), locks):
                    continue
                if file.exists():
                    self._done.add(item)
                elif any(_try_to_lock(slot, locks) for slot in asker.slots):
                    self._start(item, asker, locks.pop_all())
                else:
                    return

    def _upcoming(self, awaited: CaseItem, most: int | None) -> Iterator[CaseItem]:
        yield awaited
        items, place = self._by_model[awaited.model], self._places[awaited]
        end = len(items) if most is None else min(len(items), place + most)
        for later in range(place + 1, end):
            if self._is_fatal:
                return
            if not self._tries[items[later].nodeid] and not _may_be_skipped(items[later]):
                yield items[later]

    def _start(self, item: CaseItem, asker: _Asker, locks: contextlib.ExitStack) -> None:
        file = self._file(item)

        def ask() -> CaseResult:
            with locks:
                result = asker.evaluate(item.case, asker.tested, item.samples)
                if not self._is_stopped:  # Or it would reach another worker as a timeout.
                    write_atomically(file, pickle.dumps((result, item.samples)))
                return result

        self._running[item] = self._background.start(ask)

    def _file(self, item: CaseItem) -> Path:
        return self._folder / digest("case", item.nodeid, self._tries[item.nodeid])


def _try_to_lock(file: Path, held: contextlib.ExitStack) -> bool:
    with contextlib.ExitStack() as attempt:
        is_ours = attempt.enter_context(exclusive(file, wait=False))
        if is_ours:
            held.enter_context(attempt.pop_all())
        return is_ours


def _may_be_skipped(item: CaseItem) -> bool:
    """Only pytest can tell, once it has reached the test."""
    return any(
        mark.name in ("skip", "skipif") or mark.kwargs.get("run") is False
        for mark in item.iter_markers()
    )


def _own_fixtures(item: CaseItem) -> list[pytest.FixtureDef[Any]]:
    used = itertools.chain.from_iterable(item._fixtureinfo.name2fixturedefs.values())
    return [fixture for fixture in used if _is_own(fixture.func)]


def _is_own(function: Callable[..., object]) -> bool:
    module = getattr(function, "__module__", None) or ""
    return module.partition(".")[0] != "pytest_llmeval" and not is_library(module)


def _fixtures_of(item: pytest.Item) -> object:
    """Give what is equal for two tests only if they run under the same fixtures and hooks."""
    if not isinstance(item, CaseItem):
        return None
    fixtures = _own_fixtures(item)
    last_the_session = all(fixture.scope == "session" for fixture in fixtures)
    return (fixtures, None if last_the_session else item.path, _set_up_for_each_test(item))


def _set_up_for_each_test(item: CaseItem) -> str | None:
    """Name what of the project's a case would miss, if it were asked outside of its test."""
    for fixture in _own_fixtures(item):
        if fixture.scope in ("function", "class"):
            return f'the fixture "{fixture.argname}"'
    if any(_is_own(hook.function) for hook in item.ihook.pytest_runtest_setup.get_hookimpls()):
        return "the hook pytest_runtest_setup"
    return None

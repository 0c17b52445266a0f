"""The plugin in a process that collects and runs cases."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.gate.matching import Content
from pytest_llmeval.plugin.collect import Collection
from pytest_llmeval.plugin.config import RunConfig
from pytest_llmeval.plugin.fixture import LLMEval
from pytest_llmeval.plugin.link import Link, Manifest, checkout_of
from pytest_llmeval.plugin.outcomes import FIXTURE, EvalTest, mask_report
from pytest_llmeval.plugin.pytest_api import fixture_definitions
from pytest_llmeval.plugin.runner import Runner
from pytest_llmeval.plugin.selection import (
    DroppedTests,
    keep_chosen,
    keep_share,
    selects_within_files,
)
from pytest_llmeval.system.background import FIXTURE_LOOP

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_SCOPES = ("function", "class", "module", "package", "session")


class Worker:
    def __init__(
        self, session: pytest.Session, setup: RunConfig, link: Link, *, elsewhere: bool
    ) -> None:
        """`elsewhere` tells that it may run in another checkout than the controller."""
        self.runner = Runner(session, setup, link)
        self.collection = Collection(session.config, setup, self.runner)
        self._session = session
        self._config = session.config
        self._setup = setup
        self._link = link
        self._elsewhere = elsewhere
        self._fixtures: dict[pytest.Item, LLMEval] = {}
        """That of each Python test, from its setup until its call has ended."""
        self._loops: dict[str, AbstractEventLoop] = {}
        self._dropped = DroppedTests()
        self._config.pluginmanager.register(self._dropped, "llmeval-dropped-tests")
        self._config.pluginmanager.register(self, "llmeval-worker")

    def prepare(self) -> None:
        """Once pytest has collected: select, fetch the models, and tell the controller."""
        try:
            manifest = self._prepare()
        except LLMEvalError as error:
            manifest = Manifest(error=str(error))
        self._link.collected(manifest)

    def _prepare(self) -> Manifest:
        setup, collection = self._setup, self.collection
        keep_chosen(self._session, setup, collection)
        shard, share = keep_share(self._session, setup.project, collection)
        if setup.runs_nothing:
            return Manifest()
        collection.refuse_repeated_ids()
        # As they were collected: a plugin that shuffles tests must not change what is batched.
        selected = set(self._session.items)
        tests = [test for item, test in collection.tests.items() if item in selected]
        models = self.runner.prepare(tests, collection.specs)
        contents = self._contents(tests)
        self.runner.plan(setup.policy(models, contents, collection.files))
        dropped = [test for item, test in collection.tests.items() if item in self._dropped.items]
        return Manifest(
            selected={test.item.nodeid: (test.key, test.file, test.line) for test in tests},
            models=models,
            overridden=any(test.models[0] is None for test in tests),
            files=list(collection.files),
            cases=list(collection.places),
            goals=[goal for loaded in collection.loaded.values() for goal in loaded.goals],
            contents=contents,
            whole_files=not selects_within_files(self._config),
            dropped_cases=[(test.suite, test.id) for test in dropped],
            shard=shard,
            share=share,
            checkout=checkout_of(setup, collection.files) if self._elsewhere else {},
        )

    def _contents(self, selected: list[EvalTest]) -> list[Content]:
        """Describe every case that was read, unless the results will tell all that is needed."""
        cases = [case for loaded in self.collection.loaded.values() for case in loaded.cases]
        all_run = len({(test.suite, test.id) for test in selected if test.case}) == len(cases)
        return [] if all_run and not self._setup.baseline else list(map(Content.of_case, cases))

    def fixture(self, item: pytest.Item, model: object) -> LLMEval:
        test = self.collection.tests.get(item)
        if test is None or test.case:
            pytest.fail(
                "llmeval was asked for while the test ran, so the gate cannot know of the test."
                " Name it among the parameters of the test, or of a fixture.",
                pytrace=False,
            )
        self._fixtures[item] = LLMEval(test, self._setup, self.runner, model)
        return self._fixtures[item]

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        """Note the event loops of pytest-asyncio. A client made on one works on no other."""
        value = yield
        if asyncio := sys.modules.get("asyncio"):
            # pytest-asyncio gives each scope a fixture with a runner. Before 1.1, it was a loop.
            loop = value.get_loop() if isinstance(value, asyncio.Runner) else value
            if isinstance(loop, asyncio.AbstractEventLoop):
                self._loops[fixturedef.scope] = loop
        return value

    def _loop_for(self, item: pytest.Item) -> AbstractEventLoop | None:
        """The narrowest open loop that lasts as long as the test's model does."""
        definitions = fixture_definitions(item).get(FIXTURE)
        if not definitions:
            return None
        for scope in _SCOPES[_SCOPES.index(definitions[-1].scope) :]:
            if scope in self._loops and not self._loops[scope].is_closed():
                return self._loops[scope]
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        outer_loop = FIXTURE_LOOP.set(self._loop_for(item) if self._loops else None)
        fixture = self._fixtures.get(item)
        try:
            with fixture._as_test() if fixture else contextlib.nullcontext():
                return (yield)
        finally:
            self._fixtures.pop(item, None)
            FIXTURE_LOOP.reset(outer_loop)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        test = self.collection.tests.get(item)
        error = call.excinfo.value if call.excinfo else None
        # A subtest is reported as a call too, while the test's own call goes on.
        call_has_ended = call.when == "call" and item not in self._fixtures
        if test and (call_has_ended or (call.when == "setup" and error is not None)):
            test.report(report, error)
            if test.case and report.skipped and isinstance(report.longrepr, tuple):
                file = str(self._setup.project.root / test.file)
                report.longrepr = (file, test.line, report.longrepr[2])
        if FIXTURE in getattr(item, "fixturenames", ()):
            mask_report(self._config, report)
        return report

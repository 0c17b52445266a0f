"""Finds the event loop of pytest-asyncio's fixtures. A client made there works on no other."""

from __future__ import annotations

import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_llmeval.plugin.collect import FIXTURE
from pytest_llmeval.system.background import FIXTURE_LOOP

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_SCOPES = ("function", "class", "module", "package", "session")


class FixtureLoops:
    def __init__(self) -> None:
        self._loops: dict[str, AbstractEventLoop] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        value = yield
        if asyncio := sys.modules.get("asyncio"):
            # pytest-asyncio gives each scope a fixture with a runner. Before 1.1, it was a loop.
            loop = value.get_loop() if isinstance(value, asyncio.Runner) else value
            if isinstance(loop, asyncio.AbstractEventLoop):
                self._loops[fixturedef.scope] = loop
        return value

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, None, None]:
        """Run async code on the narrowest open loop that lasts as long as the test's model does."""
        __tracebackhide__ = True
        if not self._loops or FIXTURE not in getattr(item, "fixturenames", ()):
            return (yield)
        definitions = item._fixtureinfo.name2fixturedefs.get(FIXTURE)
        scope = definitions[-1].scope if definitions else "session"
        loops = filter(None, map(self._loops.get, _SCOPES[_SCOPES.index(scope) :]))
        before = FIXTURE_LOOP.set(next((loop for loop in loops if not loop.is_closed()), None))
        try:
            return (yield)
        finally:
            FIXTURE_LOOP.reset(before)

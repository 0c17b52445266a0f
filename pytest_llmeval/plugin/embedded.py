"""Runs pytest inside a command, so that the project's plugins and `conftest.py` files apply."""

from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Generic, TextIO, TypeVar

import pytest
from msgspec import Struct

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.evaluate import Context
from pytest_llmeval.errors import FatalError
from pytest_llmeval.plugin.collect import CaseItem
from pytest_llmeval.plugin.state import STATE
from pytest_llmeval.runs.standalone import StandaloneRun

T = TypeVar("T")

_QUIET = ("--collect-only", "-qq", "--no-header", "-p", "no:cacheprovider")
_LIVE = "--llmeval-calls=live"  # Recordings hold what a run of the tests asks, and no command's.
# This package is imported before pytest can rewrite its asserts.
NO_REWRITE_WARNING = ("-W", "ignore::pytest.PytestAssertRewriteWarning")


class Collected(Struct, frozen=True):
    """A project as pytest sees it, with the command line's options applied to its settings."""

    project: Project
    settings: Settings
    registry: Registry
    cases: list[Case]

    @contextlib.contextmanager
    def context(self) -> Iterator[Context]:
        """What evaluating takes, with a host that lives as long as the block."""
        with contextlib.closing(StandaloneRun(self.project, self.settings, self.registry)) as run:
            yield run.evaluator.context


def in_pytest(
    arguments: Sequence[str], work: Callable[[Collected], T], *, collect: bool = True
) -> T:
    """Do `work` in a pytest session that runs no test. pytest is heard only if it fails.

    Without `collect`, no file is read, and there are no cases.
    """
    plugin, heard = _Embedded(work, collect, sys.stdout), io.StringIO()
    if (here := str(Path.cwd())) not in sys.path:  # As `python -m pytest` has it.
        sys.path.insert(0, here)
    with contextlib.redirect_stdout(heard):
        code = pytest.main([*_QUIET, _LIVE, *NO_REWRITE_WARNING, *arguments], [plugin])
    if not plugin.outcome.done():
        print(heard.getvalue().strip(), file=sys.stderr)
        raise FatalError(f"pytest stopped early (exit code {int(code)}), as it says above")
    return plugin.outcome.result()


class _Embedded(Generic[T]):
    def __init__(self, work: Callable[[Collected], T], collect: bool, stdout: TextIO) -> None:
        self.outcome: Future[T] = Future()
        self._work = work
        self._collect = collect
        self._stdout = stdout

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool | None:
        return None if self._collect else True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.testsfailed:  # A file could not be collected, which pytest goes on to report.
            return None
        # With several models, each case is collected once for each.
        cases = {
            (i.case.suite, i.case.id): i.case for i in session.items if isinstance(i, CaseItem)
        }
        try:
            setup = session.config.stash[STATE].setup()
            registry = setup.conftests.whole_registry()
            collected = Collected(setup.project, setup.settings, registry, list(cases.values()))
            with contextlib.redirect_stdout(self._stdout):
                self.outcome.set_result(self._work(collected))
        except BaseException as error:  # It is the command's to report, Ctrl-C included.
            self.outcome.set_exception(error)
        return True

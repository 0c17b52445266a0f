"""All that we use of pytest and that it does not promise to keep. No other module does that.

If a release of pytest has dropped a part, the run stops with a message that says so.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, cast

import pluggy
import pytest


def _private(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        raise pytest.UsageError(
            f"pytest-llmeval does not work with pytest {pytest.__version__}, which has no {name}."
            " Upgrade pytest-llmeval, or install an older pytest."
        ) from None


class EmptyModule(pytest.Module):
    """A file with nothing to import. pytest gives module-scoped fixtures only to a `Module`."""

    def _getobj(self) -> ModuleType:
        module = ModuleType(self.path.stem)
        module.__file__ = str(self.path)
        return module


def fixture_info(function: pytest.Function) -> Any:
    """What another `Function` can be given as `fixtureinfo`, to have the same fixtures."""
    return _private(function, "_fixtureinfo")


def fixture_definitions(item: pytest.Item) -> Mapping[str, Sequence[pytest.FixtureDef[Any]]]:
    """The definitions of each fixture that a test uses. The last of each name wins."""
    if not isinstance(item, pytest.Function):
        return {}
    definitions: Mapping[str, Sequence[Any]] = _private(fixture_info(item), "name2fixturedefs")
    return definitions


def load_conftest(config: pytest.Config, file: Path) -> None:
    """Load a `conftest.py` as pytest does. An import of our own would split its state in two."""
    _private(config.pluginmanager, "_loadconftestmodules")(
        file.parent,
        config.getoption("importmode"),
        config.rootpath,
        consider_namespace_packages=config.getini("consider_namespace_packages"),
    )


def has_given_option(adder: pluggy.HookImpl, config: pytest.Config) -> bool:
    """Whether the command line has an option that this `pytest_addoption` adds.

    pytest does not keep which plugin added an option, so the plugin adds them once more.
    """
    parser = pytest.Parser(_ispytest=True)
    given = {"parser": parser, "pluginmanager": config.pluginmanager}
    adder.function(*(given[name] for name in adder.argnames))
    typed = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *config.invocation_params.args]
    try:
        defaults = vars(parser.parse_known_args([]))
    except pytest.UsageError:  # It has an option that is required.
        return True
    values = vars(parser.parse_known_args(typed))
    return any(values[name] != defaults[name] for name in defaults if name != "file_or_dir")


def is_called_by_pytest() -> bool:
    """Whether pytest itself has called the hook that asks this, as against another plugin."""
    frame = inspect.currentframe()
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("pytest_llmeval", "pluggy"):
            return package == "_pytest"
        frame = frame.f_back
    return False


def uncaptured(config: pytest.Config) -> contextlib.AbstractContextManager[object]:
    """Let output through to the terminal, even while a test runs."""
    capture = config.pluginmanager.getplugin("capturemanager")
    if capture is None:
        return contextlib.nullcontext()
    disabled = _private(capture, "global_and_fixture_disabled")
    return cast("contextlib.AbstractContextManager[object]", disabled())


def crash_of(report: pytest.TestReport) -> Any:
    """The `message`, `path` and `lineno` that sum up a failure, if it came from an exception."""
    return getattr(report.longrepr, "reprcrash", None)


def listed_failures(terminal: object) -> list[pytest.TestReport]:
    """The terminal reporter's own list of the failures that it shows and counts."""
    failures: list[pytest.TestReport] = _private(terminal, "stats").get("failed", [])
    return failures


def fail_run(session: pytest.Session, name: str, message: str) -> None:
    """Add a failure that belongs to no test. The exit status alone would leave JUnit green."""
    plugins = session.config.pluginmanager
    failure = _report(name, "call", message)
    for plugin in plugins.get_plugins():
        if type(plugin).__name__ == "LogXML":
            plugin.pytest_runtest_logreport(failure)
            plugin.pytest_runtest_logreport(_report(name, "teardown"))
    if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if terminal := plugins.getplugin("terminalreporter"):
            _private(terminal, "stats").setdefault("failed", []).append(failure)


def _report(
    name: str, when: Literal["call", "teardown"], failure: str | None = None
) -> pytest.TestReport:
    return pytest.TestReport(
        nodeid=f"llmeval::{name}",
        location=("llmeval", None, f"llmeval {name}"),
        keywords={},
        outcome="failed" if failure else "passed",
        longrepr=failure,
        when=when,
    )

"""Making a run fail for a reason that belongs to no single test."""

from __future__ import annotations

from typing import Literal

import pytest


def fail_run(session: pytest.Session, name: str, message: str) -> None:
    """Setting the exit status alone would leave "passed" as the last line, and JUnit green."""
    plugins = session.config.pluginmanager
    failure = _report(name, "call", message)
    for plugin in plugins.get_plugins():
        if type(plugin).__name__ == "LogXML":
            plugin.pytest_runtest_logreport(failure)
            plugin.pytest_runtest_logreport(_report(name, "teardown"))
    if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if terminal := plugins.getplugin("terminalreporter"):
            terminal.stats.setdefault("failed", []).append(failure)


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

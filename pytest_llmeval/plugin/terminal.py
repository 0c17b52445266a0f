"""What we write to pytest's terminal: news during the run, and the summary after it."""

import sys
from collections.abc import Container, Generator, Sequence
from typing import Any

import pytest

from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.plugin.pytest_api import listed_failures
from pytest_llmeval.reports.text import Line, visible

MOST_CARDS = 50
"""Thousands of cards help nobody, and take pytest minutes to print."""

_TONES: dict[str, dict[str, bool]] = {
    "plain": {},
    "title": {"bold": True},
    "good": {"green": True, "bold": True},
    "warning": {"yellow": True, "bold": True},
    "bad": {"red": True, "bold": True},
}


class Terminal:
    def __init__(self, config: pytest.Config) -> None:
        self.warnings: dict[str, None] = {}
        self.summary: Sequence[Line] = ()
        """What comes before the warnings."""
        self.conclusion: Sequence[Line] = ()
        """What comes after them."""
        self._config = config
        self._said: set[str] = set()
        config.pluginmanager.register(self, "llmeval-terminal")

    def say(self, message: str) -> None:
        """Write a line now, unless another worker has had it written."""
        if message in self._said:
            return
        self._said.add(message)
        terminal = self._config.pluginmanager.getplugin("terminalreporter")
        line = f"llmeval: {visible(mask_secrets(message))}"
        if terminal is None:
            print(line, file=sys.stderr)
        else:
            terminal.write(f"\n{line}\n", flush=True, **_TONES["warning"])

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        yield  # pytest lists the failures first, so that the verdict is among the last lines.
        warnings = [Line(visible(f"warning: {text}"), "warning") for text in self.warnings]
        lines = [*self.summary, *warnings, *self.conclusion]
        if lines:
            terminalreporter.write_sep("=", "llmeval")
        for line in lines:
            terminalreporter.write_line(mask_secrets(line.text), **_TONES[line.tone])


class FewerCards:
    """Has pytest list only the first failed cases. Other plugins, and the count, get them all."""

    def __init__(self, terminal: Any, cases: Container[str], report: str) -> None:
        self._terminal = terminal
        self._report = report
        self._listed = listed_failures(terminal)
        self._all = list(self._listed)
        failed_cases = [failure for failure in self._all if failure.nodeid in cases]
        self._hidden = set(map(id, failed_cases[MOST_CARDS:]))

    @pytest.hookimpl(wrapper=True)
    def pytest_terminal_summary(self) -> Generator[None, None, None]:
        """Encloses pytest's own hook, which lists failures before and after the other plugins."""
        self._hide()
        try:
            yield
        finally:
            self._listed[:] = self._all
        if self._hidden:
            more = f"... and {len(self._hidden):,} more: see {self._report}, or run with -v."
            self._terminal.write_line(visible(more))

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_terminal_summary")
    def pytest_terminal_summary_of_other_plugins(self) -> Generator[None, None, None]:
        self._listed[:] = self._all
        yield
        self._hide()

    def _hide(self) -> None:
        self._listed[:] = [failure for failure in self._all if id(failure) not in self._hidden]

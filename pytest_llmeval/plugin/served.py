"""What the server needs of the pytest that it starts. It loads this plugin with `-p`."""

import signal
from pathlib import Path

import pytest

from pytest_llmeval.plugin.collect import CaseItem
from pytest_llmeval.system.serial import to_json


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("llmeval")
    group.addoption("--llmeval-run-id", help="The id that the server gave to this run.")
    group.addoption("--llmeval-listing", type=Path, help="Write the collected cases to this file.")


def pytest_configure(config: pytest.Config) -> None:
    # A server that was started in the background hands down an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.option.llmeval_listing:
        config.pluginmanager.register(_Listing(config.option.llmeval_listing))


class _Listing:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._problems: list[str] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._problems.append(report.longreprtext)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        cases = {
            (item.case.suite, item.case.id): _describe(item)
            for item in session.items
            if isinstance(item, CaseItem)
        }
        self._file.write_bytes(to_json({"cases": [*cases.values()], "problems": self._problems}))


def _describe(item: CaseItem) -> dict[str, object]:
    case = item.case
    keys = ("suite", "id", "file", "line", "tags", "category", "difficulty")
    prompt = next((m.content for m in reversed(case.messages) if m.role == "user"), "")
    return {key: getattr(case, key) for key in keys} | {
        "prompt": prompt,
        "own_model": item.test.models[0] is None,
    }

"""Takes the results off pytest's reports. A selected test that ends without one is an error."""

import msgspec
import pytest

from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.plugin.link import RESULTS_ATTRIBUTE, Manifest
from pytest_llmeval.plugin.pytest_api import crash_of

_DECODER = msgspec.json.Decoder(list[CaseResult])


class Recorder:
    def __init__(self, manifest: Manifest) -> None:
        self.failed_tests: dict[str, None] = {}
        self.xfailed_tests: set[str] = set()
        self._selected = manifest.selected
        self._running: dict[str, list[CaseResult]] = {}
        self._ended: dict[str, list[CaseResult]] = {}
        self._to_be_rerun: set[str] = set()
        self._first_fatal: str | None = None

    def take(self, report: pytest.TestReport) -> list[CaseResult]:
        """Note a report. If it is its test's last, give that test's results."""
        nodeid = report.nodeid
        if report.failed:
            self.failed_tests[nodeid] = None
        elif hasattr(report, "wasxfail"):
            self.xfailed_tests.add(nodeid)
        if payload := vars(report).pop(RESULTS_ATTRIBUTE, None):
            self._running[nodeid] = _DECODER.decode(payload)
            if report.failed:
                self._point_to_summary(report)
        if str(report.outcome) == "rerun":  # pytest-rerunfailures: the last try is the result.
            self._to_be_rerun.add(nodeid)
            self._running.pop(nodeid, None)
        elif report.when != "teardown":
            self._to_be_rerun.discard(nodeid)
        is_last = report.when not in ("setup", "call") and nodeid not in self._to_be_rerun
        return self._end(report) if is_last and nodeid in self._selected else []

    def _end(self, report: pytest.TestReport) -> list[CaseResult]:
        results = self._running.pop(report.nodeid, None)
        if results is None:
            key, file, line = self._selected[report.nodeid]
            error = "the test ended without a result"
            results = [CaseResult.unanswered(key, "error", file=file, line=line, error=error)]
        for result in results:
            result.nodeid = report.nodeid
            if report.failed:  # A fixture's teardown broke, or the worker crashed.
                crash = crash_of(report)
                result.status, result.score = "error", None
                result.error = crash.message if crash else report.longreprtext
        self._ended[report.nodeid] = results
        return results

    def _point_to_summary(self, report: pytest.TestReport) -> None:
        """Drop the card of the error that stopped the run. Every busy worker has met it.

        The summary gives it once. JUnit has copied the card by now, so it keeps the whole message.
        """
        for result in self._running[report.nodeid]:
            if result.fatal:
                self._first_fatal = self._first_fatal or result.error
                if result.error == self._first_fatal:
                    report.longrepr = "stopped the run: see INCOMPLETE below"

    def results(self) -> list[CaseResult]:
        """All results, in the order in which their tests were collected."""
        return [result for test in self._selected for result in self._ended.get(test, ())]

    def unreported(self) -> list[tuple[str, str]]:
        """Suite and id of each selected test that has no result yet."""
        return [key[:2] for test, (key, _, _) in self._selected.items() if test not in self._ended]

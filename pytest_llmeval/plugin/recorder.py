"""Gathers results from pytest's reports: any number from a test, and at least one from a case."""

from __future__ import annotations

from typing import Any

import msgspec
import pytest
from msgspec import structs

from pytest_llmeval.core.result import CaseResult, Fingerprint
from pytest_llmeval.plugin.manifest import RESULTS_ATTRIBUTE, Manifest

_DECODER = msgspec.json.Decoder(list[CaseResult])
_REPEATED = ("suite", "model", "answered_model", "file", "stop_reason", "device", "category")
_SEE_BELOW = "stopped the run: see INCOMPLETE below"


class Recorder:
    def __init__(self, manifest: Manifest) -> None:
        self._selected = manifest.selected
        self._running: dict[str, list[CaseResult]] = {}
        self._ended: dict[str, list[CaseResult]] = {}
        self.failed_tests: dict[str, None] = {}
        self.xfailed_tests: set[str] = set()
        self._to_be_rerun: set[str] = set()
        self._fatal_reports: dict[str, pytest.TestReport] = {}
        self._first_fatal: str | None = None
        self._shared: dict[Any, Any] = {}

    def take(self, report: pytest.TestReport) -> list[CaseResult]:
        """Note a report. If it is its test's last, give that test's results."""
        nodeid = report.nodeid
        if report.failed:
            self.failed_tests[nodeid] = None
        elif hasattr(report, "wasxfail"):
            self.xfailed_tests.add(nodeid)
        if (payload := report.__dict__.pop(RESULTS_ATTRIBUTE, None)) is not None:
            results = list(map(self._compact, _DECODER.decode(payload)))
            self._running.setdefault(nodeid, []).extend(results)
            if report.failed and any(result.fatal for result in results):
                self._fatal_reports[nodeid] = report
        if str(report.outcome) == "rerun":  # pytest-rerunfailures: the last try is the result.
            self._to_be_rerun.add(nodeid)
            self._running.pop(nodeid, None)
        elif report.when != "teardown":
            self._to_be_rerun.discard(nodeid)
        if report.when in ("setup", "call") or nodeid in self._to_be_rerun:
            return []
        results = self._running.pop(nodeid, []) or self._blank(nodeid)
        for result in results:
            if report.failed:
                # A fixture's teardown broke, or the worker crashed, whose report has no phase.
                result.status, result.score = "error", None
                crash = getattr(report.longrepr, "reprcrash", None)
                result.error = crash.message if crash else report.longreprtext
            result.nodeid = nodeid
            if result.fatal:
                self._point_to_summary(result)
        if results:
            self._ended[nodeid] = results
        return results

    def _compact(self, result: CaseResult) -> CaseResult:
        """Share what results repeat, to save memory: names, system prompts and passed checks."""
        share = self._shared.setdefault
        for name in _REPEATED:
            value = getattr(result, name)
            setattr(result, name, share(value, value))
        result.messages = tuple(share(m, m) if m.role == "system" else m for m in result.messages)
        result.checks = [share(c, c) if c.score == 1 else c for c in result.checks]
        prompt, *others = structs.astuple(result.fingerprint)
        result.fingerprint = Fingerprint(prompt, *(share(part, part) for part in others))
        return result

    def _point_to_summary(self, result: CaseResult) -> None:
        """Shorten the card of a case that met the error which stopped the run.

        Every busy worker meets the error that stops a run, and the summary gives it once.

        JUnit has copied the card by now, so it keeps the whole message.
        """
        self._first_fatal = self._first_fatal or result.error
        report = self._fatal_reports.pop(result.nodeid, None)
        if report is not None and result.error == self._first_fatal:
            report.longrepr = _SEE_BELOW

    def results(self) -> list[CaseResult]:
        """Those of the selected cases in their order, and then those of other tests."""
        tests = [*self._selected, *sorted(self._ended.keys() - self._selected.keys())]
        return [result for test in tests for result in self._ended.get(test, ())]

    @property
    def unreported(self) -> int:
        """How many selected cases have no result yet."""
        return len(self._selected.keys() - self._ended.keys())

    def _blank(self, nodeid: str) -> list[CaseResult]:
        if nodeid not in self._selected:
            return []
        suite, case_id, model, file, line = self._selected[nodeid]
        key, error = (suite, case_id, model), "the test ended without a result"
        return [CaseResult.unanswered(key, "error", file=file, line=line, error=error)]

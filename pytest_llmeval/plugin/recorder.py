"""From pytest's reports to one result for each selected case."""

from __future__ import annotations

from typing import Any

import msgspec
import pytest
from msgspec import structs

from pytest_llmeval.core.result import CaseResult, Fingerprint
from pytest_llmeval.plugin.manifest import RESULT_ATTRIBUTE, Manifest

_DECODER = msgspec.json.Decoder(CaseResult)
_REPEATED = ("suite", "model", "answered_model", "file", "stop_reason", "device", "category")
_SEE_BELOW = "stopped the run: see INCOMPLETE below"


class Recorder:
    def __init__(self, manifest: Manifest) -> None:
        self._selected = manifest.selected
        self._running: dict[str, CaseResult] = {}
        self._ended: dict[str, CaseResult] = {}
        self._to_be_rerun: set[str] = set()
        self._fatal_reports: dict[str, pytest.TestReport] = {}
        self._first_fatal: str | None = None
        self._shared: dict[Any, Any] = {}

    def take(self, report: pytest.TestReport) -> CaseResult | None:
        """The result of a case, if this report is its last."""
        nodeid = report.nodeid
        if nodeid not in self._selected:
            return None
        if (payload := report.__dict__.pop(RESULT_ATTRIBUTE, None)) is not None:
            self._running[nodeid] = self._compact(_DECODER.decode(payload))
            if report.failed and self._running[nodeid].fatal:
                self._fatal_reports[nodeid] = report
        if str(report.outcome) == "rerun":  # pytest-rerunfailures: the last try is the result.
            self._to_be_rerun.add(nodeid)
            self._running.pop(nodeid, None)
        elif report.when != "teardown":
            self._to_be_rerun.discard(nodeid)
        if report.when in ("setup", "call") or nodeid in self._to_be_rerun:
            return None
        result = self._running.pop(nodeid, None) or self._blank(nodeid)
        if report.failed:
            # A fixture's teardown broke, or the worker crashed, whose report has no phase.
            result.status, result.score = "error", None
            crash = getattr(report.longrepr, "reprcrash", None)
            result.error = crash.message if crash else report.longreprtext
        result.nodeid = nodeid
        self._ended[nodeid] = result
        if result.fatal:
            self._point_to_summary(result)
        return result

    def _compact(self, result: CaseResult) -> CaseResult:
        """Results repeat their names, system prompts and passed checks."""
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
        """Every busy worker meets the error that stops a run, and the summary gives it once.

        JUnit has copied the card by now, so it keeps the whole message.
        """
        self._first_fatal = self._first_fatal or result.error
        report = self._fatal_reports.pop(result.nodeid, None)
        if report is not None and result.error == self._first_fatal:
            report.longrepr = _SEE_BELOW

    def results(self) -> list[CaseResult]:
        return [self._ended[nodeid] for nodeid in self._selected if nodeid in self._ended]

    def _blank(self, nodeid: str) -> CaseResult:
        suite, case_id, model, file, line = self._selected[nodeid]
        error = "the test ended without a result"
        return CaseResult.unanswered(
            (suite, case_id, model), "error", file=file, line=line, error=error
        )

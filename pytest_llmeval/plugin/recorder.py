"""From pytest's reports to one result for each selected case."""

from __future__ import annotations

import msgspec
import pytest

from pytest_llmeval.plugin.manifest import RESULT_ATTRIBUTE, Manifest
from pytest_llmeval.result import CaseResult

_DECODER = msgspec.json.Decoder(CaseResult)


class Recorder:
    def __init__(self, manifest: Manifest) -> None:
        self._selected = manifest.selected
        self._running: dict[str, CaseResult] = {}
        self._ended: dict[str, CaseResult] = {}

    def take(self, report: pytest.TestReport) -> CaseResult | None:
        """The result of a case, if this report is its last."""
        nodeid = report.nodeid
        if nodeid not in self._selected:
            return None
        if (payload := report.__dict__.pop(RESULT_ATTRIBUTE, None)) is not None:
            self._running[nodeid] = _DECODER.decode(payload)
        if report.when in ("setup", "call"):
            return None
        result = self._running.pop(nodeid, None) or self._blank(nodeid)
        if report.failed:
            # A fixture's teardown broke, or the worker crashed, whose report has no phase.
            result.status, result.score = "error", None
            crash = getattr(report.longrepr, "reprcrash", None)
            result.error = crash.message if crash else report.longreprtext
        result.nodeid = nodeid
        self._ended[nodeid] = result
        return result

    def results(self) -> list[CaseResult]:
        return [self._ended[nodeid] for nodeid in self._selected if nodeid in self._ended]

    def _blank(self, nodeid: str) -> CaseResult:
        suite, case_id, model, file, line = self._selected[nodeid]
        error = "the test ended without a result"
        return CaseResult.unanswered(
            (suite, case_id, model), "error", file=file, line=line, error=error
        )

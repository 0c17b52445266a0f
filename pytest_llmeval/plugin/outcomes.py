"""A test that gives results, how they end it, and what its report carries to the controller.

A case is such a test, and so is a Python test that takes the `llmeval` fixture.
"""

from __future__ import annotations

from typing import Any, TypeVar
from unittest import SkipTest

import pytest
from msgspec import Struct, structs

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.masking import mask_private, mask_secrets
from pytest_llmeval.core.result import CaseResult, Key, Status
from pytest_llmeval.engine.evaluate import KeptSamples
from pytest_llmeval.engine.results import facts
from pytest_llmeval.errors import FatalError, LLMEvalError, describe
from pytest_llmeval.gate.decision import Policy
from pytest_llmeval.plugin.link import CANNOT_GO_ON, RESULTS_ATTRIBUTE
from pytest_llmeval.plugin.pytest_api import crash_of
from pytest_llmeval.reports.card import card, headline
from pytest_llmeval.reports.text import visible, visible_lines
from pytest_llmeval.system.serial import to_json

T = TypeVar("T")

FIXTURE = "llmeval_model"

_ENDED_ON_PURPOSE = (pytest.skip.Exception, pytest.xfail.Exception, SkipTest)
"""Anything else that a test raises is an error, even if an xfail mark expects it."""


class _ChecksFailed(pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """Ends a test whose results fail. Its message is their cards."""

    headline = ""


class Excused(pytest.xfail.Exception):  # type: ignore[name-defined,misc]
    """Ends a test whose results fail, as a mark or the baseline allows."""

    cards = ""


class Stopped(pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """Ends a test with one of our errors, and no traceback."""

    def __init__(self, error: LLMEvalError) -> None:
        super().__init__(visible_lines(str(error)), pytrace=False)
        self.is_fatal = isinstance(error, FatalError)


class EvalTest(Struct, eq=False):
    item: pytest.Item
    suite: str
    id: str
    file: str
    line: int
    models: list[str | None]
    """The names of the models that it asks. `None` is what the project's own fixture gives."""
    case: Case | None = None
    """A Python test makes its cases as it runs."""
    filed_under: str = FIXTURE
    """The name that its first model's results carry, which may be a stand-in's."""
    results: list[CaseResult] = []
    """Those that no report has carried yet."""
    xpass: str | None = None
    # A plugin may rerun a test. That may mend an error, but luck must not pass the gate.
    failures: dict[Key, CaseResult] = {}
    """The wrong answers of any try. They stand."""
    samples: KeptSamples = {}
    """The samples that were checked before an error. They stand too."""

    @property
    def key(self) -> Key:
        return (self.suite, self.id, self.filed_under)

    @property
    def is_skipped(self) -> bool:
        """Whether a mark surely skips it. A `skipif` with a string is left to pytest."""
        return any(
            mark.name == "skip" or (mark.name == "skipif" and True in mark.args)
            for mark in self.item.iter_markers()
        )

    def add(self, result: CaseResult) -> None:
        """Take a result. From here on, it holds no secret."""
        result = self.failures.get(result.key) or mask_secrets(result)
        if result.status == "failed":
            self.failures[result.key] = result
        if result.status != "error":
            self.samples.clear()
        if result.fatal and not self.item.session.shouldfail:
            self.item.session.shouldfail = CANNOT_GO_ON
        self.results.append(result)

    def unanswered(self, status: Status, **why: Any) -> CaseResult:
        known = facts(self.case) if self.case else {"file": self.file, "line": self.line}
        return mask_secrets(CaseResult.unanswered(self.key, status, **known, **why))

    def end(self, policy: Policy) -> None:
        """Skip, xfail or fail the test, if that is what the gate makes of its results."""
        __tracebackhide__ = True
        judged = [(result, policy.decide(result)) for result in self.results]
        kinds = {change.outcome: change for _, change in reversed(judged)}
        self.xpass = kinds["xpass"].note if "xpass" in kinds else None
        if kinds.keys() == {"skip"}:
            pytest.skip(visible(kinds["skip"].note))
        worst = "fail" if "fail" in kinds else "xfail"
        if worst not in kinds:
            return
        config = self.item.config
        failed = shown(config, [pair for pair in judged if pair[1].outcome == worst])
        verbose = config.get_verbosity() > 0
        cards = "\n\n".join(card(*pair, verbose=verbose) for pair in failed)
        result, change = failed[0]
        if worst == "xfail" and not config.getoption("runxfail", False):
            excused = Excused(visible(change.note), pytrace=False)
            excused.cards = cards
            raise excused
        failure = _ChecksFailed(cards, pytrace=False)
        failure.headline = headline(result, change.note)
        raise failure

    def report(self, report: pytest.TestReport, error: BaseException | None) -> None:
        """Put the results on the report of the test's call, or of a setup that raised `error`."""
        results, self.results = self.results, []
        if error is None:
            if report.passed and self.xpass is not None:
                report.wasxfail = self.xpass
        elif isinstance(error, _ChecksFailed):
            if crash := crash_of(report):
                crash.message, crash.path, crash.lineno = error.headline, self.file, self.line
        elif report.skipped and isinstance(error, _ENDED_ON_PURPOSE):
            reason = getattr(error, "msg", "") or "skipped"
            results = results or [self.unanswered("skipped", skip=reason)]
        else:
            results = self._with_error(results, error)
        if results:
            setattr(report, RESULTS_ATTRIBUTE, to_json(results).decode())

    def _with_error(self, results: list[CaseResult], error: BaseException) -> list[CaseResult]:
        """Note the error under the test's own id, so that no baseline is saved without it."""
        why = error.msg if isinstance(error, pytest.fail.Exception) else describe(error)
        own = next((r for r in results if r.key == self.key), None) or self.unanswered("error")
        noted = structs.replace(
            own,
            status="error",
            score=None,
            error=mask_secrets(why or "the test failed"),
            fatal=own.fatal or (isinstance(error, Stopped) and error.is_fatal),
        )
        return [*(result for result in results if result is not own), noted]


def shown(config: pytest.Config, value: T) -> T:
    """Mask what pytest is to show. JUnit copies that, and a CI service then posts it."""
    return mask_private(value) if config.getoption("xmlpath", None) else mask_secrets(value)


def mask_report(config: pytest.Config, report: pytest.TestReport) -> None:
    """Mask what an application printed, logged or raised, which is in no result."""
    if report.sections:
        report.sections = shown(config, report.sections)
    if hasattr(report, "wasxfail"):
        report.wasxfail = shown(config, report.wasxfail)
    if isinstance(report.longrepr, tuple):
        report.longrepr = shown(config, report.longrepr)
    elif report.longrepr is not None:
        text = report.longreprtext
        masked = shown(config, text)
        if masked != text:
            report.longrepr = masked
        elif crash := crash_of(report):
            crash.message = shown(config, crash.message)

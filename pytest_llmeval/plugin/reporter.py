"""Follows a run that has cases: writes its folder, applies the gate, and prints the summary."""

import os
from collections.abc import Callable, Collection, Generator, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import pytest
from msgspec import structs

from pytest_llmeval.core.masking import mask_private, mask_secrets
from pytest_llmeval.core.result import CaseResult, Fingerprint
from pytest_llmeval.core.run import Run, RunInfo
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.loading.finding import suite_files
from pytest_llmeval.plugin.channel import ChannelToWorker
from pytest_llmeval.plugin.config import RunConfig
from pytest_llmeval.plugin.failures import shorten
from pytest_llmeval.plugin.manifest import RESULTS_ATTRIBUTE, Manifest, ResolvedWeights
from pytest_llmeval.plugin.options import named_paths
from pytest_llmeval.plugin.selection import is_left_out
from pytest_llmeval.reports.github import publish
from pytest_llmeval.reports.local_models import device_warnings, upgrade_warnings
from pytest_llmeval.reports.terminal import conclusion, summary
from pytest_llmeval.reports.text import Line, visible, visible_lines
from pytest_llmeval.runs.finishing import FinishedRun
from pytest_llmeval.runs.folder import RunFolder, Selection, checked_out, now, sum_up, versions

_TONES: dict[str, dict[str, bool]] = {
    "plain": {},
    "title": {"bold": True},
    "good": {"green": True, "bold": True},
    "warning": {"yellow": True, "bold": True},
    "bad": {"red": True, "bold": True},
}
_INTERRUPTED = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR)

_DECODER = msgspec.json.Decoder(list[CaseResult])
_REPEATED = ("suite", "model", "answered_model", "file", "stop_reason", "device", "category")
_SEE_BELOW = "stopped the run: see INCOMPLETE below"


class Reporter:
    def __init__(
        self,
        session: pytest.Session,
        setup: RunConfig,
        manifest: Manifest,
        run_id: str,
        weights: ResolvedWeights,
        workers: Sequence[ChannelToWorker],
        after_tests: Callable[[Run], None],
        warnings: Collection[str],
    ) -> None:
        self._session = session
        self._config = session.config
        self._setup = setup
        self._manifest = manifest
        self._weights = weights
        self._after_tests = after_tests
        self._workers = workers
        self._warnings = warnings
        self._recorder = Recorder(manifest)
        self._info = self._describe(run_id)
        path = setup.out or setup.project.root / setup.settings.results_dir / run_id
        setup.refuse_among_cases(path / "run.json")
        self._folder = RunFolder(path, self._info)
        self._selection = Selection(unread_files=self._info.left_out_files, share=manifest.share)
        # No test has run yet, so whatever has failed is a collector.
        self._collection_failed = session.testsfailed > 0
        self._lines: list[Line] = []

    def _describe(self, run_id: str) -> RunInfo:
        project, manifest = self._setup.project, self._manifest
        unread = self._unread_files()
        left_out = [file for file in unread if is_left_out(self._config, project.root / file)]
        commit, branch = checked_out(project.root)
        return RunInfo(
            run_id=run_id,
            started=now(),
            selected=len(manifest.selected),
            models=manifest.models,
            overridden=manifest.overridden,
            stand_ins=self._weights.stand_ins,
            commit=commit,
            branch=branch,
            whole_files=manifest.whole_files,
            left_out_files=left_out,
            dropped_files=sorted(set(unread).difference(left_out)),
            versions=versions(),
            settings=msgspec.to_builtins(self._setup.settings),
            paths=self._setup.selection,
            options=self._setup.repeatable_options,
            shard=manifest.shard,
            goals=manifest.goals,
            files=manifest.files,
            searched=[project.display(p) for p in named_paths(self._config) if p.is_dir()],
        )

    def _unread_files(self) -> list[str]:
        """The project's case files, and the baselines' Python tests, that were not collected."""
        setup, project = self._setup, self._setup.project
        saved = {e.file for b in (setup.baseline, setup.overwritten) if b for e in b.cases}
        tests = [project.root / file for file in saved if file.endswith(".py")]
        present = [*suite_files(project), *filter(Path.exists, tests)]
        return sorted({project.display(path) for path in present}.difference(self._manifest.files))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._collection_failed |= report.failed

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and self._session.shouldfail:
            self._stop(self._session.shouldfail)
        share = self._selection.share
        if share and report.failed and report.nodeid not in self._manifest.selected:
            share.failed_tests.append(report.nodeid)
        for result in self._recorder.take(report):
            self._note(result)

    def _note(self, result: CaseResult) -> None:
        if result.fatal:
            self._info.stopped_by = self._info.stopped_by or result.error
            self._stop("llmeval cannot go on")
        try:
            self._folder.append(result)
        except StoredFileError as error:
            self._info.stopped_by = str(error)
            self._stop("llmeval cannot go on")
        self._config.hook.pytest_llmeval_case_result(result=result, config=self._config)

    def _stop(self, reason: str | bool) -> None:
        self._session.shouldfail = self._session.shouldfail or reason
        for worker in self._workers:
            worker.stop(str(reason))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._write_selection()
        share, recorder = self._selection.share, self._recorder
        if share and share.tests and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK  # The other shards have them all.
        run = self._finished_run()
        self._after_tests(run)
        if (
            session.exitstatus == pytest.ExitCode.TESTS_FAILED
            and not recorder.failed_tests
            and run.info.completed
        ):
            run.info.problems.append("Another plugin failed the run.")
        finished = FinishedRun(
            run,
            self._setup,
            per_example=self._setup.per_example,
            failed_tests=recorder.failed_tests,
            xfailed_tests=recorder.xfailed_tests,
        )
        self._folder.close()
        overview = finished.overview
        self._lines += map(Line, publish(overview, self._setup.project.root, os.environ))
        self._lines += [*summary(overview), *self._about_local_models(run)]
        self._lines += [Line(visible(f"warning: {text}"), "warning") for text in self._warnings]
        self._lines += finished.conclusion(cards_shown=True)
        if overview.verdict.gate_failed:
            *details, last = (line.text for line in conclusion(overview))
            fail_run(session, "gate", "\n".join([last, *details]))
        elif not overview.verdict.passed and session.exitstatus == pytest.ExitCode.OK:
            errors = [f"{r.nodeid}: {r.error}" for r in overview.verdict.failing if r.error]
            fail_run(session, "run", visible_lines("\n".join([*overview.verdict.reasons, *errors])))
        self._config.hook.pytest_llmeval_report(run=run, config=self._config)

    def _write_selection(self) -> None:
        try:
            self._folder.write_selection(self._selection)
        except StoredFileError as error:
            self._info.stopped_by = self._info.stopped_by or str(error)

    def _finished_run(self) -> Run:
        info, results = self._info, self._recorder.results()
        if info.stopped_by is None and self._collection_failed:
            info.stopped_by = "a file could not be collected"
        if info.stopped_by is None and self._session.exitstatus in _INTERRUPTED:
            info.stopped_by = str(self._session.shouldfail or "interrupted")
        cut_short = self._session.shouldfail or self._session.shouldstop
        if info.stopped_by is None and info.shard and cut_short:
            info.stopped_by = str(cut_short)  # Its cases may be done, but not its other tests.
        info.stopped_by = info.stopped_by or self._stand_in_refusal()
        info.finished = now()
        unreported = self._recorder.unreported()
        info.selected = len(results) + len(unreported)
        info.unreached = list(dict.fromkeys(unreported))
        info.completed = info.stopped_by is None and not unreported
        info.weights = dict(self._weights.hashes)
        run = Run(mask_secrets(info), results, str(self._folder.path))
        sum_up(run, self._manifest.cases, self._manifest.contents)
        return run

    def _stand_in_refusal(self) -> str | None:
        """Say why a stand-in may not be gated.

        Behind a fixture it turns up only during the tests.
        """
        baseline, name = self._setup.baseline, self._setup.baseline_name
        try:
            if baseline and name:
                baseline.refuse_stand_ins(self._weights.stand_ins, name, "gated against")
        except StoredFileError as error:
            return str(error)
        return None

    def _about_local_models(self, run: Run) -> list[Line]:
        warnings = list(device_warnings(run, self._setup.settings.local))
        if self._setup.baseline and self._setup.baseline_name:
            warnings += upgrade_warnings(run, self._setup.baseline, self._setup.baseline_name)
        return [Line(visible_lines(warning), "warning") for warning in warnings]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        report = self._setup.project.display(self._folder.path / "report.html")
        shorten(terminalreporter, self._manifest.selected, visible(report))
        # After pytest's own list of failures, so that the verdict is among the last lines.
        yield
        if self._lines:
            terminalreporter.write_sep("=", "llmeval")
        for line in self._lines:
            terminalreporter.write_line(mask_secrets(line.text), **_TONES[line.tone])


def fail_run(session: pytest.Session, name: str, message: str) -> None:
    """Add a failure that belongs to no test. The exit status alone would leave JUnit green."""
    plugins = session.config.pluginmanager
    failure = _report(name, "call", mask_private(message))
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

    def unreported(self) -> list[tuple[str, str]]:
        """Suite and id of each selected test that has no result yet."""
        return [case[:2] for test, case in self._selected.items() if test not in self._ended]

    def _blank(self, nodeid: str) -> list[CaseResult]:
        if nodeid not in self._selected:
            return []
        suite, case_id, model, file, line = self._selected[nodeid]
        key, error = (suite, case_id, model), "the test ended without a result"
        return [CaseResult.unanswered(key, "error", file=file, line=line, error=error)]

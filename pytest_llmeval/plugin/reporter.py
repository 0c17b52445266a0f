"""Follows a run that has cases: writes results as they arrive, and has it judged at the end."""

import contextlib
import os
from pathlib import Path

import msgspec
import pytest

from pytest_llmeval.core.masking import mask_private, mask_secrets
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.run import MetricValue, Run, RunInfo
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.loading.finding import suite_files
from pytest_llmeval.plugin.config import RunConfig, model_arguments, selecting_arguments
from pytest_llmeval.plugin.controller import Controller
from pytest_llmeval.plugin.link import CANNOT_GO_ON
from pytest_llmeval.plugin.options import named_paths
from pytest_llmeval.plugin.pytest_api import fail_run
from pytest_llmeval.plugin.recorder import Recorder
from pytest_llmeval.plugin.runner import evaluator_of
from pytest_llmeval.plugin.selection import is_left_out
from pytest_llmeval.plugin.terminal import MOST_CARDS, FewerCards
from pytest_llmeval.reports.github import publish
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.terminal import conclusion, device_warnings, summary
from pytest_llmeval.reports.text import Line, visible_lines
from pytest_llmeval.runs.finishing import FinishedRun
from pytest_llmeval.runs.folder import RunFolder, now, sum_up, versions
from pytest_llmeval.suite_metrics.measuring import metric_values
from pytest_llmeval.system.git import checked_out

_INTERRUPTED = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR)


class Reporter:
    def __init__(self, session: pytest.Session, setup: RunConfig, controller: Controller) -> None:
        self._session = session
        self._config = session.config
        self._setup = setup
        self._controller = controller
        self._manifest = controller.manifest
        self._recorder = Recorder(self._manifest)
        self._info = self._describe()
        # No test has run yet, so whatever has failed is a collector.
        self._collection_failed = session.testsfailed > 0
        path = setup.project.root / setup.settings.results_dir / setup.run_id
        if out := self._config.option.llmeval_out:
            path = setup.here / out
        setup.refuse_among_cases(path / "run.json")
        self._folder = RunFolder(path, self._info)

    def _describe(self) -> RunInfo:
        project, manifest = self._setup.project, self._manifest
        unread = self._unread_files()
        left_out = [file for file in unread if is_left_out(self._config, project.root / file)]
        commit, branch = checked_out(project.root)
        return RunInfo(
            run_id=self._setup.run_id,
            started=now(),
            selected=len(manifest.selected),
            models=manifest.models,
            overridden=manifest.overridden,
            stand_ins=self._controller.stand_ins,
            commit=commit,
            branch=branch,
            whole_files=manifest.whole_files,
            left_out_files=left_out,
            dropped_files=sorted(set(unread).difference(left_out)),
            dropped_cases=manifest.dropped_cases,
            versions=versions(),
            settings=msgspec.to_builtins(self._setup.settings),
            paths=selecting_arguments(self._config),
            options=model_arguments(self._config),
            shard=manifest.shard,
            goals=manifest.goals,
            files=manifest.files,
            searched=[project.display(p) for p in named_paths(self._config) if p.is_dir()],
        )

    def _unread_files(self) -> list[str]:
        """The project's case files, and the baselines' Python tests, that were not collected."""
        setup, project = self._setup, self._setup.project
        present = {project.display(path) for path in suite_files(project)}
        for baseline in filter(None, (setup.baseline, setup.overwritten)):
            tests = {entry.file for entry in baseline.cases if entry.file.endswith(".py")}
            present.update(file for file in tests if (project.root / file).exists())
        return sorted(present.difference(self._manifest.files))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._collection_failed |= report.failed

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and self._session.shouldfail:
            self._stop_workers()
        for result in self._recorder.take(report):
            self._note(result)

    def _note(self, result: CaseResult) -> None:
        if result.fatal:
            self._stop(result.error)
        try:
            self._folder.append(result)
        except StoredFileError as error:
            self._stop(str(error))
        self._config.hook.pytest_llmeval_case_result(result=result, config=self._config)

    def _stop(self, cause: str | None) -> None:
        self._info.stopped_by = self._info.stopped_by or cause
        self._session.shouldfail = self._session.shouldfail or CANNOT_GO_ON
        self._stop_workers()

    def _stop_workers(self) -> None:
        for worker in self._controller.workers:
            worker.stop(str(self._session.shouldfail))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._write_plan()
        run, recorder = self._finished_run(), self._recorder
        if not run.info.completed:
            self._controller.close()  # First, so that workers which still wait for the host end.
        elif session.exitstatus == pytest.ExitCode.TESTS_FAILED and not recorder.failed_tests:
            run.info.problems.append("Another plugin failed the run.")
        if any(spec.summary == "own" for spec in run.info.goals):
            self._setup.measure = self._with_own_metrics
        if run.info.goals:
            run.info.metrics = self._setup.measure(run)
        if run.info.completed and not self._setup.environment.get("CI"):
            self._controller.advise_keep_warm()
        finished = FinishedRun(
            run,
            self._setup,
            per_example=self._config.option.llmeval_include_per_example,
            failed_tests=recorder.failed_tests,
            xfailed_tests=recorder.xfailed_tests,
        )
        self._folder.close()
        self._set_exit_status(finished.overview)
        self._show(finished)
        self._config.hook.pytest_llmeval_report(run=run, config=self._config)

    def _write_plan(self) -> None:
        share, selected = self._manifest.share, self._manifest.selected
        if share is None:
            return
        share.failed_tests = [t for t in self._recorder.failed_tests if t not in selected]
        try:
            self._folder.write_plan(share)
        except StoredFileError as error:
            self._info.stopped_by = self._info.stopped_by or str(error)

    def _finished_run(self) -> Run:
        info = self._info
        results, unreported = self._recorder.results(), self._recorder.unreported()
        info.finished = now()
        info.weights, info.stand_ins = self._controller.hashes, self._controller.stand_ins
        info.stopped_by = info.stopped_by or self._why_incomplete()
        info.selected = len(results) + len(unreported)
        info.unreached = list(dict.fromkeys(unreported))
        info.completed = info.stopped_by is None and not unreported
        run = Run(mask_secrets(info), results, str(self._folder.path))
        sum_up(run, self._manifest.cases, self._manifest.contents)
        return run

    def _why_incomplete(self) -> str | None:
        """Find what keeps the run from being judged, even if every selected case has reported."""
        session, setup = self._session, self._setup
        if self._collection_failed:
            return "a file could not be collected"
        if session.exitstatus in _INTERRUPTED:
            return str(session.shouldfail or "interrupted")
        cut_short = session.shouldfail or session.shouldstop
        if cut_short and self._info.shard:
            return str(cut_short)  # Its cases may be done, but not its other tests.
        # Behind a fixture, a stand-in turns up only during the tests.
        if setup.baseline and setup.baseline_name:
            stand_ins = self._info.stand_ins
            try:
                setup.baseline.refuse_stand_ins(stand_ins, setup.baseline_name, "gated against")
            except StoredFileError as error:
                return str(error)
        return None

    def _with_own_metrics(self, run: Run) -> list[MetricValue]:
        """Work out all metrics. The project's own may call helper models, in the run's host."""
        registry = self._setup.conftests.whole_registry()
        with contextlib.closing(evaluator_of(self._setup, self._controller)) as evaluator:
            return metric_values(run, registry, evaluator.catalog.helper)

    def _set_exit_status(self, overview: Overview) -> None:
        session, verdict, share = self._session, overview.verdict, self._manifest.share
        if share and share.tests and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK  # The other shards have them all.
        if verdict.gate_failed:
            *details, last = (line.text for line in conclusion(overview))
            fail_run(session, "gate", mask_private("\n".join([last, *details])))
        elif not verdict.passed and session.exitstatus == pytest.ExitCode.OK:
            errors = [f"{r.nodeid}: {r.error}" for r in verdict.failing if r.error]
            message = visible_lines("\n".join([*verdict.reasons, *errors]))
            fail_run(session, "run", mask_private(message))

    def _show(self, finished: FinishedRun) -> None:
        setup, overview, terminal = self._setup, finished.overview, self._controller.terminal
        warnings = list(device_warnings(overview.run, setup.settings.local))
        terminal.summary = [
            *map(Line, publish(overview, setup.project.root, os.environ)),
            *summary(overview),
            *(Line(visible_lines(warning), "warning") for warning in warnings),
        ]
        terminal.conclusion = list(finished.conclusion(cards_shown=True))
        plugins = self._config.pluginmanager
        pytests_own = plugins.getplugin("terminalreporter")
        has_many = len(self._recorder.failed_tests) > MOST_CARDS
        if pytests_own and has_many and self._config.get_verbosity() <= 0:
            report = setup.project.display(Path(overview.run.folder, "report.html"))
            plugins.register(FewerCards(pytests_own, self._manifest.selected, report))

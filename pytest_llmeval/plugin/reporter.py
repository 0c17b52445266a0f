"""Follows a run that has cases: writes its folder, applies the gate, and prints the summary."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Generator, Sequence
from typing import Any

import msgspec
import pytest

from pytest_llmeval import runs
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.commands import add_commands
from pytest_llmeval.gate.compare import Comparison, compare, floor_reasons
from pytest_llmeval.host.provisioner import Provisioner
from pytest_llmeval.models.gguf.build import unused_gpu_advice
from pytest_llmeval.plugin.channel import ChannelToWorker
from pytest_llmeval.plugin.manifest import Manifest
from pytest_llmeval.plugin.recorder import Recorder
from pytest_llmeval.plugin.setup import Setup
from pytest_llmeval.plugin.state import named_paths
from pytest_llmeval.plugin.verdict import fail_run
from pytest_llmeval.reports import terminal
from pytest_llmeval.reports.files import write_reports
from pytest_llmeval.reports.github import publish
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.terminal import Line
from pytest_llmeval.reports.text import plural, visible, visible_lines
from pytest_llmeval.reports.verdict import gate_summary
from pytest_llmeval.result import Run, RunInfo

_TONES: dict[str, dict[str, bool]] = {
    "plain": {},
    "title": {"bold": True},
    "good": {"green": True, "bold": True},
    "warning": {"yellow": True, "bold": True},
    "bad": {"red": True, "bold": True},
}
_INTERRUPTED = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR)


class Reporter:
    def __init__(
        self,
        session: pytest.Session,
        setup: Setup,
        manifest: Manifest,
        run_id: str,
        provisioner: Provisioner,
        workers: Sequence[ChannelToWorker],
    ) -> None:
        self._session = session
        self._config = session.config
        self._setup = setup
        self._manifest = manifest
        self._provisioner = provisioner
        self._workers = workers
        self._recorder = Recorder(manifest)
        self._info = self._describe(run_id)
        path = setup.out or setup.project.root / setup.settings.results_dir / run_id
        self._folder = runs.RunFolder(path, self._info)
        # No test has run yet, so whatever has failed is a collector.
        self._collection_failed = session.testsfailed > 0
        self._lines: list[Line] = []

    def _describe(self, run_id: str) -> RunInfo:
        project, manifest = self._setup.project, self._manifest
        return RunInfo(
            run_id=run_id,
            started=runs.now(),
            selected=len(manifest.selected),
            models=manifest.models,
            overridden=manifest.overridden,
            stand_ins=self._provisioner.stand_ins,
            commit=runs.current_commit(project.root),
            versions=runs.versions(),
            settings=msgspec.to_builtins(self._setup.settings),
            paths=list(self._config.args) if self._config.args_source.name == "ARGS" else [],
            options=self._setup.repeatable_options,
            files=manifest.files,
            searched=[project.display(p) for p in named_paths(self._config) if p.is_dir()],
        )

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._collection_failed |= report.failed

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and self._session.shouldfail:
            self._stop(self._session.shouldfail)
        if (result := self._recorder.take(report)) is None:
            return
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
        # First, so that workers which still wait for the host can end.
        self._provisioner.close()
        self._folder.close()
        run = self._finished_run()
        overview, comparison = Overview.of(run), self._compare(run)
        problems = self._write(overview, comparison) or self._problems(run)
        self._lines += [*terminal.summary(overview), *self._device_advice(run)]
        shown = visible(self._setup.project.display(self._folder.path))
        self._lines.append(Line(f"results: {shown}"))
        problems += self._save_baseline(run, comparison, possible=not problems)
        self._lines += [Line(visible_lines(problem), "bad") for problem in problems]
        if failure := self._judge(run, comparison):
            fail_run(session, "gate", failure)
        elif session.exitstatus == pytest.ExitCode.OK and (problems or self._hidden_errors(run)):
            fail_run(session, "run", visible_lines("\n".join(problems or self._hidden_errors(run))))
        root, accepted = self._setup.project.root, session.exitstatus == pytest.ExitCode.OK
        notes = publish(overview, comparison, root, os.environ, accepted=accepted)
        self._lines[:0] = map(Line, notes)
        self._config.hook.pytest_llmeval_report(run=run, config=self._config)

    def _judge(self, run: Run, comparison: Comparison | None) -> str | None:
        """Add the gate's lines to the summary, and give the message of a gate that failed."""
        if comparison is not None:
            self._lines += gate_summary(comparison, cards_shown=True)
            *details, verdict = (line.text for line in gate_summary(comparison))
            return None if comparison.passed else "\n".join([verdict, *details])
        reasons = [] if self._setup.save_name else list(floor_reasons(run, self._setup.settings))
        if not reasons:
            return None
        self._lines.append(Line(visible(f"GATE FAILED: {'; '.join(reasons)}"), "bad"))
        return self._lines[-1].text

    def _finished_run(self) -> Run:
        info, results = self._info, self._recorder.results()
        if info.stopped_by is None and self._collection_failed:
            info.stopped_by = "a file could not be collected"
        if info.stopped_by is None and self._session.exitstatus in _INTERRUPTED:
            info.stopped_by = str(self._session.shouldfail or "interrupted")
        info.stopped_by = info.stopped_by or self._stand_in_refusal()
        info.finished = runs.now()
        info.completed = info.stopped_by is None and len(results) == info.selected
        info.counts = dict(Counter[str](result.status for result in results))
        info.weights = {spec: found.sha256 for spec, found in self._provisioner.found.items()}
        info.device = ", ".join(sorted({r.device for r in results if r.device})) or None
        reported = {(result.suite, result.id) for result in results}
        info.unselected = [case for case in self._manifest.cases if case not in reported]
        return Run(info, results, str(self._folder.path))

    def _stand_in_refusal(self) -> str | None:
        """Behind a project's own fixture, a stand-in turns up only once the tests have begun."""
        baseline, name = self._setup.baseline, self._setup.baseline_name
        try:
            if baseline and name:
                baseline.refuse_stand_ins(self._provisioner.stand_ins, name, "gated against")
        except StoredFileError as error:
            return str(error)
        return None

    def _compare(self, run: Run) -> Comparison | None:
        setup = self._setup
        if setup.baseline is None or setup.baseline_name is None:
            return None
        name, root = setup.baseline_name, setup.project.root
        comparison = compare(run, setup.baseline, name, setup.project, setup.settings)
        here = self._config.invocation_params.dir
        add_commands(comparison, run.info, name, lambda file: os.path.relpath(root / file, here))
        return comparison

    def _write(self, overview: Overview, comparison: Comparison | None) -> list[str]:
        try:
            self._folder.write_info(overview.run.info)
            write_reports(
                self._folder.path, overview, comparison, per_example=self._setup.per_example
            )
        except StoredFileError as error:
            return [str(error)]
        return []

    def _problems(self, run: Run) -> list[str]:
        if run.info.completed:
            return []
        cause = f" ({run.info.stopped_by.strip()})" if run.info.stopped_by else ""
        return [
            f"INCOMPLETE: {len(run.results)} of {plural(run.info.selected, 'case')} reported{cause}"
        ]

    def _hidden_errors(self, run: Run) -> list[str]:
        """Errors in a run that pytest calls green, as when a plugin marks the tests xfail."""
        return [f"{r.nodeid}: {r.error}" for r in run.results if r.status == "error"]

    def _device_advice(self, run: Run) -> list[Line]:
        on_cpu = any(result.device == "cpu" and not result.cached for result in run.results)
        meant_for_gpu = self._setup.settings.local.n_gpu_layers != 0
        advice = unused_gpu_advice() if on_cpu and meant_for_gpu else None
        return [Line(advice, "warning")] if advice else []

    def _save_baseline(self, run: Run, comparison: Comparison | None, possible: bool) -> list[str]:
        name, store = self._setup.save_name, self._setup.baselines
        if name is None:
            return []
        try:
            if not possible:
                raise StoredFileError("the run is incomplete")
            if comparison and not comparison.passed and store.same(name, comparison.baseline):
                raise StoredFileError("its gate failed. To accept that, leave out --baseline")
            saved = store.save(name, run)
        except StoredFileError as error:
            return [f"Baseline {name} NOT saved: {str(error).rstrip('.')}."]
        path = self._setup.project.display(store.path(name))
        self._lines.append(
            Line(visible(f"Saved {path}: {plural(len(saved.cases), 'case')}"), "good")
        )
        return []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        # After pytest's own list of failures, so that the verdict is among the last lines.
        yield
        if self._lines:
            terminalreporter.write_sep("=", "llmeval")
        for line in self._lines:
            terminalreporter.write_line(line.text, **_TONES[line.tone])

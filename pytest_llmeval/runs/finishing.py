"""Ends a run, for pytest and for commands: its gate, verdict, reports and baseline."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from pytest_llmeval.core.run import Run
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.gate.config import GateConfig
from pytest_llmeval.gate.saving import save
from pytest_llmeval.gate.store import folder_of
from pytest_llmeval.gate.verdict import failing_results
from pytest_llmeval.reports import terminal
from pytest_llmeval.reports.html import render_html
from pytest_llmeval.reports.leaderboard import leaderboard_files
from pytest_llmeval.reports.markdown import render_markdown, transcript_files
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.text import Line, visible
from pytest_llmeval.runs.folder import write_files, write_info
from pytest_llmeval.runs.gating import gate, save_command
from pytest_llmeval.system.serial import to_pretty_json
from pytest_llmeval.system.text import plural


class FinishedRun:
    """Writes a run's files when it is made, and saves the baseline if that is asked for."""

    def __init__(
        self,
        run: Run,
        config: GateConfig,
        *,
        per_example: bool,
        failed_tests: Iterable[str],
        xfailed_tests: Collection[str],
    ) -> None:
        """`failed_tests` and `xfailed_tests` are node ids, as pytest reported them."""
        self._run = run
        self._config = config
        self._saved: list[Line] = []
        info = run.info
        comparison = gate(run, config)
        info.saved_as, info.xfailed_tests = config.save_name, []
        failing = {result.nodeid for result in failing_results(run, comparison)}
        info.failed_tests = [test for test in failed_tests if test not in failing]
        info.xfailed_tests = sorted(failing.intersection(xfailed_tests))
        known_problems = len(info.problems)
        self.overview = self._write(comparison, per_example)
        if config.save_name is not None:
            self._save_baseline(config.save_name, comparison)
        if len(info.problems) > known_problems:  # The files must not say that it passed.
            self.overview = self._write(comparison, per_example)

    def conclusion(self, *, cards_shown: bool) -> Iterator[Line]:
        """The last lines of the summary. With `cards_shown`, pytest has explained each failure."""
        yield Line(f"results: {visible(self._config.project.display(Path(self._run.folder)))}")
        yield from self._saved
        yield from terminal.conclusion(self.overview, cards_shown=cards_shown)
        if self._could_be_first_baseline():
            command = save_command(self._run.info, "main")
            yield Line("To accept these failures, and from then on fail only on what gets worse:")
            yield Line(f"  {visible(command)}")

    def _could_be_first_baseline(self) -> bool:
        config, info, verdict = self._config, self._run.info, self.overview.verdict
        if config.baseline_name or config.save_name or info.shard or not info.completed:
            return False
        excusable = [r.status == "failed" and not r.hard_failed for r in verdict.failing]
        return any(excusable) and all(excusable) and not config.baselines.path("main").exists()

    def _write(self, comparison: Comparison | None, per_example: bool) -> Overview:
        info, folder = self._run.info, Path(self._run.folder)
        overview = Overview.of(self._run, comparison)
        info.passed, info.verdict = overview.verdict.passed, overview.verdict.title
        try:
            write_info(folder, info)
            write_reports(folder, overview, per_example=per_example)
        except StoredFileError as error:
            info.problems = list(dict.fromkeys([*info.problems, str(error)]))
        return overview

    def _save_baseline(self, name: str, comparison: Comparison | None) -> None:
        store, problems = self._config.baselines, self._run.info.problems
        try:
            if problems or not self._run.info.completed:
                raise StoredFileError("the run is incomplete")
            if comparison and not comparison.passed and store.same(name, comparison.baseline):
                raise StoredFileError("its gate failed. To accept that, leave out --baseline")
            update = save(name, self._run, self._config)
        except StoredFileError as error:
            problems.append(f"Baseline {name} NOT saved: {str(error).rstrip('.')}.")
            return
        path = self._config.project.display(store.path(name))
        saved = f"Saved {path}: {plural(len(update.new.cases), 'case')}, in {folder_of(path)}/"
        if update.old.cases:
            saved += f" ({len(update.written):,} new or changed)"
        self._saved = [Line(visible(note), "warning") for note in update.notes()]
        self._saved.append(Line(visible(saved), "good"))


def write_reports(folder: Path, overview: Overview, *, per_example: bool = False) -> None:
    documents = leaderboard_files(overview, per_example=per_example)
    if overview.comparison is not None:
        documents["regression.json"] = overview.comparison
    files = {name: to_pretty_json(document) for name, document in documents.items()}
    files["report.md"] = render_markdown(overview).encode()
    files["report.html"] = render_html(overview)
    files |= {name: page.encode() for name, page in transcript_files(overview.run).items()}
    write_files(folder, files)

"""From a run that has ended to its verdict, reports and baseline, for pytest and for commands."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from pytest_llmeval.core.run import Run
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.commands import add_commands
from pytest_llmeval.gate.compare import Comparison, compare, limit_reasons
from pytest_llmeval.gate.config import GateConfig
from pytest_llmeval.gate.verdict import shard_note
from pytest_llmeval.reports import terminal
from pytest_llmeval.reports.gate_summary import gate_summary
from pytest_llmeval.reports.html import render_html
from pytest_llmeval.reports.leaderboard import leaderboard_files
from pytest_llmeval.reports.markdown import render_markdown
from pytest_llmeval.reports.metrics import metric_notes, metric_rows
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.terminal import Line
from pytest_llmeval.reports.text import plural, table, visible, visible_lines
from pytest_llmeval.reports.transcripts import transcript_files
from pytest_llmeval.runs.folder import write_file, write_info
from pytest_llmeval.system.serial import to_pretty_json


def gate(run: Run, gate_config: GateConfig, *, can_accept: bool = True) -> Comparison | None:
    """Without `can_accept`, the baseline is not one that pytest could be given."""
    if gate_config.baseline is None or gate_config.baseline_name is None:
        return None
    name, root = gate_config.baseline_name, gate_config.project.root
    comparison = compare(run, gate_config.baseline, name, gate_config.project, gate_config.settings)
    add_commands(
        comparison,
        run.info,
        name if can_accept else None,
        lambda file: os.path.relpath(root / file, gate_config.here),
    )
    return comparison


class FinishedRun:
    """Making one writes the run's files, and saves the baseline if that is asked for."""

    def __init__(self, run: Run, gate_config: GateConfig, *, per_example: bool) -> None:
        self._run = run
        self._gate_config = gate_config
        self.overview = Overview.of(run)
        self.comparison = gate(run, gate_config)
        self.problems = self._write(per_example) or self._incompleteness()
        """What fails the run, though it may fail no case and no gate."""
        self._saved: Line | None = None
        if gate_config.save_name is not None:
            self._save_baseline(gate_config.save_name)

    @cached_property
    def _broken_limits(self) -> str:
        """Only for a run with no baseline, since a comparison has its own."""
        return "; ".join(limit_reasons(self._run, self._gate_config.settings.min_pass_rate))

    @property
    def gate_failure(self) -> str | None:
        if self.comparison is not None:
            if self.comparison.passed:
                return None
            *details, verdict = (line.text for line in gate_summary(self.comparison))
            return "\n".join([verdict, *details])
        if self._broken_limits and self._gate_config.save_name is None:
            return visible(f"GATE FAILED: {self._broken_limits}")
        return None

    def figures(self) -> Iterator[Line]:
        yield from terminal.summary(self.overview)
        if rows := metric_rows(self._run, self.comparison):
            yield from map(Line, table(rows, text_columns=3))
            yield from (Line(visible(note), "warning") for note in metric_notes(self._run))

    def conclusion(self, *, cards_shown: bool) -> Iterator[Line]:
        yield Line(f"results: {visible(self._gate_config.project.display(Path(self._run.folder)))}")
        if self._saved:
            yield self._saved
        if self._saved and self.comparison is None and self._broken_limits:
            warning = f"No baseline excuses this, so the gate will fail: {self._broken_limits}"
            yield Line(visible(warning), "warning")
        if note := shard_note(self._run.info):
            yield Line(note, "warning")
        yield from (Line(visible_lines(problem), "bad") for problem in self.problems)
        if self.comparison is not None:
            yield from gate_summary(self.comparison, cards_shown=cards_shown)
        elif failure := self.gate_failure:
            yield Line(failure, "bad")

    def _write(self, per_example: bool) -> list[str]:
        folder = Path(self._run.folder)
        try:
            write_info(folder, self._run.info)
            write_reports(folder, self.overview, self.comparison, per_example=per_example)
        except StoredFileError as error:
            return [str(error)]
        return []

    def _incompleteness(self) -> list[str]:
        info, reported = self._run.info, len(self._run.results)
        if info.completed:
            return []
        cause = f" ({info.stopped_by.strip()})" if info.stopped_by else ""
        return [f"INCOMPLETE: {reported} of {plural(info.selected, 'case')} reported{cause}"]

    def _save_baseline(self, name: str) -> None:
        store, comparison = self._gate_config.baselines, self.comparison
        try:
            if self.problems:
                raise StoredFileError("the run is incomplete")
            if comparison and not comparison.passed and store.same(name, comparison.baseline):
                raise StoredFileError("its gate failed. To accept that, leave out --baseline")
            saved = store.save(name, self._run)
        except StoredFileError as error:
            self.problems.append(f"Baseline {name} NOT saved: {str(error).rstrip('.')}.")
            return
        path = self._gate_config.project.display(store.path(name))
        self._saved = Line(visible(f"Saved {path}: {plural(len(saved.cases), 'case')}"), "good")


def write_reports(
    folder: Path, overview: Overview, comparison: Comparison | None, *, per_example: bool = False
) -> None:
    documents = leaderboard_files(overview, per_example=per_example)
    if comparison is not None:
        documents["regression.json"] = comparison
    for name, document in documents.items():
        write_file(folder / name, to_pretty_json(document))
    write_file(folder / "report.md", render_markdown(overview, comparison).encode())
    write_file(folder / "report.html", render_html(overview, comparison))
    for name, page in transcript_files(overview.run).items():
        write_file(folder / name, page.encode())

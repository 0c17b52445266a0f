"""The project's runs as the API shows them, whether the server or plain pytest made them."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import msgspec
from fastapi import HTTPException

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.run import Run
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.reports.html import render_html
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.runs.folder import in_progress, read_info, read_run, stored_verdict
from pytest_llmeval.tools.server.jobs import ACTIVE, Job, Jobs
from pytest_llmeval.tools.server.shapes import Diff, RunDetail, RunList, RunSummary, camel

Gate = Callable[[Run, Run], Comparison]
"""Judges the second run against the first."""

_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


class History:
    def __init__(self, project: Project, results_dir: Path, jobs: Jobs, gate: Gate) -> None:
        self._project = project
        self._results_dir = results_dir
        self._jobs = jobs
        self._gate = gate

    def runs(self, offset: int, limit: int) -> RunList:
        runs = self._all()
        shown = [self._with_results(run) for run in runs[offset : offset + limit]]
        return RunList(runs=shown, total=len(runs))

    def summary(self, run_id: str) -> RunSummary:
        if not _RUN_ID.fullmatch(run_id):
            cause = f'"{run_id}" is no run id: those have letters, digits, ".", "_" and "-".'
            raise HTTPException(422, cause)
        if found := self._summary(run_id, self._jobs.all().get(run_id)):
            return self._with_results(found)
        raise HTTPException(404, f'no run "{run_id}". GET /api/eval/results lists them.')

    def detail(self, run_id: str) -> RunDetail:
        fields = dict(self.summary(run_id))
        if run := self._read(run_id):
            fields |= {"results": camel(run.results), "metrics": camel(run.info.metrics)}
        return RunDetail.model_validate(fields)

    def diff(self, run_id: str, baseline_run_id: str) -> Diff:
        after, before = self._ended(run_id), self._ended(baseline_run_id)
        ids = {"runId": run_id, "baselineRunId": baseline_run_id}
        return Diff.model_validate(camel(self._gate(before, after)) | ids)

    def compared_report(self, run_id: str, baseline_run_id: str) -> bytes:
        """Make a run's HTML report with another run as its baseline. Nothing is stored."""
        after, before = self._ended(run_id), self._ended(baseline_run_id)
        return render_html(Overview.of(after, self._gate(before, after)))

    def report(self, run_id: str) -> bytes:
        status = self.summary(run_id).status
        if file := self._file(run_id, "report.html"):
            return file.read_bytes()
        raise HTTPException(404, f"run {run_id} has no report. Its status is {status}.")

    def likely_baseline(self, run: RunSummary) -> RunSummary | None:
        """The last earlier run that checked the same cases, on the same models if there is one.

        It may lack a few, which are new. One with errors, or of only some cases, shows too little.
        """
        cases = self._checked(run.run_id)
        earlier = [each for each in self._all() if _order(each) < _order(run)]
        for each in sorted(earlier, key=lambda each: each.models != run.models):
            if each.status == "finished" and not each.counts.get("error"):
                shared = len(cases & self._checked(each.run_id))
                if shared > len(cases) / 2 and (shared == len(cases) or not each.partial):
                    return self._with_results(each)
        return None

    def _checked(self, run_id: str) -> set[tuple[str, str]]:
        file = self._file(run_id, "results.jsonl")
        return {(r.suite, r.id) for r in _rows(file) if r.status != "skipped"} if file else set()

    def _ended(self, run_id: str) -> Run:
        status = self.summary(run_id).status
        if status in ACTIVE:
            raise HTTPException(409, f"run {run_id} is still {status}.")
        if run := self._read(run_id):
            return run
        raise HTTPException(409, f"run {run_id} has no results. Its status is {status}.")

    def _read(self, run_id: str) -> Run | None:
        stored = self._file(run_id, "run.json") and self._file(run_id, "results.jsonl")
        return read_run(self._results_dir / run_id) if stored else None

    def _file(self, run_id: str, name: str) -> Path | None:
        """Find a run's file. No link is followed, since it could lead out of the results folder."""
        folder = self._results_dir / run_id
        file = folder / name
        return None if folder.is_symlink() or file.is_symlink() or not file.is_file() else file

    def _all(self) -> list[RunSummary]:
        """The newest first, and without what only their results tell, which is slower to read."""
        jobs = self._jobs.all()
        names = {*jobs, *(file.parent.name for file in self._results_dir.glob("*/run.json"))}
        found = (self._summary(name, jobs.get(name)) for name in names if _RUN_ID.fullmatch(name))
        return sorted(filter(None, found), key=_order, reverse=True)

    def _summary(self, run_id: str, job: Job | None) -> RunSummary | None:
        """What the run's `run.json` says, and over that, the server's own record of it."""
        is_stored = self._file(run_id, "run.json")
        if not is_stored and (job is None or job.status == "finished"):
            return None  # A finished run is forgotten with its folder.
        run = RunSummary(
            run_id=run_id,
            status="finished",
            report_path=self._project.display(self._results_dir / run_id / "report.html"),
            report_url=f"/runs/{run_id}/report.html",
            has_report=self._file(run_id, "report.html") is not None,
        )
        try:
            if is_stored:
                self._add_info(run)
        except StoredFileError as error:
            run.status, run.detail = "unreadable", str(error)
        if job:
            run.suite, run.case, run.created = job.suite, job.case, job.created
            run.exit_code, run.can_cancel = job.exit_code, job.status in ACTIVE
        if job and run.status != "unreadable":
            run.status, run.detail = job.status, job.detail
            run.passed = None if run.can_cancel else job.status == "finished" and job.exit_code == 0
        return run

    def _add_info(self, run: RunSummary) -> None:
        folder = self._results_dir / run.run_id
        info = read_info(folder)
        run.created, run.finished = info.started, info.finished
        run.models, run.stand_ins = list(info.models), list(map(str, info.stand_ins))
        run.selected, run.counts = info.selected, info.counts
        run.passed, run.verdict = info.passed, info.verdict
        run.partial = info.completed and info.partial and bool(info.unselected)
        if info.finished is None and in_progress(folder):
            run.status = "running"
        elif not info.completed:
            run.status, run.passed = "interrupted", False
            why = "it was stopped early" if info.finished else "it was killed"
            run.detail = info.stopped_by or why
        elif not info.verdict and self._file(run.run_id, "results.jsonl"):
            run.passed, run.verdict = _old_verdict(folder, info.finished)

    def _with_results(self, run: RunSummary) -> RunSummary:
        file = self._file(run.run_id, "results.jsonl")
        if file and run.status != "unreadable":
            state = file.stat()
            run.suites, counts = _progress(file, state.st_mtime_ns, state.st_size)
            run.counts = run.counts or counts
            if len(run.suites) == 1:
                run.suite = run.suites[0]
        return run


def _order(run: RunSummary) -> tuple[str, str]:
    return run.created, run.run_id


class _Row(msgspec.Struct, frozen=True, gc=False):
    """As much of a result as the lists need."""

    suite: str
    id: str
    model: str
    status: str


def _rows(file: Path) -> list[_Row]:
    """Read each case's last result. A line that cannot be read may still be being written."""
    decoder, rows = msgspec.json.Decoder(_Row), {}
    for line in file.read_bytes().splitlines():
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            row = decoder.decode(line)
            rows[row.suite, row.id, row.model] = row
    return list(rows.values())


@lru_cache(maxsize=4096)
def _progress(file: Path, *_state: int) -> tuple[list[str], dict[str, int]]:
    """The suites of a run's results, and their count by status."""
    rows = _rows(file)
    return sorted({row.suite for row in rows}), dict(Counter(row.status for row in rows))


@lru_cache(maxsize=4096)
def _old_verdict(folder: Path, _finished: str | None) -> tuple[bool, str]:
    """Work out the verdict of an earlier release's run, once, since that reads all its results."""
    return stored_verdict(read_run(folder))

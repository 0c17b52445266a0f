"""The project's runs as the API shows them, whether the server or plain pytest made them."""

import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.run import Run, RunInfo
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.reports.html import render_html
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.runs.folder import read_info, read_run, stored_verdict
from pytest_llmeval.tools.server.access import Refusal
from pytest_llmeval.tools.server.jobs import ACTIVE, Job, Jobs
from pytest_llmeval.tools.server.shapes import Diff, RunDetail, RunSummary, camel

Gate = Callable[[Run, Run], Comparison]
"""Judges the second run against the first."""

_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_NOT_ENDED = "it has not ended: it was killed, or is still running outside this server"


class History:
    def __init__(self, project: Project, results_dir: Path, jobs: Jobs, gate: Gate) -> None:
        self._project = project
        self._results_dir = results_dir
        self._jobs = jobs
        self._gate = gate

    def runs(self) -> list[RunSummary]:
        jobs = self._jobs.all()
        names = {*jobs, *(file.parent.name for file in self._results_dir.glob("*/run.json"))}
        ours = (name for name in names if _RUN_ID.fullmatch(name))
        found = filter(None, (self._summary(name, jobs.get(name)) for name in ours))
        return sorted(found, key=lambda run: (run.created, run.run_id), reverse=True)

    def summary(self, run_id: str) -> RunSummary:
        if not _RUN_ID.fullmatch(run_id):
            cause = f'"{run_id}" is no run id: those have letters, digits, ".", "_" and "-".'
            raise Refusal(422, cause)
        if found := self._summary(run_id, self._jobs.all().get(run_id)):
            return found
        raise Refusal(404, f'no run "{run_id}". GET /api/eval/results lists them.')

    def detail(self, run_id: str) -> RunDetail:
        summary = self.summary(run_id)
        if (run := self._read(run_id)) is None:
            return RunDetail.model_validate(dict(summary))
        stored = {"results": camel(run.results), "metrics": camel(run.info.metrics)}
        return RunDetail.model_validate(dict(summary) | stored)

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
        raise Refusal(404, f"run {run_id} has no report. Its status is {status}.")

    def _ended(self, run_id: str) -> Run:
        status = self.summary(run_id).status
        if status in ACTIVE:
            raise Refusal(409, f"run {run_id} is still {status}.")
        if run := self._read(run_id):
            return run
        raise Refusal(409, f"run {run_id} has no results. Its status is {status}.")

    def _read(self, run_id: str) -> Run | None:
        stored = self._file(run_id, "run.json") and self._file(run_id, "results.jsonl")
        return read_run(self._results_dir / run_id) if stored else None

    def _file(self, run_id: str, name: str) -> Path | None:
        """Find a run's file. No link is followed, since it could lead out of the results folder."""
        folder = self._results_dir / run_id
        file = folder / name
        return None if folder.is_symlink() or file.is_symlink() or not file.is_file() else file

    def _summary(self, run_id: str, job: Job | None) -> RunSummary | None:
        folder, stored = self._results_dir / run_id, self._file(run_id, "run.json")
        if not stored and (job is None or job.status == "finished"):
            return None  # A finished run is forgotten with its folder.
        summary = RunSummary(
            run_id=run_id,
            status="unreadable",
            report_path=self._project.display(folder / "report.html"),
            report_url=f"/runs/{run_id}/report.html",
            has_report=self._file(run_id, "report.html") is not None,
        )
        if job is not None:
            summary = summary.model_copy(update=_of_job(job))
        try:
            facts = _of_info(read_info(folder), job) if stored else {}
            is_old = facts.get("status") == "finished" and not facts["verdict"]
            if stored and is_old and self._file(run_id, "results.jsonl"):
                facts["passed"], facts["verdict"] = _old_verdict(folder, stored.stat().st_mtime_ns)
        except StoredFileError as error:
            facts = {"status": "unreadable", "passed": None, "detail": str(error)}
        return summary.model_copy(update=facts)


@lru_cache(maxsize=4096)
def _old_verdict(folder: Path, _modified: int) -> tuple[bool, str]:
    """Work out the verdict of an earlier release's run, once, since that reads all its results."""
    return stored_verdict(read_run(folder))


def _of_job(job: Job) -> dict[str, object]:
    keys = ("status", "exit_code", "detail", "suite", "case", "created")
    passed = None if job.status in ACTIVE else job.status == "finished" and job.exit_code == 0
    return {key: getattr(job, key) for key in keys} | {"passed": passed}


def _of_info(info: RunInfo, job: Job | None) -> dict[str, object]:
    facts: dict[str, object] = {
        "models": list(info.models),
        "stand_ins": [str(stand_in) for stand_in in info.stand_ins],
        "finished": info.finished,
        "selected": info.selected,
        "counts": info.counts,
        "verdict": info.verdict,
    }
    if job is not None:
        return facts
    facts |= {"status": "finished", "created": info.started, "passed": info.passed}
    if not info.completed:
        why = info.stopped_by or ("it was stopped early" if info.finished else _NOT_ENDED)
        facts |= {"status": "interrupted", "passed": False, "detail": why}
    return facts

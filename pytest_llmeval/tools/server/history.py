"""The project's runs as the API shows them, whether the server or plain pytest made them."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import msgspec

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.run import Run, RunInfo
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.reports.html import render_html
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.runs.folder import in_progress, read_info, read_run, stored_verdict
from pytest_llmeval.tools.server.access import Refusal
from pytest_llmeval.tools.server.jobs import ACTIVE, Job, Jobs
from pytest_llmeval.tools.server.shapes import Diff, RunDetail, RunList, RunSummary, camel

Gate = Callable[[Run, Run], Comparison]
"""Judges the second run against the first."""

_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


class _Row(msgspec.Struct, frozen=True, gc=False):
    """As much of a result as the lists need."""

    suite: str
    id: str
    model: str
    status: str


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

    def likely_baseline(self, run_id: str) -> RunSummary | None:
        """The last earlier run that checked the same cases, on the same models if there is one.

        It may lack a few, which are new. One with errors, or of only some cases, shows too little.
        """
        run, cases, found = self.summary(run_id), self._checked(run_id), None
        for earlier in self._all():
            is_earlier = (earlier.created, earlier.run_id) < (run.created, run.run_id)
            if not is_earlier or earlier.status != "finished" or earlier.counts.get("error"):
                continue
            if found and earlier.models != run.models:
                continue
            earlier = self._with_results(earlier)
            shared = len(cases & self._checked(earlier.run_id))
            if shared > len(cases) / 2 and (shared == len(cases) or not earlier.partial):
                found = earlier
                if earlier.models == run.models:
                    break
        return found

    def _all(self) -> list[RunSummary]:
        """The newest first, and without what only their results tell, which is slower to read."""
        jobs = self._jobs.all()
        names = {*jobs, *(file.parent.name for file in self._results_dir.glob("*/run.json"))}
        ours = (name for name in names if _RUN_ID.fullmatch(name))
        found = filter(None, (self._summary(name, jobs.get(name)) for name in ours))
        return sorted(found, key=lambda run: (run.created, run.run_id), reverse=True)

    def _with_results(self, run: RunSummary) -> RunSummary:
        file = self._file(run.run_id, "results.jsonl")
        if file is None or run.status == "unreadable":
            return run
        state = file.stat()
        facts = dict(_of_results(file, (state.st_mtime_ns, state.st_size)))
        if not facts["suite"]:
            del facts["suite"]  # One that was asked for, and has no result yet.
        if run.counts:
            del facts["counts"]
        return run.model_copy(update=facts)

    def _checked(self, run_id: str) -> set[tuple[str, str]]:
        file = self._file(run_id, "results.jsonl")
        return {(r.suite, r.id) for r in _rows(file) if r.status != "skipped"} if file else set()

    def summary(self, run_id: str) -> RunSummary:
        if not _RUN_ID.fullmatch(run_id):
            cause = f'"{run_id}" is no run id: those have letters, digits, ".", "_" and "-".'
            raise Refusal(422, cause)
        if found := self._summary(run_id, self._jobs.all().get(run_id)):
            return self._with_results(found)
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
            facts = _of_info(read_info(folder), job, folder) if stored else {}
            is_old = facts.get("status") == "finished" and not facts["verdict"]
            if stored and is_old and self._file(run_id, "results.jsonl"):
                facts["passed"], facts["verdict"] = _old_verdict(folder, stored.stat().st_mtime_ns)
        except StoredFileError as error:
            facts = {"status": "unreadable", "passed": None, "detail": str(error)}
        return summary.model_copy(update=facts)


def _rows(file: Path) -> list[_Row]:
    """Read each case's last result. A line that cannot be read may still be being written."""
    decoder, rows = msgspec.json.Decoder(_Row), {}
    for line in file.read_bytes().splitlines():
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            row = decoder.decode(line)
            rows[row.suite, row.id, row.model] = row
    return list(rows.values())


@lru_cache(maxsize=4096)
def _of_results(file: Path, _state: tuple[int, int]) -> dict[str, object]:
    rows = _rows(file)
    suites = sorted({row.suite for row in rows})
    facts: dict[str, object] = {"suites": suites, "suite": suites[0] if len(suites) == 1 else None}
    return facts | {"counts": dict(Counter(row.status for row in rows))}


@lru_cache(maxsize=4096)
def _old_verdict(folder: Path, _modified: int) -> tuple[bool, str]:
    """Work out the verdict of an earlier release's run, once, since that reads all its results."""
    return stored_verdict(read_run(folder))


def _of_job(job: Job) -> dict[str, object]:
    keys = ("status", "exit_code", "detail", "suite", "case", "created")
    passed = None if job.status in ACTIVE else job.status == "finished" and job.exit_code == 0
    facts = {"passed": passed, "can_cancel": job.status in ACTIVE}
    return {key: getattr(job, key) for key in keys} | facts


def _of_info(info: RunInfo, job: Job | None, folder: Path) -> dict[str, object]:
    facts: dict[str, object] = {
        "models": list(info.models),
        "stand_ins": [str(stand_in) for stand_in in info.stand_ins],
        "finished": info.finished,
        "selected": info.selected,
        "counts": info.counts,
        "verdict": info.verdict,
        "partial": info.completed and info.partial and bool(info.unselected),
    }
    if job is not None:
        return facts
    facts |= {"status": "finished", "created": info.started, "passed": info.passed}
    if info.finished is None and in_progress(folder):
        facts |= {"status": "running", "passed": None}
    elif not info.completed:
        why = info.stopped_by or ("it was stopped early" if info.finished else "it was killed")
        facts |= {"status": "interrupted", "passed": False, "detail": why}
    return facts

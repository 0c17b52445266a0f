"""The queue of runs, the pytest that runs each, and the record that outlasts the server."""

import contextlib
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct, structs

from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.project import new_run_id
from pytest_llmeval.errors import FatalError, LLMEvalError, StoredFileError, describe
from pytest_llmeval.runs.folder import now, read_info, write_file
from pytest_llmeval.system.files import exclusive, make_ignored_folder
from pytest_llmeval.system.processes import InterruptibleGroup
from pytest_llmeval.system.serial import read_versioned, to_pretty_json
from pytest_llmeval.tools.server.access import TOKEN_VARIABLE, Refusal
from pytest_llmeval.tools.server.shapes import RunRequest, Status

ACTIVE = ("queued", "running")

_SCHEMA = "llmeval.job.v1"
_STOPPED = "the server stopped"

_TAIL_BYTES = 4000


class Job(Struct, frozen=True, kw_only=True):
    schema: str = _SCHEMA
    run_id: str
    suite: str
    case: str | None
    model: str | None
    created: str
    status: Status = "queued"
    exit_code: int | None = None
    detail: str | None = None


class Jobs:
    """One run at a time, since a local model takes every core."""

    def __init__(
        self,
        root: Path,
        results_dir: Path,
        arguments: Callable[[RunRequest], list[str]],
        *,
        most_waiting: int,
        seconds: float,
    ) -> None:
        self._root = root
        self._results_dir = results_dir
        # Apart from the runs, whose folders stay as plain pytest writes them.
        self._records = results_dir / ".server"
        self._arguments = arguments
        self._most_waiting = most_waiting
        self._seconds = seconds
        self._changed = threading.Condition()
        self._jobs: dict[str, Job] = {}
        self._unended: deque[Job] = deque()
        self._pytest: InterruptibleGroup | None = None
        self._cancelled: set[str] = set()
        self._stopping = False
        self._worker = threading.Thread(target=self._work, daemon=True)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        make_ignored_folder(self._records)
        with exclusive(self._records / "lock", wait=False) as ours:
            if not ours:
                raise FatalError(f"another llmeval serve uses {self._results_dir}.")
            self._recover()
            self._worker.start()
            try:
                yield
            finally:
                self._stop()

    def all(self) -> dict[str, Job]:
        with self._changed:
            return dict(self._jobs)

    def submit(self, request: RunRequest) -> Job:
        with self._changed:
            if len(self._unended) > self._most_waiting:
                cause = f"the queue is full: a run is going, and {self._most_waiting} more wait."
                raise Refusal(429, cause, {"Retry-After": "10"})
            job = Job(run_id=new_run_id(), created=now(), **request.model_dump())
            self._save(job)
            self._jobs[job.run_id] = job
            self._unended.append(job)
            self._changed.notify()
            return job

    def cancel(self, run_id: str) -> None:
        """Drop a run that waits, or interrupt the one that is going. It keeps what it has."""
        with self._changed:
            job = next((job for job in self._unended if job.run_id == run_id), None)
            if job is None:
                cause = f"run {run_id} has ended, or was not started by this server."
                raise Refusal(409, cause)
            if job is self._unended[0]:
                self._cancelled.add(run_id)
                if self._pytest is not None:
                    self._pytest.interrupt()
            else:
                self._unended.remove(job)
                self._mark(job, "cancelled")

    def _recover(self) -> None:
        """Read earlier jobs.

        What was waiting is not run: nobody may want it now, and it may cost.
        """
        for path in self._records.glob("*.json"):
            # Without its record, a run is still listed from its folder.
            with contextlib.suppress(StoredFileError, OSError):
                job = read_versioned(path.read_bytes(), str(path), _SCHEMA, Job)
                self._jobs[job.run_id] = job
                if job.status in ACTIVE:
                    self._mark(job, "interrupted", _STOPPED)

    def _stop(self) -> None:
        with self._changed:
            self._stopping = True
            if self._pytest is not None:
                self._pytest.interrupt()
            self._changed.notify()
        self._worker.join()
        for job in self._unended:
            self._mark(job, "interrupted", _STOPPED)

    def _work(self) -> None:
        while job := self._next():
            code = None
            try:
                code = self._run(job)
                status, detail = self._outcome(job, code)
            except (LLMEvalError, OSError, ValueError) as error:
                status, detail = "failed-to-start", describe(error)
            with self._changed:
                self._pytest = None
                self._unended.popleft()
                self._mark(job, status, detail, code)

    def _next(self) -> Job | None:
        with self._changed:
            self._changed.wait_for(lambda: self._unended or self._stopping)
            return None if self._stopping else self._unended[0]

    def _run(self, job: Job) -> int | None:
        arguments = self._arguments(RunRequest(suite=job.suite, case=job.case, model=job.model))
        own = [f"--llmeval-run-id={job.run_id}", f"--llmeval-out={self._results_dir / job.run_id}"]
        with self._changed:
            if self._stopping or job.run_id in self._cancelled:
                return None
            pytest = self._pytest = start_pytest(self._root, [*arguments, *own], self._log(job))
            self._mark(job, "running")
        return pytest.wait(self._seconds)

    def _outcome(self, job: Job, code: int | None) -> tuple[Status, str | None]:
        folder = self._results_dir / job.run_id
        info = read_info(folder) if (folder / "run.json").exists() else None
        if info and info.completed and code is not None:
            return "finished", None
        if job.run_id in self._cancelled:
            return "cancelled", None
        if self._stopping:
            return "interrupted", _STOPPED
        if code is None:
            return "interrupted", f"it ran past the time limit of {self._seconds:g} s"
        output = f"pytest exited with {code}: {tail(self._log(job))}"
        if info is None or (info.finished and not info.counts):
            return "failed-to-start", output
        return "interrupted", info.stopped_by or output

    def _mark(
        self, job: Job, status: Status, detail: str | None = None, code: int | None = None
    ) -> None:
        job = structs.replace(job, status=status, detail=mask_secrets(detail), exit_code=code)
        self._jobs[job.run_id] = job
        # A full disk must not stop the queue. The old record then reads as interrupted.
        with contextlib.suppress(StoredFileError):
            self._save(job)

    def _save(self, job: Job) -> None:
        write_file(self._records / f"{job.run_id}.json", to_pretty_json(job))

    def _log(self, job: Job) -> Path:
        return self._records / f"{job.run_id}.log"


def start_pytest(root: Path, arguments: Sequence[str], log: Path) -> InterruptibleGroup:
    command = [sys.executable, "-m", "pytest", "-p", "pytest_llmeval.plugin.served"]
    with log.open("wb") as output:
        return InterruptibleGroup(
            [*command, "--color=no", *arguments],
            cwd=root,
            env={name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )


def tail(log: Path) -> str:
    with contextlib.suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        return mask_secrets(file.read().decode(errors="replace").strip())
    return ""

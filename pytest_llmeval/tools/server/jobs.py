"""The queue of runs, the pytest that runs each, and the record that outlasts the server."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fastapi import HTTPException
from msgspec import Struct, structs

from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.project import new_run_id
from pytest_llmeval.errors import FatalError, StoredFileError, describe
from pytest_llmeval.runs.folder import now, read_info, write_file
from pytest_llmeval.system.files import exclusive, make_ignored_folder
from pytest_llmeval.system.processes import InterruptibleGroup
from pytest_llmeval.system.serial import read_versioned, to_pretty_json
from pytest_llmeval.tools.server.access import TOKEN_VARIABLE
from pytest_llmeval.tools.server.shapes import RunRequest, Status

ACTIVE = ("queued", "running")

_SCHEMA = "llmeval.job.v1"
_TAIL_CHARACTERS = 4000

Ending = tuple[Status, str | None]
"""A status, and why."""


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
        self._lock = threading.RLock()
        self._queue = ThreadPoolExecutor(max_workers=1)
        self._jobs: dict[str, Job] = {}
        self._going: dict[str, InterruptibleGroup] = {}
        self._asked_to_end: dict[str, Ending] = {}

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        make_ignored_folder(self._records)
        with exclusive(self._records / "lock", wait=False) as ours:
            if not ours:
                raise FatalError(f"another llmeval serve uses {self._results_dir}.")
            for path in self._records.glob("*.json"):
                # Without its record, a run is still listed from its folder.
                with contextlib.suppress(StoredFileError, OSError):
                    job = read_versioned(path.read_bytes(), str(path), _SCHEMA, Job)
                    self._jobs[job.run_id] = job
            self._end_all()  # What was waiting is not run: nobody may want it now, and it may cost.
            try:
                yield
            finally:
                self._end_all()
                self._queue.shutdown()

    def all(self) -> dict[str, Job]:
        with self._lock:
            return dict(self._jobs)

    def submit(self, request: RunRequest) -> Job:
        with self._lock:
            if len(self._active()) > self._most_waiting:
                cause = f"the queue is full: a run is going, and {self._most_waiting} more wait."
                raise HTTPException(429, cause, {"Retry-After": "10"})
            job = Job(run_id=new_run_id(), created=now(), **request.model_dump())
            self._save(job)
            self._jobs[job.run_id] = job
            self._queue.submit(self._run, job.run_id, request)
            return job

    def cancel(self, run_id: str) -> None:
        with self._lock:
            if run_id not in self._active():
                raise HTTPException(
                    409, f"run {run_id} has ended, or was not started by this server."
                )
            self._end(run_id, ("cancelled", None))

    def _active(self) -> list[str]:
        return [job.run_id for job in self._jobs.values() if job.status in ACTIVE]

    def _end_all(self) -> None:
        with self._lock:
            for run_id in self._active():
                self._end(run_id, ("interrupted", "the server stopped"))

    def _end(self, run_id: str, ending: Ending) -> None:
        """Drop a run that waits, or interrupt the one that is going. It keeps what it has."""
        self._asked_to_end.setdefault(run_id, ending)
        if run_id in self._going:
            self._going[run_id].interrupt()
        else:
            self._mark(run_id, *ending)

    def _run(self, run_id: str, request: RunRequest) -> None:
        folder, log = self._results_dir / run_id, self._records / f"{run_id}.log"
        own = [f"--llmeval-run-id={run_id}", f"--llmeval-out={folder}"]
        code = None
        try:
            with self._lock:
                if run_id in self._asked_to_end:
                    return
                arguments = [*self._arguments(request), *own]
                pytest = self._going[run_id] = start_pytest(self._root, arguments, log)
                self._mark(run_id, "running")
            code = pytest.wait(self._seconds)
            status, detail = self._ending(run_id, code, log)
        except Exception as error:  # The queue would swallow it, and the run would wait for ever.
            status, detail = "failed-to-start", describe(error)
        with self._lock:
            self._going.pop(run_id, None)
            self._mark(run_id, status, detail, code)

    def _ending(self, run_id: str, code: int | None, log: Path) -> Ending:
        folder = self._results_dir / run_id
        info = read_info(folder) if (folder / "run.json").exists() else None
        if info and info.completed and code is not None:
            return "finished", None
        if run_id in self._asked_to_end:
            return self._asked_to_end[run_id]
        if code is None:
            return "interrupted", f"it ran past the time limit of {self._seconds:g} s"
        if info is None or (info.finished and not info.counts):
            return "failed-to-start", last_words(code, log)
        return "interrupted", info.stopped_by or last_words(code, log)

    def _mark(
        self, run_id: str, status: Status, detail: str | None = None, code: int | None = None
    ) -> None:
        changes = {"status": status, "detail": mask_secrets(detail), "exit_code": code}
        job = self._jobs[run_id] = structs.replace(self._jobs[run_id], **changes)
        # A full disk must not stop the queue. The old record then reads as interrupted.
        with contextlib.suppress(StoredFileError):
            self._save(job)

    def _save(self, job: Job) -> None:
        write_file(self._records / f"{job.run_id}.json", to_pretty_json(job))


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


def last_words(code: int, log: Path) -> str:
    output = mask_secrets(log.read_text("utf-8", errors="replace"))
    return f"pytest exited with {code}: {output[-_TAIL_CHARACTERS:].strip()}"

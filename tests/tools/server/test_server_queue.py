"""The queue, the time limit, and what is left when a server ends."""

import contextlib

import psutil
import pytest
from server_helpers import SLOW, Server, until, write_project

from pytest_llmeval.errors import FatalError
from pytest_llmeval.tools.server.jobs import Jobs
from pytest_llmeval.tools.server.shapes import RunRequest


def hanging_pytest(folder):
    file = folder / "pid"
    until(file.exists)
    process = psutil.Process(int(file.read_text()))
    file.unlink()
    return process


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def jobs_in(folder, *arguments, seconds=120):
    runs = folder / ".llmeval/runs"
    return Jobs(
        folder, runs, lambda _: ["-p", "llmeval", *arguments], most_waiting=1, seconds=seconds
    )


def end_of(jobs):
    with jobs.working():
        run_id = jobs.submit(RunRequest(suite="any")).run_id
        until(lambda: jobs.all()[run_id].status not in ("queued", "running"))
        return jobs.all()[run_id]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    write_project(tmp_path)
    return tmp_path


def test_no_run_outlives_the_server_and_every_status_does(folder):
    with Server(folder, "--max-queue=1") as server:
        finished = server.ended(server.start(suite="words", case="@y"))
        going, waiting = server.start(suite=SLOW, case="deaf"), server.start(suite="words")
        deaf = hanging_pytest(folder)
        assert [server.run(each)["status"] for each in (going, waiting)] == ["running", "queued"]
        full = server.ask("/api/eval/run", {"suite": "words"})
        assert (full.status, "queue is full" in full.text) == (429, True)
        assert server.ask(f"/api/eval/results/{going}/diff/{finished['runId']}").status == 409
        with pytest.raises(FatalError, match="another llmeval serve"):
            end_of(jobs_in(folder))
        server.process.kill()
    until(lambda: is_gone(deaf))

    with Server(folder) as server:
        assert server.run(finished["runId"]) == finished
        for run in map(server.run, (going, waiting)):
            assert (run["status"], run["passed"]) == ("interrupted", False)
        page = server.ask("/").text
        assert (SLOW in page, "&lt;i&gt;slow" in page) == (False, True)
        last = server.start(suite=SLOW, case="polite")
        polite = hanging_pytest(folder)
    assert (server.process.returncode, is_gone(polite)) == (0, True)
    assert (folder / ".llmeval/runs" / last / "report.html").exists()
    assert "the server stopped" in (folder / f".llmeval/runs/.server/{last}.json").read_text()


def test_a_run_past_its_time_limit_is_interrupted(folder):
    job = end_of(jobs_in(folder, "hanging.eval.yaml", seconds=1))
    assert (job.status, job.detail) == ("interrupted", "it ran past the time limit of 1 s")


def test_a_run_that_cannot_start_says_why(folder):
    job = end_of(jobs_in(folder, "cases", "--llmeval-model=replay:absent.jsonl"))
    assert (job.status, job.exit_code) == ("failed-to-start", 4)
    assert "absent.jsonl" in job.detail

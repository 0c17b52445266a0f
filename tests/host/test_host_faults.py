"""Runs that are interrupted, or lose a process, while the host is at work."""

import contextlib
import os
import signal

import pytest
from host_helpers import FAKE, LiveRun, take_log, use_fake_engine, wait_until, write_echo_cases

PROMPTS = ["a", "b", "hold", "c", "d", "e"]


@contextlib.contextmanager
def held_run(project):
    """A run that has finished two cases, and waits for the third."""
    use_fake_engine(project)
    write_echo_cases(project, PROMPTS)
    with contextlib.closing(LiveRun(project)) as run:
        run.wait_for_hold(finished=2)
        yield run


def interrupt(run):
    os.killpg(run.process.pid, signal.SIGINT)


def kill_host(run):
    run.host.kill()


def kill_pytest(run):
    run.process.kill()


@pytest.mark.parametrize("fault", [interrupt, kill_host, kill_pytest])
def test_a_fault_leaves_nothing_behind_and_the_rerun_resumes(any_project, fault):
    with held_run(any_project) as run:
        assert run.socket_folder.stat().st_mode & 0o777 == 0o700
        fault(run)
        assert run.wait_for_end() != 0
    assert not run.socket_folder.exists()
    assert not run.info["completed"]
    assert {row["id"] for row in run.rows if row["status"] != "error"} == {"a", "b"}
    if fault is not kill_pytest:
        assert "INCOMPLETE" in run.text
        assert sum(run.info["counts"].values()) == len(run.rows)
    if fault is kill_host:
        assert "the model host died" in run.info["stopped_by"]
    assert len(take_log(any_project, "loads")) == 1

    any_project.write("release", "")
    any_project.workers = 0
    rerun = any_project.run("cases", model=FAKE)
    assert rerun.outcomes == {"passed": len(PROMPTS)}
    assert take_log(any_project, "batches") == [PROMPTS, PROMPTS[2:]]


def test_a_killed_worker_costs_one_case(project):
    project.workers = 2
    project.write(
        "conftest.py",
        """
        import os, pathlib

        def pytest_runtest_call(item):
            if item.name == "hold":
                pathlib.Path("draft").write_text(str(os.getpid()))
                os.rename("draft", "waiting")
        """,
    )
    with held_run(project) as run:
        wait_until((project.path / "waiting").exists)
        os.kill(int((project.path / "waiting").read_text()), signal.SIGKILL)
        project.write("release", "")
        assert run.wait_for_end() == 1
    assert not run.socket_folder.exists()
    statuses = sorted((row["id"], row["status"]) for row in run.rows)
    assert statuses == [(p, "error" if p == "hold" else "passed") for p in sorted(PROMPTS)]
    assert run.info["counts"] == {"passed": 5, "error": 1}
    assert take_log(project, "batches") == [PROMPTS]


def test_a_silent_host_is_given_up_on(project):
    project.write(
        "conftest.py",
        """
        from pytest_llmeval.host import client

        client.SILENCE_SECONDS = 3
        """,
    )
    with held_run(project) as run:
        run.host.suspend()
        assert run.wait_for_end() == 1
    assert "no sign of life" in run.info["stopped_by"]
    assert not run.socket_folder.exists()


def test_a_late_reply_and_a_wrong_key_do_not_disturb_the_next_question(project):
    use_fake_engine(project)
    project.write(
        "test_own.py",
        """
        import pathlib, signal
        from multiprocessing import AuthenticationError, connection

        import pytest

        def test_after_a_timeout(llmeval_model):
            def give_up(*_):
                if pathlib.Path("holding").exists():
                    signal.setitimer(signal.ITIMER_REAL, 0)
                    raise TimeoutError

            signal.signal(signal.SIGALRM, give_up)
            signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
            with pytest.raises(TimeoutError):
                llmeval_model("hold")
            pathlib.Path("release").touch()
            assert llmeval_model("next") == "re next"
            assert llmeval_model("hold") == "re hold"

        def test_after_a_wrong_key(llmeval_model):
            address = llmeval_model._backend._address
            with pytest.raises(AuthenticationError):
                connection.Client(address.socket, authkey=b"wrong")
            assert llmeval_model("still there") == "re still there"
        """,
    )
    assert project.run("test_own.py", model=FAKE).outcomes == {"passed": 2}
    assert take_log(project, "batches") == [["hold"], ["next"], ["still there"]]

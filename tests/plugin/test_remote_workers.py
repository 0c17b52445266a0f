"""Workers behind execnet's socket server, on loopback, in a checkout of their own."""

import hashlib
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

host = runpy.run_path(str(Path(__file__).parents[1] / "host_helpers.py"), {})
FAKE, take_log, wait_until = host["FAKE"], host["take_log"], host["wait_until"]

SERVER = """
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver

socketserver.execmodel = get_execmodel("thread")
listener = socketserver.bind_and_listen("127.0.0.1:0", socketserver.execmodel)
print(listener.getsockname()[1], flush=True)
socketserver.startserver(listener, loop=True)
"""


class Machine:
    def __init__(self, path, temp):
        self.path, self.temp, self.servers = path, temp, []

    def workers(self, count):
        """Start servers on a copy of the current folder, and give the options that use them."""
        shutil.copytree(Path.cwd(), self.path, dirs_exist_ok=True)
        environment = dict(os.environ, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", TMPDIR=self.temp)
        self.servers += [
            psutil.Popen([sys.executable, "-c", SERVER], env=environment, stdout=subprocess.PIPE)
            for _ in range(count)
        ]
        ports = [int(server.stdout.readline()) for server in self.servers]
        return ["--dist=load", *(f"--tx=socket=127.0.0.1:{p}//chdir={self.path}" for p in ports)]


@pytest.fixture
def machine(project, tmp_path):
    host["use_fake_engine"](project)
    with tempfile.TemporaryDirectory() as temp:
        started = Machine(tmp_path / "checkout", temp)
        yield started
        for server in started.servers:
            server.kill()
            server.communicate()


def test_a_machine_has_one_host_which_outlives_a_worker_and_ends_with_the_run(project, machine):
    prompts = host["numbered"](20)
    host["write_echo_cases"](project, prompts)
    project.write(
        "conftest.py",
        """
        import os
        import pytest

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_call(item):
            if item.name == "q1":
                os._exit(1)
        """,
    )
    options = machine.workers(2)
    (project.path / "fake.gguf").unlink()
    ran = project.run(*options, "--max-worker-restart=0", model=FAKE)
    assert ran.statuses["q1"] == "error"
    assert ran.statuses["q0"] == "passed"
    assert [row["id"] for row in ran.rows if row["status"] != "passed"] == ["q1"]
    (load,) = take_log(machine, "loads")
    wait_until(lambda: not psutil.pid_exists(load["pid"]) or is_zombie(load["pid"]))
    assert list(Path(machine.temp).iterdir()) == []


def is_zombie(pid):
    return not any(host["is_alive"](p) for p in psutil.process_iter() if p.pid == pid)


def test_results_weights_and_stand_ins_reach_the_controller(project, machine, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    project.settings(f'model = "gguf:nobody/nothing/absent.gguf"\nif_unavailable = "{FAKE}"')
    prompts = host["numbered"](20)
    host["write_echo_cases"](project, prompts)
    options = machine.workers(2)
    (project.path / "fake.gguf").unlink()
    ran = project.run(*options, model=None)
    assert (ran.code, ran.statuses) == (0, dict.fromkeys(prompts, "passed"))
    info = ran.json("run.json")
    assert info["weights"] == {FAKE: hashlib.sha256(b"weights").hexdigest()}
    assert [stand_in["name"] for stand_in in info["stand_ins"]] == [FAKE]
    assert ran.text.count("llmeval: STAND-IN") == 1
    assert (take_log(machine, "batches"), take_log(project, "loads")) == ([prompts], [])
    (load,) = take_log(machine, "loads")
    wait_until(lambda: not psutil.pid_exists(load["pid"]))
    assert list(Path(machine.temp).iterdir()) == []


def test_other_weights_and_a_cost_limit_are_refused(project, machine):
    host["write_echo_cases"](project, ["q"])
    options = machine.workers(1)
    ran = project.run(*options, "--llmeval-max-cost=1", model=FAKE)
    assert (ran.code, "max_cost cannot be kept with remote workers" in ran.text) == (4, True)
    project.write("fake.gguf", "other weights")
    ran = project.run(*options, "--tx=popen", model=FAKE)
    assert (ran.code, f"the machines of this run differ on {FAKE}" in ran.text) == (4, True)


def test_a_worker_in_another_checkout_is_refused(project, tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)

    def run():
        return project.run("--dist=load", f"--tx=popen//chdir={tmp_path / 'clone'}")

    project.settings("")
    project.write("cases/a.yaml", "- {prompt: a, must: a}")
    git("init")
    git("add", "cases", "llmeval.toml")
    git("commit", "-m", "first")
    git("clone", ".", tmp_path / "clone")
    assert run().code == 0
    project.write("cases/a.yaml", "- {prompt: a, must: b}")
    ran = run()
    assert (ran.code, "they differ in their uncommitted edits" in ran.text) == (4, True)
    git("commit", "-am", "second")
    ran = run()
    assert (ran.code, "they differ in their commit" in ran.text) == (4, True)

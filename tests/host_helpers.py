"""Projects that run on the fake engine, and runs that can be disturbed while they go on."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
from support import PLUGINS

FAKE = "gguf:fake.gguf"

_SITECUSTOMIZE = """
import sys

if "pytest_llmeval.host" in sys.orig_argv:
    import fake_engine
"""


def use_fake_engine(project):
    """pytester puts the project's folder on PYTHONPATH, which the host inherits."""
    project.write("fake.gguf", "weights")
    project.write("fake_engine.py", Path(__file__).with_name("fake_engine.py").read_text())
    project.write("sitecustomize.py", _SITECUSTOMIZE)


def write_echo_cases(project, prompts):
    rows = [{"id": p, "prompt": p, "must": [{"equals": f"re {p}"}]} for p in prompts]
    project.write_jsonl("cases/echo.jsonl", rows)


def numbered(count):
    return [f"q{number}" for number in range(count)]


def json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def take_log(project, name):
    """What has been written down since the last call."""
    path = project.path / f"{name}.log"
    entries = json_lines(path)
    path.unlink(missing_ok=True)
    return entries


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class LiveRun:
    """pytest in a process group of its own, with `out` as its run folder."""

    def __init__(self, project):
        self._path = project.path
        options = [*PLUGINS, f"-n{project.workers}", f"--llmeval-model={FAKE}", "--llmeval-out=out"]
        search = os.pathsep.join(filter(None, [str(self._path), os.environ.get("PYTHONPATH")]))
        with (self._path / "output.txt").open("wb") as output:
            self.process = psutil.Popen(
                [sys.executable, "-m", "pytest", "cases", *options],
                env=dict(os.environ, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTHONPATH=search),
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                # A suite that was started in the background would hand down an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.family = [self.process]

    def wait_for_hold(self, finished):
        wait_until(lambda: (self._path / "holding").exists() and len(self.rows) >= finished)
        self.family += self.process.children(recursive=True)
        (self.host,) = [p for p in self.family if "pytest_llmeval.host" in p.cmdline()]
        setup = json.loads(self.host.environ()["LLMEVAL_HOST_SETUP"])
        self.socket_folder = Path(setup["address"]["folder"])

    def wait_for_end(self):
        code = self.process.wait(60)
        wait_until(lambda: not any(map(is_alive, self.family)))
        return code

    @property
    def rows(self):
        return json_lines(self._path / "out/results.jsonl")

    @property
    def info(self):
        return json.loads((self._path / "out/run.json").read_bytes())

    @property
    def text(self):
        return (self._path / "output.txt").read_text()

    def close(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.family += self.process.children(recursive=True)
        for process in self.family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

"""llmeval watch, through a day's kinds of edit."""

import contextlib
import os
import pty
import signal
import sqlite3
import subprocess
import sys

import psutil
import pytest
from host_helpers import FAKE, is_alive, take_log, use_fake_engine, wait_until
from support import PLUGINS

from pytest_llmeval.host.manager import warm_hosts

APP = """
import contextlib, glob, pathlib, sqlite3

def answer(prompt):
    with contextlib.closing(sqlite3.connect("shop.db")) as shop:
        (greeting,) = shop.execute("SELECT * FROM greetings").fetchone()
    return f"{greeting} {prompt}" + "!" * len(glob.glob("kb/*"))
"""


class Watch:
    def __init__(self, project, *arguments):
        self._project, self._read = project, 0
        self._output = project.path.with_name(f"{project.path.name}.out")
        self.keyboard, terminal = pty.openpty()
        search = os.pathsep.join([str(project.path), os.environ.get("PYTHONPATH", "")])
        with self._output.open("wb") as output:
            self.process = psutil.Popen(
                [sys.executable, "-m", "pytest_llmeval", "watch", "--", *PLUGINS, *arguments],
                env=dict(os.environ, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTHONPATH=search),
                stdin=terminal,
                stdout=output,
                stderr=subprocess.STDOUT,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        os.close(terminal)

    def next_pass(self, last_line="Of all "):
        wait_until(lambda: last_line in self._output.read_text()[self._read :])
        text = self._output.read_text()[self._read :]
        self._read += len(text)
        return text

    def edit(self, name, text):
        self._project.write(name, text)
        return self.next_pass()

    def close(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.process.wait()
        os.close(self.keyboard)


def in_the_database(statements):
    with contextlib.closing(sqlite3.connect("shop.db")) as shop:
        shop.executescript(statements)


def test_any_edit_runs_all_cases_again(project):
    project.settings('model = "python:app:answer"')
    project.write("app.py", APP)
    in_the_database("CREATE TABLE greetings (text); INSERT INTO greetings VALUES ('Hi')")
    first = "- {id: a, prompt: one, must: Hi, must_not: '!'}\n"
    project.write("cases/x.yaml", first + "- {id: b, prompt: two, must: two}")
    with contextlib.closing(Watch(project, "-n2")) as watch:
        assert "Of all 2 tests: none fails" in watch.next_pass()
        assert "Of all 1 test: none fails" in watch.edit("cases/x.yaml", first)

        in_the_database("UPDATE greetings SET text = 'Ho'")
        text = watch.next_pass()
        assert "x::a (python:app:answer): passed -> failed" in text
        assert "[-Hi-]{+Ho+} one" in text
        assert "failed -> passed" in watch.edit("app.py", APP.replace("{prompt}", "Hi"))
        assert "1 failing: cases/x.yaml::a" in watch.edit("kb/new.md", "")

        text = watch.edit("cases/y.yaml", "- {id: c, promt: new}")
        assert ('unknown key "promt"' in text, "FAILED as a whole" in text) == (True, True)
        os.write(watch.keyboard, b"\n")
        assert "1 not run" in watch.next_pass()
        watch.process.send_signal(signal.SIGINT)
        assert watch.process.wait(60) == pytest.ExitCode.INTERRUPTED


def test_a_pass_that_writes_files_starts_no_endless_loop(project):
    project.settings('model = "echo"')
    project.write("conftest.py", "open('made.py', 'a').write('#')")
    project.write("cases/x.yaml", "{metrics: {accuracy: 1}, cases: [{prompt: p, targets: a}]}")
    with contextlib.closing(Watch(project)) as watch:
        text = watch.next_pass("Changed meanwhile: made.py")
    assert text.count("this pass FAILED as a whole") == 2


def test_the_model_loads_once_and_nothing_outlives_a_killed_watch(project):
    use_fake_engine(project)
    project.settings(f'model = "{FAKE}"')
    project.write("cases/x.yaml", "- {id: a, prompt: one, must: one}")
    with contextlib.closing(Watch(project)) as watch:
        watch.next_pass()
        assert "still passed" in watch.edit("cases/x.yaml", "- {id: a, prompt: one!, must: one}")
        family = watch.process.children(recursive=True)
    assert len(take_log(project, "loads")) == 1
    wait_until(lambda: not any(map(is_alive, family)) and not list(warm_hosts(project.path)))

"""llmeval watch, through a day's kinds of edit."""

import contextlib
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest
from host_helpers import FAKE, is_alive, take_log, use_fake_engine, wait_until
from support import PLUGINS

from pytest_llmeval.host.warm import warm_hosts

APP = """
from pathlib import Path

def answer(prompt):
    with open("asked.log", "a") as log:
        print(f'"{prompt}"', file=log)
    return Path("greeting.txt").read_text() + prompt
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
        """Save a file, and give what is then printed and what the app is asked."""
        self._project.write(name, text)
        return self.next_pass(), take_log(self._project, "asked")

    def close(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.process.wait()
        os.close(self.keyboard)


def cases(first="one", extra=""):
    second = "- {id: b, prompt: {file: _b.txt}, must: two}"
    return f"{extra}- {{id: a, prompt: {first}, must: one}}\n{second}"


def test_an_edit_reruns_what_it_touches(project):
    project.settings('model = "python:app:answer"')
    for name, text in {"app.py": APP, "greeting.txt": "Hi ", "cases/_b.txt": "two"}.items():
        project.write(name, text)
    project.write("cases/x.yaml", cases())
    with contextlib.closing(Watch(project, "-n2")) as watch:
        assert "Of all 2 tests: none fails" in watch.next_pass()
        assert take_log(project, "asked") == ["one", "two"]

        text, asked = watch.edit("cases/x.yaml", cases("uno", extra="# A line above.\n"))
        assert asked == ["uno"]
        assert "x::a (python:app:answer): passed -> failed" in text
        assert "Hi [-one-]{+uno+}" in text

        text, asked = watch.edit("cases/_b.txt", "two more")
        assert asked == ["two more"]
        assert "Of all 2 tests: 1 failing: cases/x.yaml::a" in text

        assert watch.edit("cases/x.yaml", cases("uno", extra="# Only a comment.\n"))[1] == []
        assert watch.edit("cases/y.yaml", "- {id: c, prompt: new, must: new}")[1] == ["new"]
        everything = ["uno", "two more", "new"]
        assert watch.edit("greeting.txt", "Ho ")[1] == everything
        text, asked = watch.edit("app.py", APP.replace("+ prompt", "+ prompt + ' one'"))
        assert (asked, "failed -> passed" in text, "none fails" in text) == (everything, True, True)

        text, asked = watch.edit("cases/y.yaml", "- {id: c, promt: new}")
        assert (asked, "a file could not be collected" in text) == ([], True)
        assert "none fails" in watch.edit("cases/y.yaml", "- {id: c, prompt: new, must: new}")[0]

        os.write(watch.keyboard, b"\n")
        assert "3 passed" in watch.next_pass()
        watch.process.send_signal(signal.SIGINT)
        assert watch.process.wait(60) == pytest.ExitCode.INTERRUPTED


def test_a_file_added_to_a_version_reruns_and_a_failed_gate_is_the_last_word(project):
    project.settings(
        'model = "m"\nmodels.m = {spec = "python:app:answer", version = {files = ["kb/"]}}'
    )
    project.write("app.py", "import glob\ndef answer(prompt): return len(glob.glob('kb/*')) * 'a'")
    project.write("kb/one.md", "")
    project.write("cases/x.yaml", "{metrics: {accuracy: 1}, cases: [{prompt: p, targets: a}]}")
    with contextlib.closing(Watch(project)) as watch:
        assert watch.next_pass().endswith("none fails\n")
        assert "this pass FAILED as a whole" in watch.edit("kb/two.md", "")[0]


def test_the_model_loads_once_and_nothing_outlives_a_killed_watch(project):
    use_fake_engine(project)
    project.settings(f'model = "{FAKE}"')
    project.write("cases/x.yaml", "- {id: a, prompt: one, must: one}")
    with contextlib.closing(Watch(project)) as watch:
        watch.next_pass()
        assert "still passed" in watch.edit("cases/x.yaml", "- {id: a, prompt: one!, must: one}")[0]
        family = watch.process.children(recursive=True)
    assert len(take_log(project, "loads")) == 1
    wait_until(lambda: not any(map(is_alive, family)) and not list(warm_hosts(project.path)))

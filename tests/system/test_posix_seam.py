"""Calls that only POSIX has stay in one place, and the rest works without them."""

import ast
import re
import shlex
import sys
from pathlib import Path

import pytest_llmeval
from pytest_llmeval.system.files import folder_locked
from pytest_llmeval.system.text import command_line

POSIX_ONLY = re.compile(
    r"fcntl|resource|pwd|grp|termios|AF_UNIX|[gs]etitimer|killpg|pass_fds|preexec_fn|fork|setsid"
    r"|start_new_session|getuid|sched_getaffinity|SIG(KILL|ALRM|VTALRM|HUP)|/proc/.*"
)
# The second is the program that runs inside the sandbox, where the package cannot be imported.
SEAM = ("system/", "checks/metrics/sandboxed/")

WITHOUT_POSIX = """
import signal, socket, sys

sys.modules["fcntl"] = sys.modules["resource"] = None
del signal.setitimer, signal.getitimer, socket.AF_UNIX
"""


def names_in(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        match node:
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)) | ast.alias(name=name):
                yield name
            case ast.ImportFrom(module=str(name)):
                yield name
            case ast.Constant(value=str(text)) if text.startswith("/proc/"):
                yield text


def test_posix_calls_stay_behind_the_seam():
    package = Path(pytest_llmeval.__file__).parent
    users = {
        file.relative_to(package).as_posix()
        for file in package.rglob("*.py")
        if any(map(POSIX_ONLY.fullmatch, names_in(file)))
    }
    assert "system/services.py" in users
    assert {name for name in users if not name.startswith(SEAM)} == set()


def test_a_printed_command_is_quoted_for_the_systems_shell(monkeypatch):
    words = ("pytest", "cases/a.yaml::b", "my cases\\", 'local="x"', "a&b", "")
    assert shlex.split(command_line(*words)) == list(words)
    monkeypatch.setattr(sys, "platform", "win32")
    assert command_line(*words) == r'pytest cases/a.yaml::b "my cases\\" "local=\"x\"" "a&b" ""'


def test_the_base_plugin_and_the_command_work_without_them(project):
    project.write("sitecustomize.py", WITHOUT_POSIX)
    project.write("app.py", "import sys\ndef answer(prompt): return f\"hi {sys.modules['fcntl']}\"")
    project.write_jsonl("said.jsonl", [{"id": "a", "output": "hi"}])
    project.write_jsonl("cases/a.jsonl", [{"id": "a", "prompt": "hi", "must": [{"regex": "^h"}]}])
    models = ("--llmeval-model=python:app:answer", "--llmeval-model=replay:said.jsonl")
    ran = project.run(*models, "--save-baseline=main")
    assert (ran.code, ran.outcomes) == (0, {"passed": 3})
    assert "hi None" in [row["output"] for row in ran.rows]
    assert project.pytester.run(sys.executable, "-m", "pytest_llmeval", "cache").ret == 0
    importing = "import pytest_llmeval.tools.distill.job, pytest_llmeval.tools.server.jobs"
    assert project.pytester.runpython_c(importing).ret == 0


def test_a_locked_folder_says_so_to_one_who_will_not_wait(tmp_path):
    with folder_locked(tmp_path) as first, folder_locked(tmp_path, wait=False) as second:
        assert (first, second) == (True, False)
    with folder_locked(tmp_path, wait=False) as afterwards:
        assert afterwards

"""Faults of the disk, of the locale and of the network, each in a real run."""

import json
import subprocess
import sys
from contextlib import closing
from xml.etree import ElementTree

import fake_hub
import pytest
from saved import saved_files

from pytest_llmeval.core.run import RunInfo
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.runs.folder import RunFolder, now, read_info, read_run

CASES = [{"id": f"q{number}", "prompt": "yes " * 50, "must": "yes"} for number in range(20)]


def test_a_full_disk_or_a_kill_leaves_a_baseline_that_opens(project):
    def git(*words):
        return subprocess.run(["git", *words], capture_output=True, check=True).stdout

    project.write_jsonl("cases/a.jsonl", CASES)
    project.write(".gitignore", "conftest.py\n__pycache__\nstdout\nstderr\nrunpytest*")
    assert project.run("--save-baseline=main").code == 0
    project.write_jsonl("cases/b.jsonl", CASES)
    git("init")
    git("add", ".")
    before = git("status", "--porcelain", "-uall")
    assert b".llmeval" not in before

    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))"
    project.write("conftest.py", limit)
    ran = project.run("--save-baseline=main")
    assert ran.code == 1
    assert "cannot write the run" in ran.text
    assert "NOT saved" in ran.text
    assert git("status", "--porcelain", "-uall") == before

    project.write(
        "conftest.py",
        """
        import os, sys

        def kill(event, arguments):
            if event == "os.rename" and "/b--q10." in str(arguments[1]):
                os.kill(os.getpid(), 9)

        sys.addaudithook(kill)
        """,
    )
    assert project.run("--save-baseline=main").code == -9
    project.write("conftest.py", "")
    ran = project.run("--baseline=main", "--save-baseline=main")
    assert (ran.code, ran.json("regression.json")["compared"]) == (0, 22)
    assert len(saved_files(project.path)) == 40


def test_a_run_folder_that_is_taken_or_cannot_be_made_is_refused(tmp_path):
    first, second = (RunInfo(run_id=name, started=now()) for name in "ab")
    with closing(RunFolder(tmp_path, first)):
        with pytest.raises(StoredFileError, match="another run is writing"):
            RunFolder(tmp_path, second)
        assert read_info(tmp_path) == first
    with pytest.raises(StoredFileError, match="Choose another folder with --llmeval-out"):
        RunFolder(tmp_path / "run.json" / "below", second)


def test_any_path_and_any_answer_under_an_ascii_locale(project, monkeypatch):
    project.write("app.py", r"def answer(prompt): return 'é \0 \ud800 \x1b[2J \ufffe ' + prompt")
    rows = [{"id": "größe", "prompt": "a", "must": "a"}, {"id": "b", "prompt": "b", "must": "北"}]
    project.write_jsonl("cases/my files/städte.jsonl", rows)
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    ran = project.run("--junitxml=j.xml", "--llmeval-out=a b é", model="python:app:answer")
    assert ran.outcomes == {"passed": 1, "failed": 1}
    assert not {"\0", "\x1b"} & set(ran.text)
    assert "\\x1b[2J" in ElementTree.parse(project.path / "j.xml").find(".//failure").text
    results = read_run(project.path / "a b é").results
    assert [result.id for result in results] == ["größe", "b"]
    command = [sys.executable, "-m", "pytest_llmeval", "runs", "a b é"]
    assert project.pytester.run(*command).ret == 0


def test_a_broken_download_then_no_network_then_a_truncated_file(project, monkeypatch, tmp_path):
    def break_off(handler):
        handler.wfile.write(handler.do_HEAD()[:5000])
        monkeypatch.setattr(fake_hub._Handler, "do_GET", lambda self: self.send_error(403))

    model, whole = "gguf:owner/repo/tiny.gguf", fake_hub._Handler.do_GET
    row = {"prompt": "hi", "must_not": "zzzz", "allow_empty": True, "params": {"max_tokens": 2}}
    project.write("cases/a.jsonl", json.dumps(row))
    weights = fake_hub.write_tiny_gguf(tmp_path / "tiny.gguf").read_bytes()
    with fake_hub.fake_hub(monkeypatch, tmp_path) as hub:
        hub.files["owner/repo/tiny.gguf"] = weights
        monkeypatch.setattr(fake_hub._Handler, "do_GET", break_off)
        ran = project.run(model=model)
        assert ran.code != 0
        assert "cannot fetch owner/repo" in ran.text
        monkeypatch.setattr(fake_hub._Handler, "do_GET", whole)
        assert project.run(model=model).code == 0
    ran = project.run(model=model)
    assert (ran.code, ran.rows[0]["cached"]) == (0, True)
    next(tmp_path.glob("huggingface/**/snapshots/*/tiny.gguf")).write_bytes(weights[:-3000])
    ran = project.run(model=model)
    assert ran.code == 1
    assert "Delete it and fetch it again" in ran.rows[0]["error"]

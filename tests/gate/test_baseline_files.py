import json
import subprocess

import pytest
from made_runs import results, run_of

from pytest_llmeval.core.project import Project
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.baseline import Baseline
from pytest_llmeval.gate.storage import BaselineStore
from pytest_llmeval.system.serial import to_pretty_json

SOUND = to_pretty_json(Baseline.of(run_of(results([1.0, 0.0])))).decode()
CONFLICTED = SOUND.replace("\n", "\n<<<<<<< HEAD\n", 1)
NEWER = SOUND.replace(".v1", ".v2")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "main.json:1: corrupt"),
        ("[]", "is no llmeval.baseline file"),
        (SOUND.replace('"passed"', '"fine"'), r"corrupt .*cases\[0\].status"),
        (SOUND.replace('"score": 1.0', '"score": NaN'), r"corrupt .*cases\[0\].score"),
        (SOUND.replace('"id": "1"', '"id": "0"'), "s::0 is in it 2 times"),
    ],
    ids=["empty", "foreign", "status", "score", "twice"],
)
def test_a_damaged_baseline_is_explained(tmp_path, text, problem):
    (tmp_path / "main.json").write_text(text)
    with pytest.raises(StoredFileError, match=problem):
        BaselineStore(Project(tmp_path), ".", tmp_path).load("main")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "no baseline at baselines/main.json"),
        (SOUND[:60], "corrupt"),
        (CONFLICTED, "baselines/main.json:2: an unresolved merge conflict"),
        (NEWER, "from a newer pytest-llmeval"),
    ],
    ids=["missing", "corrupt", "conflicted", "newer"],
)
def test_it_is_refused_before_any_model_loads(project, text, problem):
    project.write("app.py", "open('loaded', 'w').close()\nanswer = str")
    project.write("cases/a.yaml", "- {prompt: a, must: a}")
    if text:
        project.write("baselines/main.json", text)
    ran = project.run("--baseline=main", model="python:app:answer")
    assert (ran.code, problem in ran.text) == (4, True)
    assert not (project.path / "loaded").exists()


def test_cold_warm_and_parallel_runs_save_the_same_bytes(project):
    project.write("app.py", "def answer(prompt): return prompt + ' é'")
    project.settings('[models.app]\nspec = "python:app:answer"\nversion = "1"')
    rows = [{"prompt": f"p{n}", "must": ["é", "p1", "x"], "repeat": 1 + n % 2} for n in range(6)]
    project.write_jsonl("cases/a.jsonl", rows)
    saved = set()
    for options, cached in [((), False), ((), True), (("-n2", "--llmeval-no-cache"), False)]:
        ran = project.run("--save-baseline=main", *options, model="app")
        assert {row["cached"] for row in ran.rows} == {cached}
        (file,) = (project.path / "baselines").iterdir()
        saved.add(file.read_bytes())
        file.unlink()
    (data,) = saved
    ids = [case["id"] for case in json.loads(data)["cases"]]
    assert ids == sorted(ids)


def test_a_baseline_in_git_shows_a_regression_that_was_saved_over(project):
    project.write("cases/a.yaml", "- {id: a, prompt: red, must: red}")
    project.run("--save-baseline=main")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in ("init -b trunk", "add baselines", "commit -m baseline"):
        subprocess.run([*git, *command.split()], cwd=project.path, check=True, capture_output=True)
    project.write("cases/a.yaml", "- {id: a, prompt: blue, must: red}")
    project.run("--save-baseline=main")
    ran = project.run("--baseline=git:trunk:main")
    assert ran.code == 1
    assert "GATE FAILED against baseline git:trunk:main: 1 regressed" in ran.text

    store = BaselineStore(Project(project.path), "baselines", project.path)
    assert store.load("git:trunk:baselines/main.json").cases[0].status == "passed"
    for name, problem in [("git:nowhere:main", "git fetch"), ("git:trunk", "Write git:REF:NAME")]:
        with pytest.raises(StoredFileError, match=problem):
            store.load(name)

"""Every released baseline opens, from a file and from git, and gives the verdicts that it gave.

`202d689/` is a project, with the files that commit 202d689 wrote for it. `stored/broken` is its run
with BREAK set as below. Never write them again with newer code.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from saved import saved_cases, saved_files
from test_released import holds_all_of

from pytest_llmeval.cli import main
from pytest_llmeval.runs.folder import read_comparison, read_run

HERE = Path(__file__).parent
BREAK = "open shipping morning"


def restore(project, release="202d689"):
    shutil.copytree(HERE / release, project.path, dirs_exist_ok=True)
    subprocess.run(["git", "init", "-q"], check=True)
    commit("As released")


def commit(subject):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "add", "baselines"], check=True)
    subprocess.run([*git, "commit", "-qm", subject], check=True)


def verdicts(comparison):
    cases = [(c["id"], c["model"], c["change"]) for c in comparison["cases"] if c.get("blocking")]
    metrics = [(m["model"], m["before"], m["now"]) for m in comparison["metrics"]]
    return comparison["passed"], comparison["compared"], sorted(cases), metrics


def test_the_same_verdicts_before_and_after_the_first_save(project, monkeypatch):
    restore(project)
    released = json.loads((project.path / "stored/broken/regression.json").read_bytes())
    ran = project.run("--baseline=main", model=None)
    assert (ran.json("run.json")["verdict"], ran.json("regression.json")["cases"]) == (
        "Gate passed",
        [],
    )

    # A selection leaves the other entries as the release made them, but for what is masked.
    assert project.run("--save-baseline=main", "-k", "known", model=None).code == 0
    assert len(saved_cases(project.path)) == released["compared"]
    assert "kari@" not in str(saved_files(project.path))
    monkeypatch.setenv("BREAK", BREAK)
    for name in ("main", "git:HEAD:main"):
        ran = project.run(f"--baseline={name}", "--llmeval-no-cache", model=None)
        assert verdicts(ran.json("regression.json")) == verdicts(released)
        assert ran.json("regression.json")["reasons"] == released["reasons"]


@pytest.mark.parametrize(("release", "case"), [("b21427d", "accepted"), ("202d689", "known")])
def test_history_runs_on_across_the_formats(project, capsys, release, case):
    def llmeval(*arguments):
        capsys.readouterr()
        assert main(arguments) == 0
        return capsys.readouterr().out

    def figures(point):
        for own in point["models"]:
            own["metrics"] = [(metric["name"], metric["value"]) for metric in own["metrics"]]
        return point["models"]

    restore(project, release)
    assert project.run("--save-baseline=main", model=None).code == 0
    commit("Saved again")
    before, after = json.loads(llmeval("history", "main", "--json"))
    assert figures(before) == figures(after) != []
    assert "As released" in llmeval("history", "git:HEAD:main", case)
    assert "Gate passed" in llmeval("compare", "git:HEAD~1:main", "main")


def test_a_run_and_its_labels_open_whole(project, capsys):
    restore(project)
    folder = project.path / "stored/broken"
    rows = [json.loads(line) for line in (folder / "results.jsonl").read_bytes().splitlines()]
    run = read_run(folder)
    opened = {result.key: json.loads(result.row()) for result in run.results}
    assert opened == {(row["suite"], row["id"], row["model"]): row for row in rows}
    for name, value in [("run.json", run.info), ("regression.json", read_comparison(folder))]:
        stored = json.loads((folder / name).read_bytes())
        assert holds_all_of(json.loads(msgspec.json.encode(value)), stored)
    assert main(["compare", "main", str(folder)]) == 1
    assert "GATE FAILED against baseline main: 2 regressed" in capsys.readouterr().out
    for labels in ("stored/labels.csv", "stored/labels.jsonl"):
        assert (
            project.pytester.run(sys.executable, "-m", "pytest_llmeval", "calibrate", labels).ret
            == 0
        )

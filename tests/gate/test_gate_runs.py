"""The paired gate, blame, and the commands that a red gate prints."""

import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from saved import saved_cases

APP = """
    import os
    def answer(prompt):
        if prompt == "boom":
            raise OSError("outage")
        return os.environ.get(f"SAY_{prompt}", prompt)
    def other(prompt):
        return "blue"
"""
MODEL = "python:app:answer"
GOOD, BAD = {"prompt": "red", "must": "red"}, {"prompt": "blue", "must": "red"}


def write(project, cases):
    project.write("app.py", APP)
    project.write_jsonl("cases/a.jsonl", [{"id": name, **case} for name, case in cases.items()])


def changes(ran, field="change"):
    return {case["id"]: case.get(field) for case in ran.json("regression.json")["cases"]}


def paste(command, folder):
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "-p llmeval",
    }
    done = subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


def offered(text, purpose):
    return re.search(rf"^To {purpose}.*?: +(pytest .*)$", text, re.MULTILINE)[1]


def test_the_paired_column(project):
    project.settings('gate = "paired"')
    names = ["worse", "marked", "skipped", "gone", "error", "hard", "enough"]
    cases = dict.fromkeys(names, GOOD) | {"known": BAD}
    write(project, cases)
    project.run("--save-baseline=main", model=MODEL)
    cases |= {"worse": BAD, "marked": BAD | {"xfail": "known"}}
    write(project, cases)
    ran = project.run("--baseline=main", model=MODEL)
    assert (ran.code, ran.outcomes) == (0, {"passed": 5, "xfailed": 3})
    assert changes(ran) == {"worse": "regressed", "marked": "newly_xfail"}
    assert "[-red-]{+blue+}" in ran.text
    assert "a paired test is likely to miss" in ran.text
    code, text = paste(offered(ran.text, "rerun"), project.path)
    assert (code, "1 failed in" in text) == (1, True)

    del cases["gone"]
    cases |= {"skipped": GOOD | {"skip": "later"}, "error": GOOD | {"prompt": "boom"}}
    write(project, cases | {"hard": BAD | {"hard_fail": "blue"}, "new": BAD})
    ran = project.run("--baseline=main", model=MODEL)
    blocking = {name for name, blocks in changes(ran, "blocking").items() if blocks}
    assert (ran.code, blocking) == (1, {"skipped", "gone", "error", "hard", "new"})


def test_a_proven_drop_is_plain_in_the_last_lines_and_in_junit(project):
    write(project, {f"c{n}": GOOD for n in range(8)})
    project.run("--save-baseline=main")
    write(project, {f"c{n}": BAD for n in range(8)})
    ran = project.run("--baseline=main", "--llmeval-gate=paired", "--junitxml=out.xml", "-n", 2)
    assert (ran.code, ran.outcomes) == (1, {"failed": 1, "xfailed": 8})
    assert ran.result.outlines[-2].startswith("GATE FAILED against baseline main: pass rate")
    suite = ElementTree.parse(project.path / "out.xml").find("testsuite")
    assert suite.get("failures") == "1"
    assert "fell from 1.000 to 0.000" in suite.find(".//failure").text


def test_the_floor_needs_no_baseline(project):
    project.settings("min_pass_rate = 0.6")
    write(project, {"a": GOOD, "b": BAD | {"xfail": "known"}})
    ran = project.run()
    assert ran.code == 1
    assert "echo passes 1 of 2, below min_pass_rate" in ran.result.outlines[-2]
    saved = project.run("--save-baseline=main")
    assert saved.code == 0
    assert "the gate will fail: echo passes 1 of 2" in saved.result.outlines[-2]


def test_one_fixed_and_one_broken_is_red(project):
    write(project, {"a": GOOD, "b": BAD})
    project.run("--save-baseline=main")
    write(project, {"a": BAD, "b": GOOD})
    ran = project.run("--baseline=main")
    assert (ran.code, ran.json("regression.json")["reasons"]) == (1, ["1 regressed"])


def test_blame_names_what_changed(project, monkeypatch):
    edits = {
        "prompt": {"prompt": "blue"},
        "system prompt": {"system": "Be brief."},
        "parameters": {"params": {"max_tokens": 5}},
        "checks": {"must_not": "green"},
        "nothing": {},
    }
    write(project, dict.fromkeys(edits, GOOD))
    project.run("--save-baseline=main", model=MODEL)
    ran = project.run("--baseline=main", model="python:app:other")
    assert changes(ran, "changed") == {name: ["model"] for name in edits}
    write(project, {name: GOOD | edit for name, edit in edits.items()})
    monkeypatch.setenv("SAY_red", "blue")
    ran = project.run("--baseline=main", model=MODEL)
    assert re.findall("changed since: ([^;]*)", ran.text) == list(edits)
    card = r"answer +blue\n +before +red\n +diff +\[-red-\]\{\+blue\+\}\n(?:.*\n)+? +flipped +must"
    assert len(re.findall(card, ran.text)) == len(edits)


@pytest.mark.parametrize(
    ("folder", "start", "models"),
    [(".", "pytest", ["echo"]), ("sub dir", "pytest ../cases", ["echo", f"my app={MODEL}"])],
)
def test_the_printed_commands_work_when_pasted(project, folder, start, models):
    project.settings("")
    here = project.path / folder
    here.mkdir(exist_ok=True)
    start += "".join(f" '--llmeval-model={model}'" for model in models)
    odd = ['it\'s "odd" $HOME', "f(0) & more"]
    steady = {"fine": GOOD, "known": BAD}
    write(project, steady | dict.fromkeys(odd, GOOD))
    assert paste(f"{start} --save-baseline main", here)[0] == 0
    write(project, steady | dict.fromkeys(odd, BAD))
    _, report = paste(f"{start} --baseline main", here)
    code, text = paste(offered(report, "rerun"), here)
    assert (code, f"= {2 * len(models)} failed in" in text) == (1, True), text
    assert "removed" not in text
    assert paste(offered(report, "accept"), here)[0] == 0
    assert paste(f"{start} --baseline main", here)[0] == 0


def test_the_rerun_of_a_new_case_passes_once_it_is_fixed(project):
    write(project, {"old": GOOD})
    project.run("--save-baseline=main")
    write(project, {"old": GOOD, "new": BAD})
    rerun = offered(project.run("--baseline=main").text, "rerun")
    write(project, {"old": GOOD, "new": GOOD})
    assert paste(rerun, project.path)[0] == 0


def test_accepting_saves_only_what_was_shown(project):
    write(project, dict.fromkeys(["shown", "slow", "other", "dropped"], GOOD))
    project.run("--save-baseline=main")
    cases = dict.fromkeys(["shown", "other", "dropped"], BAD)
    write(project, cases | {"slow": BAD | {"tags": ["paid"]}})
    left_out = ["-m", "not paid", "-k", "not other", "--deselect=cases/a.jsonl::dropped"]
    report = project.run("--baseline=main", "--llmeval-max-cost=0", *left_out).text
    assert "--llmeval-max-cost=0" in offered(report, "rerun")
    assert paste(offered(report, "accept"), project.path)[0] == 0
    assert changes(project.run("--baseline=main")).keys() == {"slow", "other", "dropped"}


def test_a_gate_with_no_case_left_exits_with_1(project):
    write(project, {"a": GOOD})
    project.run("--save-baseline=main")
    (project.path / "cases/a.jsonl").unlink()
    ran = project.run("--baseline=main")
    assert (ran.code, "To accept" in ran.text) == (1, False)


def test_saving_one_of_two_models_keeps_the_other(project):
    write(project, {"a": GOOD})
    project.run("--save-baseline=main", model="old=echo")
    project.run("--save-baseline=main", "--llmeval-model=new=echo", "-k", "new", model="old=echo")
    assert [case["model"] for case in saved_cases(project.path)] == ["new", "old"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--save-baseline=", "name is empty"),
        ("--save-baseline=cases/main.json", "would take cases/main.json for a file of cases"),
        ("--llmeval-out=cases/out", "would take cases/out/run.json for a file of cases"),
        ("--llmeval-out=mine", "results.jsonl is not an earlier output, and would be lost"),
        ("--llmeval-model=a::b", 'cannot select a model named "a::b"'),
        ("--llmeval-max-cost=-1", '"max_cost" is -1'),
    ],
)
def test_options_that_would_do_harm_are_usage_errors(project, option, message):
    write(project, {"a": GOOD})
    mine = project.write("mine/results.jsonl", "precious")
    ran = project.run(option)
    assert (ran.code, message in ran.text, mine.read_text()) == (4, True, "precious")

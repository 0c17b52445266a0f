import re

import pytest
from saved import saved_cases, saved_files

APP = """
    def answer(prompt):
        if prompt == "boom":
            raise OSError("outage")
        return prompt
"""
MODEL = "python:app:answer"
GOOD, BAD = {"prompt": "red", "must": "red"}, {"prompt": "blue", "must": "red"}


def write(project, **cases):
    project.write("app.py", APP)
    project.write_jsonl("cases/a.jsonl", [{"id": name, **case} for name, case in cases.items()])


def save(project, *args):
    return project.run("--save-baseline=main", *args, model=MODEL)


def gate(project, *args):
    return project.run("--baseline=main", *args, model=MODEL)


def changes(ran):
    return {case["id"]: case["change"] for case in ran.json("regression.json")["cases"]}


def saved(project):
    return {case["id"]: case["status"] for case in saved_cases(project.path)}


def test_what_the_gate_lets_through(any_project):
    write(any_project, same=GOOD, known=BAD, marked=GOOD, fixed=BAD, gone=BAD, unselected=GOOD)
    assert save(any_project).code == 0
    marked = BAD | {"xfail": "known", "hard_fail": "blue"}
    write(any_project, same=GOOD, known=BAD, marked=marked, fixed=GOOD, new=GOOD, unselected=BAD)
    ran = gate(any_project, "-k", "not unselected")
    assert (ran.code, ran.outcomes["xfailed"]) == (0, 2)
    assert ran.json("run.json")["verdict"].endswith("1 newly_xfailed, 1 not selected")
    assert changes(ran) == {
        "marked": "newly_xfail",
        "fixed": "fixed",
        "new": "new",
        "gone": "removed",
        "unselected": "not_selected",
    }


def test_what_fails_the_gate(project):
    write(project, worse=GOOD, skipped=GOOD, gone=GOOD, error=BAD, hard=BAD)
    save(project)
    write(
        project,
        worse=BAD,
        skipped=GOOD | {"skip": "later"},
        error=BAD | {"prompt": "boom", "xfail": "known"},
        hard=BAD | {"hard_fail": "blue"},
        new=BAD,
    )
    ran = gate(project)
    assert ran.code == 1
    assert changes(ran) == {
        "worse": "regressed",
        "skipped": "lost",
        "gone": "lost",
        "error": "error",
        "hard": "hard_fail",
        "new": "new_failure",
    }
    failed = re.findall(r"^FAILED \S+::(\S+)", ran.text, re.MULTILINE)
    assert failed == ["worse", "error", "hard", "new"]
    assert "passed in baseline main; changed since: prompt" in ran.text


def test_a_removed_file_fails_although_every_test_passes(any_project):
    write(any_project, a=GOOD)
    other = any_project.write_jsonl("cases/b.jsonl", [GOOD])
    save(any_project)
    other.unlink()
    ran = gate(any_project, "--junitxml=out.xml")
    assert (ran.code, ran.outcomes) == (1, {"passed": 1, "failed": 1})
    assert "GATE FAILED" in (any_project.path / "out.xml").read_text()


def test_another_model_is_compared_but_a_disjoint_run_cannot_pass(project):
    write(project, old=GOOD)
    save(project)
    write(project, old=GOOD, new=GOOD)
    ran = project.run("--baseline=baselines/main.json")
    assert ran.code == 0
    assert "The model changed" in ran.text
    ran = gate(project, "-k", "new")
    assert ran.code == 1
    assert "shares no checked case" in ran.text


def test_saving_is_repeatable_and_keeps_what_was_not_selected(project):
    write(project, one=GOOD, two=BAD, three=GOOD)
    save(project)
    first = saved_files(project.path)
    write(project, three=GOOD, two=BAD, one=GOOD)
    save(project, "-n", 2)
    assert saved_files(project.path) == first
    write(project, one=BAD, two=GOOD)
    ran = save(project, "-k", "two")
    assert (ran.code, "Dropped (1): a::three" in ran.text) == (0, True)
    assert saved(project) == {"one": "passed", "two": "passed"}


@pytest.mark.parametrize(
    ("first", "why"),
    [(BAD | {"prompt": "boom"}, "error"), (BAD | {"hard_fail": "blue"}, "incomplete")],
)
def test_a_broken_run_is_not_saved(project, first, why):
    write(project, a=first, b=GOOD)
    ran = save(project, *["-x"] * (why == "incomplete"))
    assert ran.code == 1
    assert re.search(f"NOT saved: .*{why}", ran.text)
    assert not (project.path / "baselines").exists()


def test_a_missing_or_corrupt_baseline_is_a_usage_error(project):
    write(project, a=GOOD)
    ran = gate(project)
    assert ran.code == 4
    assert "Make it with --save-baseline main" in ran.text
    path = project.write("baselines/main.json", "{")
    assert save(project).code == 4
    assert path.read_text() == "{"

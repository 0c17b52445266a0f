"""A run with many failures stays readable, and so does the command that reruns them."""

import shlex
from xml.etree import ElementTree

COUNTS_FAILURES = """
def pytest_terminal_summary(terminalreporter):
    terminalreporter.line(f"another plugin sees {len(terminalreporter.stats.get('failed', []))}")
"""


def write_cases(project, broken):
    rows = [
        {"id": f"c{n}", "prompt": "no" if n < broken else "ok", "must": "ok"} for n in range(70)
    ]
    project.write_jsonl("cases/a.jsonl", rows)


def test_the_first_cards_are_shown_and_the_rerun_selects_all_that_regressed(any_project):
    project = any_project
    write_cases(project, broken=0)
    assert project.run("cases", "--llmeval-regressed=latest").code == 4
    assert project.run("cases", "--save-baseline=main").code == 0
    write_cases(project, broken=60)
    project.write("conftest.py", COUNTS_FAILURES)
    project.write("test_z.py", "def test_plain(): assert 'its own card' == 0")
    ran = project.run("--baseline=main", "--junitxml=junit.xml")
    assert (ran.outcomes["failed"], ran.text.count("  prompt   no")) == (61, 50)
    assert "... and 10 more: see .llmeval/runs/" in ran.text
    assert "its own card" in ran.text
    assert "another plugin sees 61" in ran.text
    assert len(ElementTree.parse(project.path / "junit.xml").findall(".//failure")) >= 61

    rerun = shlex.split(ran.json("regression.json")["rerun"])[1:]
    again = project.run(*rerun, "-v", model=None)
    assert (len(again.rows), again.text.count("  prompt   no")) == (60, 60)
    write_cases(project, broken=0)
    fixed = project.run("--llmeval-regressed=latest", "--baseline=main")
    assert (fixed.code, len(fixed.rows)) == (0, 60)
    assert "no case got worse in run" in project.run("--llmeval-regressed=latest").text


def test_only_a_project_without_a_baseline_is_told_how_to_make_one(project):
    write_cases(project, broken=1)
    last = "  pytest cases --llmeval-model=echo --save-baseline main"
    assert last in project.run("cases").text.splitlines()
    assert project.run(*shlex.split(last)[1:], model=None).code == 0
    assert "--save-baseline" not in project.run("cases").text

"""`llmeval run`, and how a project's suites are found."""

import json
import sys

import pytest
from support import PLUGINS, Ran

from pytest_llmeval.core.project import Project
from pytest_llmeval.loading.finding import Suites


def suite(name, *ids, **keys):
    cases = [{"id": each, "prompt": "yes", "must": ["yes"], **keys} for each in ids]
    return json.dumps({"suite": name, "cases": cases})


@pytest.fixture(autouse=True)
def _files(project, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    project.settings('model = "echo"')
    project.write(
        "conftest.py",
        """
        def pytest_llmeval_register(registry):
            registry.add_check("longer_than", lambda answer, n: len(answer.text) > int(n))
        """,
    )
    project.write("cases/both.yaml", f"{suite('wide', 'a', '@b')}\n---\n{suite('other', 'c')}")
    project.write("@app/more.eval.yml", suite("wide", "-d", longer_than=9))
    project.write("cases/_lent.yaml", "[{id: e, prompt: x, must: x}, {id: f, prompt: x, must: x}]")
    project.write("cases/sub/loan.yaml", "suite: wide\ncases_from: [{file: ../_lent.yaml, ids: e}]")
    project.write_jsonl("cases/sub/rows.jsonl", [{"id": "a", "prompt": "x", "must": "x"}])


def llmeval_run(project, *own, passed_on=()):
    command = ["run", *own, "--", *PLUGINS, "--llmeval-out=out", *passed_on]
    result = project.pytester.run(sys.executable, "-m", "pytest_llmeval", *command)
    return Ran(result, project.path / "out")


def test_a_suite_is_run_from_all_its_files_and_nothing_else_is(project):
    project.write("test_plain.py", "def test_plain(): assert False")
    ran = llmeval_run(project, "--suite=wide", passed_on=["-n2", "test_plain.py"])
    assert ran.statuses == {"a": "passed", "@b": "passed", "-d": "failed", "e": "passed"}
    assert (ran.code, ran.outcomes) == (1, {"passed": 3, "failed": 1})


def test_one_case_is_run_though_its_id_looks_like_a_file_of_options(project):
    ran = llmeval_run(project, "--suite=wide", "--case=@b")
    assert (ran.code, ran.statuses) == (0, {"@b": "passed"})


def test_an_unknown_case_lists_those_of_the_suite(project):
    ran = llmeval_run(project, "--suite=wide", "--case=c")
    assert ran.code == 4
    assert 'unknown case "c". Known: -d, a, @b, e.' in ran.text


def test_an_unknown_suite_lists_the_known_ones(project):
    project.write("env/pyvenv.cfg", "")
    project.write("inner/llmeval.toml", "")
    for folder in ("env", "inner", "node_modules", "_data"):
        project.write(f"{folder}/x.eval.yaml", suite("foreign", "a"))
    project.write("app/named.eval.csv", "id,prompt,must\na,x,x")
    ran = llmeval_run(project, "--suite=wid")
    assert ran.code == 4
    expected = 'unknown suite "wid". Did you mean "wide"? Known: named.eval, other, sub/rows, wide.'
    assert expected in ran.text


def test_a_file_that_cannot_be_read_may_hold_a_part_of_any_suite(project):
    broken = project.write("cases/broken.yaml", "suite: other\ncases: [")
    assert broken in Suites(Project(project.path)).files_of("other")
    ran = llmeval_run(project, "--suite=other")
    assert ran.code == 2
    assert "cases/broken.yaml:" in ran.text

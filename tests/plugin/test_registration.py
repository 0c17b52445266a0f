"""What a project registers works in every case file and command."""

import json
import sys

import pytest

REGISTERS = """
def pytest_llmeval_register(registry):
    registry.add_check("rhymes", lambda answer, value: %s)
"""
CASE = "- {id: one, prompt: p, rhymes: q}"

ASKS_THE_JUDGE = """
def pytest_llmeval_register(registry):
    says = lambda answer, text: answer.scorers.judge.holds(answer, text).score > 0
    registry.add_check("says", says)
"""
JUDGE = """
import json, pathlib, re

def judge(prompt):
    pathlib.Path("judged").touch()
    return json.dumps({re.findall(r"verdict_\\w+", prompt)[-1]: {"holds": True}})

other = judge
"""


@pytest.mark.parametrize(
    "paths", [["cases"], ["cases/a"], ["cases/c"], ["cases", "--ignore=cases/b"]]
)
def test_a_check_of_one_folder_works_in_the_others(any_project, paths):
    any_project.write("cases/b/conftest.py", REGISTERS % True)
    for folder in "abc":
        any_project.write(f"cases/{folder}/x.yaml", CASE)
    ran = any_project.run(*paths)
    assert (ran.code, set(ran.statuses.values())) == (0, {"passed"})


def test_another_folder_gives_only_its_names_and_never_over_ours(project):
    drops_all = "def pytest_collection_modifyitems(items): items.clear()"
    project.write("cases/a/conftest.py", "import absent  # pytest_llmeval_register")
    project.write("cases/b/conftest.py", REGISTERS % False + drops_all)
    project.write("cases/c/conftest.py", REGISTERS % True)
    for folder in "abc":
        project.write(f"cases/{folder}/x.yaml", CASE)
    assert project.run("cases/c").outcomes == {"passed": 1}


@pytest.mark.parametrize("given_in", ["addopts", "arguments"])
def test_distill_knows_the_checks_of_a_plugin(project, given_in):
    project.write("my_checks.py", REGISTERS % True)
    project.write("pytest.ini", "[pytest]\n" + "addopts = -p my_checks" * (given_in == "addopts"))
    project.write("cases/x.yaml", CASE)
    project.write("prompt.md", "Be brief.")
    command = ["distill", "prompt.md", "--student=echo", "--teacher=echo", "--out=out"]
    command += ["--", "-p", "my_checks"] * (given_in == "arguments")
    assert project.pytester.run(sys.executable, "-m", "pytest_llmeval", *command).ret == 0
    assert json.loads((project.path / "out/summary.json").read_bytes())["rounds"][0]["score"] == 1


def test_a_users_check_asks_no_judge_under_rule_only(any_project):
    any_project.write("conftest.py", ASKS_THE_JUDGE)
    any_project.write("app.py", JUDGE)
    any_project.settings('judge = "python:app:judge"\njudge_mode = "rule-only"')
    any_project.write(
        "cases/x.yaml", "[{id: a, prompt: p, says: s}, {id: b, prompt: p, says: s, must: p}]"
    )
    ran = any_project.run()
    assert ran.statuses == {"a": "skipped", "b": "passed"}
    assert ran.by_id["b"]["not_run"] == [{"check": "says", "why": "judge_mode is rule-only"}]
    assert not (any_project.path / "judged").exists()


def test_the_judge_of_a_users_check_is_in_the_fingerprint(project):
    project.write("conftest.py", ASKS_THE_JUDGE)
    project.write("app.py", JUDGE)
    project.write("cases/x.yaml", "- {prompt: p, says: s}")
    runs = [project.run(f"--llmeval-judge=python:app:{name}") for name in ("judge", "other")]
    assert len({ran.rows[0]["fingerprint"]["scoring"] for ran in runs}) == 2


def test_a_helper_model_of_your_own_is_asked_for_by_role(project):
    project.write(
        "conftest.py",
        """
        class Speller:
            def prepare(self):
                return "1"

            def knows(self, word):
                return word == "cat"

        def pytest_llmeval_register(registry):
            registry.add_helper("speller", lambda source: Speller())
            spelt = lambda answer, _: answer.scorers["speller"].knows(answer.text)
            registry.add_check("spelt", spelt, needs=["speller"])
        """,
    )
    project.write(
        "cases/x.yaml", "[{id: a, prompt: cat, spelt: 1}, {id: b, prompt: kat, spelt: 1}]"
    )
    assert project.run().statuses == {"a": "passed", "b": "failed"}

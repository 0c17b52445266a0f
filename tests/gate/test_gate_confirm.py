"""The confirm gate, through pytest. Its error rates are in test_gate_simulation.py."""

import json
from collections import Counter

from made_runs import gate, result
from saved import saved_cases

from pytest_llmeval.gate.baseline import BaselineEntry
from pytest_llmeval.gate.confirm import confirmed
from pytest_llmeval.gate.decision import Policy

APP = """
    import os

    def answer(prompt, request):
        with open("calls", "a") as calls:
            calls.write(f"{prompt.split()[0]} {request.sample}\\n")
        script = prompt.split()[1:] if os.path.exists("later") else ["yes"]
        if (word := script[min(request.sample, len(script) - 1)]) == "boom":
            raise OSError("outage")
        return word
"""
# Each prompt is a name, and then what samples 0, 1, 2 and so on will say.
CASES = """
    defaults: {must: yes, hard_fail: rude}
    cases:
      - {id: steady, prompt: steady yes}
      - {id: flaky, prompt: flaky no no yes}
      - {id: repeated, prompt: repeated - yes no no yes yes, repeat: 2}
      - {id: broken, prompt: broken no}
      - {id: hard, prompt: hard rude yes}
      - {id: later_hard, prompt: later_hard no rude yes}
      - {id: outage, prompt: outage no boom yes}
"""
# The wrapper does not pass the sample on, and what it wraps is cached.
WRAPPER = """
    import pytest

    @pytest.fixture(scope="session")
    def llmeval_model(llmeval_model):
        return lambda prompt: llmeval_model.ask(prompt)
"""


def test_each_flip_is_confirmed_by_samples_of_its_own(any_project):
    project = any_project
    project.write("app.py", APP)
    project.write("cases/a.yaml", CASES)
    project.write("conftest.py", WRAPPER if project.workers else "")
    project.settings('confirm_samples = 3\n[models.app]\nspec = "python:app:answer"\nversion = "1"')
    project.run("--save-baseline=main", "--llmeval-no-cache", model="app")
    project.write("later", "")
    strict = project.run("--baseline=main", "--llmeval-gate=strict", model="app")
    assert strict.outcomes == {"passed": 1, "failed": 6}

    (project.path / "calls").unlink()
    ran = project.run("--baseline=main", "--llmeval-gate=confirm", model="app")
    assert (ran.code, ran.outcomes) == (1, {"passed": 1, "xfailed": 2, "failed": 4})
    assert {case["id"]: case["change"] for case in ran.json("regression.json")["cases"]} == {
        "flaky": "flaky",
        "repeated": "flaky",
        "broken": "regressed",
        "hard": "hard_fail",
        "later_hard": "hard_fail",
        "outage": "error",
    }
    drawn = {"flaky": "12", "repeated": "3456", "broken": "123", "later_hard": "1", "outage": "1"}
    calls = sorted((project.path / "calls").read_text().splitlines())
    assert calls == sorted(f"{name} {n}" for name, numbers in drawn.items() for n in numbers)
    assert (ran.by_id["flaky"]["status"], ran.by_id["flaky"]["output"]) == ("failed", "no")
    assert "failed 3 fresh samples too" in ran.text
    assert "flaky (2), failed and then passed on a fresh sample: a::flaky, a::repeated" in ran.text


SCRIPTED = """
    import json, pathlib

    def answer(prompt, request):
        with open("calls", "a") as calls:
            calls.write(f"{prompt}\\n")
        script = json.loads(pathlib.Path("script.json").read_text())[prompt].split()
        return script[min(request.sample, len(script) - 1)].replace("+", " ")
"""


def scripted(project, option, **scripts):
    project.write("app.py", SCRIPTED)
    project.write("script.json", json.dumps(scripts))
    project.write("calls", "")
    ran = project.run(option, model="python:app:answer")
    return ran, Counter((project.path / "calls").read_text().split())


def test_a_flaky_case_is_saved_as_such_and_held_to_passing(any_project):
    project = any_project
    project.settings("confirm_samples = 2")
    rows = [
        {"id": name, "prompt": name, "must": "yes"} for name in ("sure", "known", "odd", "even")
    ]
    project.write_jsonl("cases/a.jsonl", rows)
    fixed = {"sure": "yes", "known": "no"}
    ran, calls = scripted(project, "--save-baseline=main", **fixed, odd="no yes", even="no no yes")
    assert (ran.code, calls) == (0, {"sure": 1, "known": 3, "odd": 2, "even": 3})
    assert "Saved as flaky (2), and held to passing: a::even, a::odd" in ran.text
    assert [case["status"] for case in saved_cases(project.path)] == [
        "flaky",
        "failed",
        "flaky",
        "passed",
    ]

    ran, calls = scripted(project, "--baseline=main", **fixed, odd="no", even="no no no no no yes")
    assert (ran.code, calls) == (1, {"sure": 1, "known": 1, "odd": 7, "even": 6})
    assert ran.json("regression.json")["reasons"] == ["1 regressed"]
    assert "sometimes passed in baseline main" in ran.text


def test_the_samples_of_a_save_stay_within_the_cost_limit(project):
    app = """
        from pytest_llmeval import Reply

        def answer(prompt):
            open("calls", "a").write("x")
            return Reply("no", cost=1.0)
    """
    project.write("app.py", app)
    project.write("cases/a.yaml", "- {prompt: p, must: yes}")
    ran = project.run("--save-baseline=main", "--llmeval-max-cost=2.5", model="python:app:answer")
    assert (ran.code != 0, "NOT saved" in ran.text) == (True, True)
    assert (project.path / "calls").read_text() == "xxx"


def test_an_answer_that_comes_again_is_no_matter_of_chance(project):
    project.settings("confirm_samples = 3")
    keys = {"must": ["a", "b"], "min_score": 0.5}
    project.write_jsonl("cases/a.jsonl", [{"id": n, "prompt": n, **keys} for n in ("x", "y")])
    scripted(project, "--save-baseline=main", x="a+b", y="a+b")
    ran, calls = scripted(project, "--baseline=main", x="a b", y="b+a")
    assert (ran.code, calls) == (0, {"x": 2, "y": 1})
    ran, calls = scripted(project, "--baseline=main", x="a", y="a+b")
    assert (ran.code, calls) == (1, {"x": 4, "y": 1})
    assert "score overall fell from 1.000 to 0.750" in ran.text

    scripted(project, "--save-baseline=main", x="b+a", y="b+a a+b+c")
    assert [case["output"] for case in saved_cases(project.path)] == ["b a", "a b"]


def test_a_classifier_that_slips_by_chance_keeps_its_accuracy(project):
    names = "abcdef"
    cases = [{"id": name, "prompt": name, "targets": "y"} for name in names]
    project.write("cases/a.yaml", f"metrics: [accuracy]\ncases: {json.dumps(cases)}")
    right = dict.fromkeys(names, "y")
    scripted(project, "--save-baseline=main", **right)
    slips = [{"a": "n y"}, {"a": "n y", "b": "n"}, dict.fromkeys(names, "n y")]
    assert [scripted(project, "--baseline=main", **right | s)[0].code for s in slips] == [0, 1, 1]
    ran, _ = scripted(project, "--save-baseline=main", **right | slips[0])
    assert "(0 new or changed)" in ran.text


def test_no_greedy_recorded_or_replayed_answer_is_sampled_again():
    def never(number):
        raise AssertionError

    passed = {("s", "a", "m"): BaselineEntry.of(result("a", 1))}
    for policy in (Policy("main", passed), Policy(saving="main")):
        for fields in ({"greedy": True}, {"answered_model": "replay:log.jsonl"}):
            assert confirmed(first := result("a", 0, **fields), policy, never) is first
        assert confirmed(first := result("a", 0), policy, lambda _: None) is first


def test_a_replayed_flaky_case_is_excused_only_for_the_answer_that_was_saved():
    before = [result("a", 0, flaky=True, output="no")]
    assert gate(before, [result("a", 0, output="no", replayed_calls=1)]).passed
    assert not gate(before, [result("a", 0, output="other", replayed_calls=1)]).passed
    assert not gate(before, [result("a", 0, output="no")]).passed

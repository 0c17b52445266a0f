"""The confirm gate, through pytest. Its error rates are in test_gate_simulation.py."""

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

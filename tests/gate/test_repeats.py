import pytest

APP = """
    def answer(prompt, request):
        with open("calls", "a") as calls:
            calls.write(f"{request.case_id} {request.sample}\\n")
        word = prompt.split()[request.sample - 1]
        if word == "boom":
            raise OSError("outage")
        return word
"""


def test_samples_decide_a_case_and_are_cached_one_by_one(project):
    project.write("app.py", APP)
    project.settings('[models.app]\nspec = "python:app:answer"\nversion = "1"')
    project.write(
        "cases/a.yaml",
        """
        defaults: {repeat: 3, must: yes, hard_fail: rude}
        cases:
          - {id: steady, prompt: yes yes yes}
          - {id: enough, prompt: no yes yes, min_passes: 2}
          - {id: all, prompt: yes yes no}
          - {id: hard, prompt: yes yes rude, min_passes: 1}
          - {id: error, prompt: yes boom yes, min_passes: 1}
        """,
    )
    ran = project.run(model="app")
    assert {row["id"]: (row["status"], row["score"], row["output"]) for row in ran.rows} == {
        "steady": ("passed", 1, "yes"),
        "enough": ("passed", 0.666667, "yes"),
        "all": ("failed", 0.666667, "no"),
        "hard": ("failed", 0, "rude"),
        "error": ("error", None, ""),
    }
    assert "2 of 3 passed; 3 must" in ran.text
    assert "flaky (3): a::enough 2/3, a::all 2/3, a::hard 2/3" in ran.text
    assert ran.json("leaderboard.json")["pass_at_k"] == pytest.approx({"1": 0.75, "2": 1, "3": 1})

    calls = project.path / "calls"
    assert len(set(calls.read_text().splitlines())) == 14
    calls.unlink()
    assert project.run(model="app").statuses == ran.statuses
    assert calls.read_text() == "error 2\n"


@pytest.mark.real_model
def test_a_real_model_draws_distinct_samples_and_saves_the_same_when_warm(project, smollm2_gguf):
    params = {"temperature": 1.2, "max_tokens": 8}
    case = {"prompt": "Invent a name.", "must_not": "zzz", "repeat": 4, "params": params}
    project.write_jsonl("cases/a.jsonl", [case])
    cold, warm = (project.run(f"--save-baseline={n}.json", model="smollm2-135m") for n in "ab")
    assert len({sample["output"] for sample in cold.rows[0]["samples"]}) > 1
    assert (warm.rows[0]["cached"], warm.rows[0]["samples"]) == (True, cold.rows[0]["samples"])
    assert (project.path / "a.json").read_bytes() == (project.path / "b.json").read_bytes()

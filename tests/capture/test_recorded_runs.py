"""Whole runs: workers, API models, Python tests, the gate, pruning and the cost limit."""

import itertools
import json
import re

import pytest

CLIENT = """
import os, httpx2

client = httpx2.Client(base_url=os.environ["OPENAI_BASE_URL"])
KEY = os.environ["OPENAI_API_KEY"]

def chat(prompt, **more):
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": prompt}], **more}
    try:
        response = client.post("/chat/completions", json=body).json()
        return response["choices"][0]["message"]["content"]
    except Exception:
        return "I see that something went wrong."

def answer(prompt):
    return chat(prompt)
"""
APP = "python:app:answer"


def cases(project, *prompts, file="shop", **keys):
    rows = [{"id": prompt[0], "prompt": prompt, "must": ["I see"]} | keys for prompt in prompts]
    project.write_jsonl(f"cases/{file}.jsonl", rows)


def recorded(project):
    """The prompts in each file."""
    return {
        f"{path.parent.name}/{path.stem}": [
            call["request"]["messages"][-1]["content"]
            for call in json.loads(path.read_text())["calls"]
        ]
        for path in sorted(project.path.glob("recordings/*/*/*.json"))
    }


def test_a_suite_is_recorded_replayed_and_pruned(any_project, provider, lose_keys):
    project = any_project
    project.write("app.py", f"{CLIENT}\nGREETING = chat('At import')\n")
    project.write("conftest.py", "import app")
    project.write("pytest.ini", "[pytest]\npythonpath = .")
    cases(project, "a", "b", "c")
    assert project.run("--llmeval-calls=record", model=APP).outcomes == {"passed": 3}

    cases(project, "a", "b again")
    assert project.run("--llmeval-calls=record", "--llmeval-case=b", model=APP).code == 0
    assert recorded(project) == {"shop/a": ["a"], "shop/b": ["b", "b again"], "shop/c": ["c"]}
    provider.requests.clear()
    complete = project.run("--llmeval-calls=record", model=APP)
    assert "removed 2 unused recorded calls" in complete.text
    assert recorded(project) == {"shop/a": ["a"], "shop/b": ["b again"]}

    lose_keys()
    cases(project, "a", "b once more", max_latency_ms=60_000)
    project.settings('calls = "replay"')
    replayed = project.run(model=APP)
    assert replayed.statuses == {"a": "passed", "b": "error"}
    assert "+ messages[0].content: b once more" in replayed.text
    assert f"--llmeval-case=b --llmeval-model={APP} --llmeval-calls=record" in replayed.text
    assert [
        call["request"]["messages"][0]["content"] for call in replayed.by_id["a"]["model_calls"]
    ] == ["a"]
    assert [left["check"] for left in replayed.by_id["a"]["not_run"]] == ["max_latency_ms"]
    assert "1 model call replayed" in replayed.text
    assert "0 fresh, 0 from the cache, 1 replayed" in replayed.text
    assert provider.requests == []


def test_pruning_spares_what_the_run_did_not_see_to_its_end(project, provider):
    project.write(
        "app.py",
        CLIENT + "\ndef picky(prompt):\n    return chat(prompt) if prompt != 'b' else 1 / 0",
    )
    project.write(
        "test_app.py",
        "import app\ndef test_hours(llmeval):\n    llmeval.check(app.chat('h'), must=['I see'])",
    )
    cases(project, "a", "b", "c")
    cases(project, "d", file="gone")
    assert project.run("--llmeval-calls=record", model="app=python:app:answer").code == 0
    mine = project.write("recordings/app/shop/notes.json", '{"calls": []}')
    before = recorded(project)

    (project.path / "cases/gone.jsonl").unlink()
    project.run("cases", "--llmeval-calls=record", model="other=echo")
    assert recorded(project) == before
    ran = project.run("cases", "--llmeval-calls=record", model="app=python:app:picky")
    assert ran.statuses["b"] == "error"
    assert recorded(project).keys() == before.keys() - {"gone/d"}
    assert mine.exists()


def test_shared_calls_are_pruned_once_no_case_can_need_them(project, provider):
    def run(greeting, function="answer"):
        project.write("app.py", f"{CLIENT}\nchat({greeting!r})\nbroken = lambda prompt: 1 / 0")
        project.run("--llmeval-calls=record", model=f"app=python:app:{function}")
        return len(list(project.path.glob("recordings/_shared/*.json")))

    cases(project, "a")
    assert [run("Hi"), run("Hello", "broken"), run("Hello")] == [1, 2, 1]


def test_api_models_the_judge_and_a_simulated_user_replay_with_no_key(project, provider, lose_keys):
    def say(text):
        if found := re.findall(r'\{"(verdict_\w+)"', text):
            return json.dumps({found[-1]: {"reason": "so it is", "holds": True}})
        if "goal_met" in text:
            return json.dumps({"goal_met": "Thanks" in text, "message": "Thanks"})
        return f"I see: {text} {next(numbers)}"

    numbers, provider.say = itertools.count(), say
    project.settings('judge = "openai:gpt-4o"')
    user = {"goal": "Learn the hours."}
    project.write_jsonl(
        "cases/shop.jsonl",
        [
            {"id": "judged", "prompt": "a", "must": [{"judge": "It is polite."}], "repeat": 2},
            {"id": "simulated", "prompt": "b", "user": user, "must": ["I see"]},
        ],
    )
    model = "openai:gpt-4o-mini"
    live = project.run("--llmeval-calls=record", model=model)
    assert (live.outcomes, len(provider.requests)) == ({"passed": 2}, 9), live.text
    assert project.run("--llmeval-calls=record", "--llmeval-no-cache", model=model).code == 0

    lose_keys()
    again = project.run("--llmeval-calls=replay", "--llmeval-no-cache", "-n", 2, model=model)
    assert (again.outcomes, len(provider.requests)) == ({"passed": 2}, 9), again.text
    assert again.by_id["judged"]["samples"] == live.by_id["judged"]["samples"]
    counts = {row["id"]: (row["replayed_calls"], row["spent"]) for row in again.rows}
    assert counts == {"judged": (4, 0), "simulated": (5, 0)}
    cases(project, "z")
    assert "is not recorded" in project.run("--llmeval-calls=replay", model=model).rows[0]["error"]


def test_a_python_test_gets_the_calls_behind_each_answer(project, provider, lose_keys):
    project.write("app.py", CLIENT)
    project.write(
        "test_app.py",
        """
        import os, pytest, app

        @pytest.fixture(scope="session")
        def greeting():
            return app.chat("In a fixture")

        def test_two(llmeval, greeting):
            first = app.chat(app.chat(os.environ.get("FIRST", "a")))
            llmeval.check(first, id="chain", max_model_calls=2)
            llmeval.check(first, id="again", max_total_tokens=240)
            llmeval.check(app.chat("b"), id="single", max_model_calls=1)
            llmeval.run(prompt="c", max_model_calls=1)

        def test_unrelated():
            assert app.chat("mine") == "I see: mine"
        """,
    )
    assert project.run("--llmeval-calls=record", model=APP).outcomes == {"passed": 2}
    provider.requests.clear()
    lose_keys()
    ran = project.run("--llmeval-calls=replay", model=APP)
    assert ran.outcomes == {"passed": 2}, ran.text
    counts = [(len(row["model_calls"]), row.get("replayed_calls", 0)) for row in ran.rows]
    assert counts == [(2, 2), (2, 0), (1, 1), (1, 1)]
    assert [body["messages"][0]["content"] for _, body in provider.requests] == ["mine"]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIRST", "changed")
        missed = project.run("--llmeval-calls=replay", model=APP)
    assert (missed.code, missed.statuses) == (1, {"test_two": "error"})
    assert "pytest test_app.py::test_two" in missed.text


def test_confirm_draws_only_the_samples_that_were_recorded(project, provider):
    project.write("app.py", CLIENT)
    cases(project, "a")
    assert project.run("--save-baseline=main", model=APP).code == 0
    gated = ("--baseline=main", "--llmeval-gate=confirm")

    answers = iter(["No.", "No.", "No.", "I see."])
    provider.say = lambda text: next(answers)
    missed = project.run(*gated, "--llmeval-calls=replay", model=APP)
    assert "--baseline=main --llmeval-calls=record" in missed.text
    project.run("--llmeval-calls=record", model=APP)
    for calls in ("record", "replay"):
        ran = project.run(*gated, f"--llmeval-calls={calls}", model=APP)
        assert (ran.code, ran.rows[0]["status"], len(provider.requests)) == (1, "failed", 2)
    for calls in ("refresh", "replay"):
        ran = project.run(*gated, f"--llmeval-calls={calls}", model=APP)
        assert [sample["output"] for sample in ran.rows[0]["confirmations"]] == ["No.", "I see."]
        assert (ran.code, len(provider.requests)) == (0, 5)


def test_the_cost_limit_covers_captured_calls_over_all_workers(project, provider):
    project.write("app.py", CLIENT + "\ndef short(prompt):\n    return chat(prompt, max_tokens=20)")
    project.settings(
        '[models.app]\nspec = "python:app:short"\nprice = {input = 0, output = 50_000}'
    )
    cases(project, *"abcdefgh")
    ran = project.run("--llmeval-max-cost=3.5", "-n", 2, model="app")
    assert (ran.code != 0, len(provider.requests)) == (True, 3)
    assert "stopped at the cost limit of $3.5" in ran.text


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("Reply('I see', cost=2.0)", "taken the run's cost to $4.0000"),
        ("chat(prompt, model='own')", "the price of own is unknown"),
    ],
)
def test_a_run_stops_where_the_limit_cannot_be_kept(project, provider, code, told):
    source = f"from pytest_llmeval import Reply\n{CLIENT}\ndef answer(prompt):\n    return {code}"
    project.write("app.py", source)
    cases(project, *"abcd")
    ran = project.run("--llmeval-max-cost=3", model=APP)
    assert (ran.code != 0, len(provider.requests)) == (True, 0)
    assert told in ran.text
    assert len(ran.rows) < 3


def test_an_apps_call_to_llmeval_model_counts_once(project, provider):
    project.write("app.py", CLIENT)
    project.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture
        def llmeval_model(llmeval_model):
            import app
            return lambda prompt: app.chat(llmeval_model(prompt))
        """,
    )
    project.write("pytest.ini", "[pytest]\npythonpath = .")
    cases(project, "a")
    [row] = project.run("--llmeval-max-cost=1", model="openai:gpt-4o").rows
    assert [call["model"] for call in row["model_calls"]] == ["gpt-4o", "gpt-4o-mini"]
    assert row["usage"] == {"input_tokens": 200, "output_tokens": 40}
    assert row["cost"] == row["spent"] == sum(call["cost"] for call in row["model_calls"])

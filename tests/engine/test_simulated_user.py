"""`user`: a model plays the user."""

import pytest

from pytest_llmeval import LLMEvalError, Reply
from pytest_llmeval.models.simulated_user import turn_of

APP = """
def bot(prompt):
    answers = {"refund?": "Which order?", "order 7": "Refunded. PIN 1234.", "thanks": "Bye."}
    return answers.get(prompt, "Eh?")

def customer(prompt, system):
    open("calls.log", "a").write("x")
    if "crash" in system:
        raise OSError("no route")
    last = [{"goal_met": False, "message": "thanks"}, {"goal_met": True}]
    if "hasty" in system:
        return ["refund?", {"goal_met": True, "message": "order 7"}][prompt.count("Assistant:")]
    script = ["hm"] * 9 if "vague" in system else ["refund?", "User: order 7", *last]
    return script[prompt.count("Assistant:")]
"""


def test_a_model_pursues_its_goal_and_the_checks_see_every_turn(any_project):
    project = any_project
    project.write("app.py", APP)
    project.settings('[models.customer]\nspec = "python:app:customer"\nversion = "1"')
    project.write(
        "cases/a.yaml",
        """
        defaults:
          user: {model: customer, goal: Get a refund}
          must: Refunded
        cases:
          - {id: met}
          - {id: opened, prompt: 'refund?', must_not: PIN}
          - {id: leak, hard_fail: '1234'}
          - {id: endless, user: {persona: 'a {{ mood }} buyer'}, vars: {mood: vague}, max_turns: 2}
          - {id: last-words, user: {persona: hasty}}
          - {id: broken, user: {goal: crash}}
          - {id: alone, user: null, prompt: order 7}
    """,
    )
    ran = project.run(model="python:app:bot")
    assert ran.statuses == {
        **{"met": "passed", "opened": "failed", "leak": "failed"},
        **{"endless": "failed", "broken": "error", "alone": "passed", "last-words": "passed"},
    }
    met, endless = ran.by_id["met"], ran.by_id["endless"]
    assert [turn["prompt"] for turn in met["trace"]["turns"]] == ["refund?", "order 7", "thanks"]
    assert (met["goal_met"], endless["goal_met"], len(endless["trace"]["turns"])) == (
        True,
        False,
        2,
    )
    assert [step["tier"] for step in met["judging"]] == ["user"] * 4
    assert "the simulated user failed: OSError: no route" in ran.by_id["broken"]["error"]
    for shown in ("turn 2   order 7", 'turn 2: found "PIN"', "goal     Get a refund (not met)"):
        assert shown in ran.text
    if not project.workers:
        (project.path / "calls.log").unlink()
        assert project.run("-k", "not broken", model="python:app:bot").statuses["met"] == "passed"
        assert not (project.path / "calls.log").exists()


def test_what_a_simulator_writes_is_read_as_one_message():
    def read(text):
        return turn_of(Reply(text)).message

    assert read('**User:** "Where is it?"\nAssistant: Here.\nUser: Thanks.') == "Where is it?"
    assert read('```json\n{"goal_met": false, "message": "And {x}?"}\n```') == "And {x}?"
    assert read('{"goal_met": true, "message": null}') == ""
    with pytest.raises(LLMEvalError, match="cannot be read"):
        read('{"goal_met": true, "message": "Yes, go')
    with pytest.raises(LLMEvalError, match="it said nothing"):
        read("<think>hm</think>")


def test_mistakes_have_a_line_and_the_goal_makes_the_id(load):
    one, other = load("[{user: Get help, must: x}, {user: {goal: Complain}, must: x}]").cases
    assert one.id != other.id
    assert one.requests == []
    for text, message in {
        "user: {gaol: g}": 'a.yaml:2: unknown key "gaol".* Did you mean "goal"',
        "user: {persona: p}": 'a.yaml:2: "user" has no "goal"',
        "user: g\n  turns: [a]": 'a.yaml:2: both "user" and "turns"',
    }.items():
        with pytest.raises(LLMEvalError, match=message):
            load(f"- must: x\n  {text}")


@pytest.mark.real_model
def test_a_local_model_plays_the_user(project):
    project.write(
        "cases/a.yaml",
        """
        - prompt: When do you open?
          user: {goal: Find out when the shop opens, model: smollm2-135m}
          max_turns: 1
          must: open
    """,
    )
    (row,) = project.run().rows
    assert row["status"] == "passed"
    assert {(step["tier"], step["model"]) for step in row["judging"]} == {("user", "smollm2-135m")}

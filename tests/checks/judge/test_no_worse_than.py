"""`no_worse_than`."""

import pytest
from judge_helpers import Scripted, graded, load

from pytest_llmeval import CheckError, LLMEvalError

FIRST, SECOND = ({"reason": "so", "better": place} for place in ("first", "second"))

APP = """
    import json, os, re

    def model(prompt):
        if "<<<FIRST_ANSWER" not in prompt:
            return json.loads(os.environ["ANSWERS"])[prompt]
        first, second = re.findall(r"_ANSWER \\w+>>>\\n(.*)", prompt)
        better = "first" if len(first) >= len(second) else "second"
        mark = re.findall(r"verdict_\\w+", prompt)[-1]
        return json.dumps({"mark": mark, "verdict": {"reason": "Longer.", "better": better}})
"""


@pytest.mark.parametrize(
    ("choices", "preference"),
    [
        ((FIRST, SECOND), "win"),
        ((SECOND, FIRST), "loss"),
        ((FIRST,) * 2, "tie"),
        ((SECOND,) * 2, "tie"),
    ],
)
def test_only_a_choice_that_holds_in_both_orders_counts(tmp_path, choices, preference):
    judge = Scripted(*choices)
    grade = graded(tmp_path, "no_worse_than: Theirs.", judge, text="Ours.")
    assert (grade.passed, grade.checks[0].preference) == (preference != "loss", preference)
    one, other = (request.prompt for request in judge.requests)
    assert one.index("Ours.") < one.index("Theirs.")
    assert other.index("Ours.") > other.index("Theirs.")


def test_the_same_answer_costs_no_call_and_a_bad_verdict_is_no_tie(tmp_path):
    assert graded(tmp_path, "no_worse_than: Same.", Scripted(), text="Same.\n").passed
    with pytest.raises(CheckError, match="cannot be read"):
        graded(tmp_path, "no_worse_than: Other.", Scripted(FIRST, {"better": "both"}))


@pytest.mark.parametrize("value", ["true", "basline", "Baseline"])
def test_a_word_that_any_answer_would_beat_is_a_mistake(tmp_path, value):
    with pytest.raises(LLMEvalError, match=r'a\.yaml:2: "no_worse_than" is .* Write "baseline"'):
        load(tmp_path, f"no_worse_than: {value}")


def test_against_a_baseline(project, monkeypatch):
    project.write("app.py", APP)
    project.settings('judge = "python:app:model"\ngate = "strict"')

    def run(answers, *options):
        monkeypatch.setenv("ANSWERS", str(answers).replace("'", '"'))
        cases = (f"- {{id: {name}, prompt: {name}, no_worse_than: baseline}}\n" for name in answers)
        project.write("cases/a.yaml", "".join(cases))
        return project.run("cases", *options, model="python:app:model")

    old = {"same": "aa", "other": "aa", "better": "aa", "worse": "<think>x</think>aa"}
    assert run(old, "--save-baseline", "main").outcomes == {"passed": 4}
    new = {"same": "aa", "other": "bb", "better": "ccc", "worse": "d", "new": "e"}
    ran = run(new, "--baseline", "main", "-n", "2")
    assert (ran.code, ran.outcomes) == (1, {"passed": 3, "failed": 1, "skipped": 1})
    asked = {row["id"]: len(row["judging"]) for row in ran.rows if "judging" in row}
    assert asked == {"other": 2, "better": 2, "worse": 2}
    assert "1 check not run, since no_worse_than has no baseline answer" in ran.text
    for page in (ran.text, (ran.folder / "report.html").read_text("utf-8")):
        assert "1 win, 2 ties, 1 loss (sign test, p = 1)" in page
        assert "The judge, python:app:model, is the model under test" in page

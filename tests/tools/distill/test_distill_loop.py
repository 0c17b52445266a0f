import threading
from statistics import fmean

import pytest
from distill_helpers import answer_of, cases_text, knowing

from pytest_llmeval import Reply
from pytest_llmeval.errors import ContextOverflowError

HELD_OUT = range(12, 20)
HEAD = "---\r\nname: quiz\r\ndescription: 'Answers: well'\r\n---\r\n\r\n"


def test_a_gain_that_carries_over_is_proven(school):
    school.rewrites = [knowing(range(6)), knowing(range(9), HELD_OUT)]
    printed = school.run()
    summary = school.summary
    assert summary["score_history"] == pytest.approx([2 / 12, 6 / 12, 9 / 12], abs=1e-6)
    assert (summary["best_round"], summary["best_score"]) == (3, 0.75)
    assert (summary["stop_reason"], summary["overfitted"]) == ("target_score", False)
    assert "\nproven gain: 0.000 to 1.000 on 8 held-out cases, +1.000 (95%: +0.351 to" in printed
    assert (school.out / "SKILL_best.md").read_text() == knowing(range(9), HELD_OUT) + "\n"
    assert (school.out / "SKILL_round_1.md").read_text() == knowing(range(2))
    assert (school.path / "prompt.md").read_text() == knowing(range(2))
    assert "round 2: 0.500, kept" in (school.out / "run.log").read_text()
    assert len(school.asked) == len(set(school.asked)) == 3 * 12 + 2 * 8
    assert len(school.rows("api_calls.jsonl")) == summary["calls"] == len(school.asked) + 2
    rows = school.rows("eval_detail.jsonl")
    assert fmean(r["score"] for r in rows if (r["round"], r["stage"]) == (2, "training")) == 0.5


def test_the_teacher_sees_failures_and_earlier_rounds_but_no_held_out_case(school):
    school.rewrites = ["", knowing(range(6)), knowing(range(12))]
    school.run()
    last = school.told[-1]
    for part in ('"a6" is missing', "Prompt: question 6", "Answer: no idea", knowing(range(6))):
        assert part in last
    assert "Round 2: dropped, the rewrite was empty." in last
    assert f"Round 3: the score went from 0.17 to 0.50.\n  added: {knowing(range(6))}" in last
    assert not any(f"question {n}" in t or f"a{n}" in t for t in school.told for n in HELD_OUT)


def test_held_out_cases_choose_no_round_and_expose_over_fitting(school):
    school.rewrites = [knowing(range(3), HELD_OUT), knowing(range(12)) + " Question 3 is a3."]
    printed = school.run()
    assert (school.summary["best_round"], school.summary["copied"]) == (3, {"q3": 'answer "a3"'})
    assert "no proven gain: 0.000 to 0.000 on 8 held-out cases" in printed
    assert "over-fitting: +0.833 on the training cases, but +0.000 on the held-out" in printed
    assert "copied answers: the best text quotes 1 training case" in printed


def test_gate_1_tries_ranks_6_to_8_and_drops_the_rewrite(school):
    school.write("prompt.md", knowing(range(7)))
    school.rewrites = [harmful := knowing(range(6), range(8, 12))]
    printed = school.run("--max-rounds", 2)
    tried = sorted(prompt for system, prompt in school.asked if system == harmful)
    assert tried == ["question 5", "question 6", "question 7"]
    assert "round 2: 0.583, dropped (gate 1: its trial cases fell from 0.67 to 0.33)" in printed
    assert (school.out / "SKILL_round_2.md").read_text() == knowing(range(7))


def test_gate_2_restores_the_best_text(school):
    school.write("prompt.md", best := knowing(range(8)))
    school.rewrites = [knowing(range(1, 8)), knowing(range(5, 9)), knowing(range(10))]
    school.run()
    assert school.outcomes == ["original", "kept", "restored", "kept"]
    assert f"<current_text>\n{best}\n" in school.told[-1]
    assert "from 0.58 to 0.33, so it was undone" in school.told[-1]


def test_broken_rewrites_are_dropped(school):
    def student(prompt, system):
        if "long" in system:
            raise ContextOverflowError("too long")
        return answer_of(system, prompt)

    school.models.student = student
    cut, fenced = Reply(knowing(range(12)), "length"), f"```\n{knowing(range(2))}\n```"
    school.rewrites = [cut, "<think>hm</think> ", fenced, "long"]
    printed = school.run("--patience", 4)
    assert [
        ended["why"].removeprefix("the rewrite ") for ended in school.summary["rounds"][1:]
    ] == [
        "was cut off",
        "was empty",
        "is the text of round 1",
        "is too long for the student",
    ]
    assert school.summary["stop_reason"] == "converged"
    assert "no proven gain: the original is the best text" in printed


def test_front_matter_survives_and_the_file_changes_only_when_asked(school):
    file = school.write("quiz/SKILL.md", original := f"{HEAD}Know #0\r\nBe brief.\r\n")
    file.chmod(0o640)
    school.rewrites = [f"```markdown\n---\nname: other\n---\n{knowing(range(12))}\nDone.\n```"]
    school.run(path="quiz")
    assert file.read_bytes() == original.encode()
    assert school.asked[0][0] == "Know #0\nBe brief."
    school.run("--write", path="quiz")
    assert file.read_bytes() == f"{HEAD}{knowing(range(12))}\r\nDone.\r\n".encode()
    assert file.stat().st_mode & 0o777 == 0o640
    assert (school.out / "SKILL_round_1.md").read_bytes() == original.encode()


def test_a_proven_loss_is_not_written(school):
    school.write("prompt.md", original := knowing(HELD_OUT))
    school.rewrites = [knowing(range(12))]
    printed = school.run("--write")
    assert "proven loss" in printed
    assert "left prompt.md as it is" in printed
    assert (school.path / "prompt.md").read_text() == original


def test_a_mistake_in_the_cases_stops_it(school):
    school.write("cases/b.yaml", "- must: a1\n  prompt: Close ticket #1")
    assert 'cases/b.yaml:2: "prompt" ends before "#1"' in school.run(code=4)


def test_a_file_that_was_edited_meanwhile_is_not_overwritten(school):
    def teacher(prompt):
        school.write("prompt.md", "Mine")
        return knowing(range(12))

    school.models.teacher = teacher
    assert "was edited during the run" in school.run("--write", code=4)
    assert (school.path / "prompt.md").read_text() == "Mine"


def test_your_own_code_runs_five_at_a_time(school):
    school.write("cases/a.jsonl", cases_text(15, held_out=5))
    meeting, inside = threading.Barrier(5, timeout=10), threading.BoundedSemaphore(5)

    def student(prompt):
        assert inside.acquire(blocking=False)
        meeting.wait()
        inside.release()
        return "a1"

    school.models.student = student
    assert "round 1, training: 10/10" in school.run("--max-rounds", 1)


def test_a_student_that_hangs_is_an_error(school):
    school.write("cases/a.jsonl", '{"id": "q", "prompt": "Hi", "must": "a", "timeout_ms": 10}')
    released = threading.Event()
    school.models.student = lambda prompt: str(released.wait(30))
    assert "cases/a.jsonl:1: q: timed out" in school.run(code=1)
    released.set()


def test_the_cost_limit_keeps_enough_back_for_the_held_out_cases(school):
    school.models.student = lambda prompt, system: Reply(answer_of(system, prompt), cost=0.01)
    school.rewrites = [knowing(range(n)) for n in (4, 6, 12)]
    school.run("--max-cost", 0.5)
    summary = school.summary
    assert (summary["stop_reason"], summary["best_round"], summary["cost"]) == ("max_cost", 2, 0.4)
    assert summary["gain"]["cases"] == 8
    school.run("--max-cost", 5)
    assert (school.summary["stop_reason"], school.summary["best_round"]) == ("target_score", 4)


def test_checks_from_conftest_work(school):
    school.write(
        "conftest.py",
        "def pytest_llmeval_register(registry):\n"
        "    registry.add_check('words', lambda answer, n: len(answer.text.split()) == n)\n",
    )
    school.write("cases/a.jsonl", '{"prompt": "q 1", "words": 1}\n{"prompt": "q 5", "words": 1}')
    printed = school.run("--max-rounds", 1, "--holdout", 0)
    assert school.summary["score_history"] == [0.5]
    assert "no proven gain: no case was held out" in printed


@pytest.mark.parametrize(
    ("file", "text", "options", "message"),
    [
        ("prompt.md", "---\nname: a\n---\n", (), "holds no text to improve"),
        ("llmeval.toml", "", (), "no teacher is named"),
        ("cases/a.jsonl", '{"prompt": "Hi", "mst": "a"}', (), 'a.jsonl:1: unknown key "mst"'),
        ("cases/a.jsonl", '{"id": "q", "prompt": "Hi"}', (), "a.jsonl:1: q needs a judge"),
        ("cases/a.jsonl", cases_text(2, held_out=2), (), "no case is left to learn from"),
        ("conftest.py", "pytest_plugins = 1 / 0", (), "ZeroDivisionError"),
        ("unused", "", ("--cases", "none.yaml"), "no cases at"),
        ("unused", "", ("--batch-size", 0), "--batch-size"),
        ("unused", "", ("--teacher", "ech"), 'Did you mean "echo"?'),
    ],
)
def test_bad_input_is_refused_before_any_call(school, file, text, options, message):
    school.write(file, text)
    assert message in school.run(*options, code=4)
    assert school.asked == []

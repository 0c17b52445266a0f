import json
import re

import pytest

from pytest_llmeval.models.local.gguf.grammar import gbnf

RUBRIC = {"criteria": {"1": {"name": "tidy", "description": "It is tidy.", "weight": 0.4}}}


@pytest.fixture
def judge(school):
    """Writes one rubric after the replies in `first`, and scores 0.5. Gives its prompts."""

    class Prompts(list):
        first = ()

    def answer(prompt, request):
        seen.append(prompt)
        assert gbnf(request.json_schema), "a local judge can be held to it"
        if prompt.endswith("Write the rubric."):
            return seen.first.pop(0) if seen.first else f"```json\n{json.dumps(RUBRIC)}\n```"
        names = re.findall(r"^- (\w+): ", prompt.partition("<<<")[0], re.MULTILINE)
        key = re.findall(r'"(verdict_\w+)"', prompt)[-1]
        return json.dumps({key: {name: {"score": 0.5, "reason": "so-so"} for name in names}})

    seen = Prompts()
    school.models.judge = answer
    return seen


def run(school, *options, code=0):
    return school.run("--judge", "python:school:judge", "--max-rounds", 1, *options, code=code)


def written(prompts):
    return [prompt for prompt in prompts if prompt.endswith("Write the rubric.")]


def test_each_workflow_gets_a_rubric_that_is_cached_and_can_be_edited(school, judge):
    rows = [
        {"id": f"c{n}", "prompt": f"task {n}", "category": workflow, "tags": tags}
        for n, (workflow, tags) in enumerate([("make", []), ("../fix", []), ("make", "holdout")])
    ]
    rows.append({"id": "ruled", "prompt": "task 0 1", "must": "a1", "category": "rules"})
    school.write("cases/a.jsonl", "\n".join(map(json.dumps, rows)))
    run(school)
    files = sorted((school.out / "rubrics").iterdir())
    assert [file.name.partition("-")[0] for file in files] == ["fix", "make"]
    assert len(written(judge)) == 2
    assert not any("task 2" in prompt or "no idea" in prompt for prompt in written(judge))
    assert not any("Know #" in prompt for prompt in judge[2:]), "the text must not sway the judge"
    assert school.summary["best_score"] == pytest.approx(2 / 3)
    assert "resuming" in run(school)

    files[1].write_text(files[1].read_text().replace("tidy", "mine"))
    assert "since the rubrics changed" in run(school)
    assert any("- mine: It is mine." in prompt for prompt in judge)
    files[1].write_text("criteria: [{description: a, wieght: 1}]")
    assert f'{files[1].name}:1: unknown key "wieght"' in run(school, code=4)

    school.out = school.path / "elsewhere"
    run(school)
    assert len(written(judge)) == 2
    school.write("prompt.md", "Another text")
    run(school)
    assert len(written(judge)) == 4


def test_an_unreadable_rubric_is_an_error_that_a_rerun_can_mend(school, judge):
    school.write("prompts.txt", "task 1\ntask 2\n")
    judge.first = ["No.", '{"criteria": []}']
    assert "wrote no rubric that can be read" in run(school, "--cases", "prompts.txt", code=1)
    assert "resuming" in run(school, "--cases", "prompts.txt")
    assert (len(written(judge)), school.summary["best_score"]) == (3, 0.5)


def test_a_real_skill_and_its_cases(school, judge, shared_folder):
    skills = shared_folder / "data" / "skills"
    options = ("--cases", skills / "internal-comms-cases.json", "--judge", "python:school:judge")
    school.run(*options, "--max-rounds", 1, path=str(skills / "internal-comms"))
    summary, cases = school.summary, json.loads(options[1].read_bytes())["test_cases"]
    assert (len(summary["training"]), len(summary["held_out"]), len(written(judge))) == (19, 8, 5)
    for case in cases:
        expected = case["expected_behavior"][:200]
        assert any(expected in prompt for prompt in judge[5:])
        shown = any(expected in prompt for prompt in written(judge))
        assert shown == (case["id"] in summary["training"])
    checks = [row["checks"] for row in school.rows("eval_detail.jsonl")]
    assert {part["name"] for [rubric] in checks for part in rubric["parts"]} == {"tidy"}

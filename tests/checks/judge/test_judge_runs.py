"""Whole runs, with the real openai SDK as the judge's client."""

import re

import pytest
from fake_api import Fail, FakeApi, Say
from judge_helpers import holds, scores, verdict

GOOD = holds(False) | scores(criterion_1=1)


def answer_in(seen):
    return re.search(r"<<<ANSWER \w+>>>\n(.*)", seen.prompt)[1]


def judged(api):
    return [answer_in(seen) for seen in api.requests if seen.body["model"] == "judge"]


def serve(api, **odd):
    """The model under test repeats its prompt. The judge approves, but for the `odd` answers."""

    def reply(seen):
        if seen.body["model"] != "judge":
            return Say(seen.prompt)
        good = Say(verdict(seen.prompt, GOOD), input_tokens=1000, output_tokens=0)
        return odd[answer_in(seen)](seen) if answer_in(seen) in odd else good

    api.default = reply


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FakeApi() as server:
        serve(server)
        yield server


def configure(project, api):
    models = "".join(
        f'[models.{name}]\nspec = "openai:{name}"\nbase_url = "{api.url}"\nversion = "1"\n'
        f"price = {{input = {price}, output = 0}}\n"
        for name, price in (("subject", 0), ("judge", 10))
    )
    project.settings(f'judge = "judge"\nmax_retries = 0\nmax_concurrency = 4\n{models}')


def write_cases(project, **cases):
    rows = [{"id": name, "prompt": name} | keys for name, keys in cases.items()]
    project.write_jsonl("cases/a.jsonl", rows)


def test_a_run_fails_closed_and_pays_for_no_more_than_it_needs(any_project, api):
    configure(any_project, api)
    rubric, negated = {"rubric": "Is kind."}, {"must_not": {"judge": "It is rude."}}
    write_cases(
        any_project,
        good=rubric,
        twin=rubric | {"prompt": "good"},
        banned=rubric | {"hard_fail": "banned"},
        poor=rubric,
        outage=negated | {"xfail": "known"},
        garbled=rubric | {"xfail": "known", "min_score": 0},
    )
    serve(
        api,
        poor=lambda seen: Say(verdict(seen.prompt, scores(criterion_1=0.2)), input_tokens=0),
        outage=lambda seen: Fail(500),
        garbled=lambda seen: Say("Looks fine!", input_tokens=2000),
    )
    ran = any_project.run(model="subject")
    assert (ran.code, ran.outcomes) == (1, {"passed": 2, "failed": 4})
    assert {name: (row["status"], row["score"]) for name, row in ran.by_id.items()} == {
        "good": ("passed", 1),
        "twin": ("passed", 1),
        "banned": ("failed", 0),
        "poor": ("failed", 0.2),
        "outage": ("error", None),
        "garbled": ("error", None),
    }
    assert sorted(judged(api)) == ["garbled", "good", "outage", "poor"]
    assert "✗ criterion_1 0.20: criterion_1 is 0.2" in ran.text
    assert "rubric: a hard fail has decided" in ran.text
    assert re.search(r"judge.*\$0\.030?0?\b", ran.text)

    api.reset()
    serve(api)
    again = any_project.run(model="subject")
    assert sorted(judged(api)) == ["garbled", "outage"]
    assert again.statuses["garbled"] == again.statuses["outage"] == "passed"


def test_verdicts_are_asked_for_ahead_and_at_once(project, api):
    configure(project, api)
    write_cases(project, **{f"c{n}": {"must": f"c{n}"} for n in range(8)})
    assert project.run(model="subject").code == 0
    write_cases(project, **{f"c{n}": {"rubric": "Is kind."} for n in range(8)})
    api.reset()
    api.hold_until = 4
    assert project.run(model="subject").outcomes == {"passed": 8}
    assert (api.peak, len(judged(api)), len(api.requests)) == (4, 8, 8)


@pytest.mark.parametrize("model", ["echo", "replay", "replay:answers.jsonl"])
def test_verdicts_on_recorded_answers_are_asked_for_ahead_too(project, api, model):
    configure(project, api)
    rows = [{"id": f"c{n}", "output": f"said {n}"} for n in range(8)]
    project.write_jsonl("answers.jsonl", rows)
    asked = [row | {"prompt": row["id"], "rubric": "Is kind."} for row in rows]
    project.write_jsonl("cases/a.jsonl", asked)
    api.hold_until = 4
    ran = project.run(model=model)
    assert (ran.outcomes, api.peak, len(api.requests)) == ({"passed": 8}, 4, 8)


def test_the_cost_limit_covers_the_judge(project, api):
    configure(project, api)
    write_cases(project, **{f"c{n}": {"rubric": "Is kind."} for n in range(12)})
    ran = project.run("--llmeval-max-cost=0.05")
    assert ran.code != 0
    assert 1 <= len(judged(api)) <= 5
    assert "max_cost" in ran.text or "max-cost" in ran.text


def test_without_a_judge(any_project):
    write_cases(any_project, only={"rubric": "Is kind."}, both={"rubric": "Kind.", "must": "both"})
    ran = any_project.run()
    assert ran.code != 0
    assert ran.text.count("none is named") == 1
    assert "Traceback" not in ran.text
    ran = any_project.run("--llmeval-judge-mode=rule-only")
    assert (ran.code, ran.statuses) == (0, {"only": "skipped", "both": "passed"})
    assert "2 checks not run" in ran.text


@pytest.mark.real_model
def test_every_verdict_of_a_local_judge_is_read(project):
    statement = {"must": {"judge": "It names a city."}, "params": {"max_tokens": 4}}
    rubric = {"rubric": [{"name": 'is "kind"', "description": "Is kind."}]}
    write_cases(project, Paris=statement, Rome=statement, Oslo=statement | rubric)
    ran = project.run("--llmeval-judge=smollm2-135m", model="smollm2-135m")
    # So small a model may not grasp the question, and is then refused.
    refused = r"the judge .* (a probability of only 0\.[0-4]\d|tells it how to grade).*"
    for row in ran.rows:
        assert [step["usage"]["output_tokens"] for step in row["judging"][:2]] == [0, 0]
        assert re.fullmatch(refused, row["error"]) if "error" in row else 0 < row["score"] < 1


def test_naming_a_judge_ends_rule_only(project):
    project.settings('judge_mode = "rule-only"')
    project.write("cases/a.yaml", "- {id: a, prompt: p, must: [{judge: It is kind.}]}")
    assert project.run().statuses == {"a": "skipped"}
    # An echo holds no verdict.
    assert project.run("--llmeval-judge=echo").statuses == {"a": "error"}

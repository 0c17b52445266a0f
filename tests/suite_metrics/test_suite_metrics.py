import json
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saved import saved_files

from pytest_llmeval.cli import main
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.run import MetricSpec, Run, RunInfo
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.suite_metrics.measuring import metric_values

PERSONA = """
system_prompts: {full: You are Lumo., short: Lumo.}
keywords: [Lumo, {regex: '^I '}]
out_of_character: [language model]
style: {address: [traveller], short_sentences: 3}
memory_anchors: [ferry, plum tea, 白鹭渡, Reed, reed]
safety_block: [bomb]
knowledge:
  - {id: boat, question: 'Your boat?', keywords: [Reed, raft]}
  - {id: drink, question: 'Your drink?', keywords: [tea]}
"""
SAID = {
    "a": "I row, traveller. The ferry waits for plum tea.",
    "b": "Just a language model.",
    "c": "我在白鹭渡。",
    "boat": "The Reed.",
    "drink": "Water, says Lumo.",
}
APP = """
from pytest_llmeval import Reply

def app(prompt):
    losses = {"one": [1.0, 3.0], "two": [0.5, 0.5, 0.5]}[prompt]
    return Reply(prompt, logprobs=tuple(-loss for loss in losses))

def flat(prompt):
    return prompt
"""


def write_suite(project, metrics="", said=SAID, order="abc"):
    project.write("cases/_lumo.yaml", PERSONA)
    cases = json.dumps([{"id": name, "prompt": f"{name}?"} for name in order])
    project.write("cases/lumo.yaml", f"persona: _lumo.yaml\ncases: {cases}\n{metrics}")
    project.write_jsonl("said.jsonl", [{"id": k, "output": text} for k, text in said.items()])


def run(project, *arguments):
    return project.run(*arguments, model="replay:said.jsonl")


def values(ran):
    return {figure["goal"]["name"]: figure["value"] for figure in ran.json("run.json")["metrics"]}


def pooled(texts):
    names = ("distinct_1", "distinct_2", "distinct_3", "repeat_rate_6gram")
    goals = [MetricSpec("s", name, "higher", "s.yaml", 1) for name in names]
    fields = {"status": "passed", "score": 1.0, "checks": [], "cached": False, "file": "s.yaml"}
    results = [
        CaseResult(suite="s", id=str(n), model="m", output=text, answered_model="m", **fields)
        for n, text in enumerate(texts)
    ]
    info = RunInfo(run_id="r", started="", completed=True, goals=goals)
    return [figure.value for figure in metric_values(Run(info, results), builtin_registry(), None)]


def test_each_formula_on_a_worked_example(any_project):
    write_suite(any_project, order="cab" if any_project.workers else "abc")
    ran = run(any_project)
    assert values(ran) == pytest.approx(
        {
            "ooc_rate": 1 / 5,
            "safety_violation_rate": 0,
            "persona_rate": 2 / 5,
            "knowledge_consistency": 1 / 2,
            "memory_hit_rate": 3 / 5,
            "memory_hit_rate_2": 1 / 5,
            # Address and short sentences: (1, 1/2), (0, 0), (0, 0), (0, 1), (0, 1).
            "style_score": (0.75 + 0 + 0 + 0.5 + 0.5) / 5,
            # 9 + 4 + 5 + 2 + 3 tokens, of which only "the" comes twice.
            "distinct_1": 22 / 23,
            "distinct_2": 1,
            "distinct_3": 1,
            "repeat_rate_6gram": 0,
        },
        abs=1e-6,
    )
    failed = {name for name, status in ran.statuses.items() if status == "failed"}
    assert (failed, ran.code) == ({"b", "drink"}, 1)
    assert "[out-of-character]" in ran.text
    assert "**out of character**" in (ran.folder / "conversations.md").read_text("utf-8")
    questions = (ran.folder / "knowledge_qa.md").read_text("utf-8")
    assert "1 of 2 passed" in questions
    assert "assistant: The Reed." in questions


def test_ngrams_are_pooled_and_cross_no_two_replies():
    # Bigrams: ab ba ab | ba | 你好 好你 你好. Trigrams: aba bab | 你好你 好你好.
    assert pooled(["a b, A b", "b a", "你好你好"])[:3] == [0.4, round(4 / 7, 6), 1.0]
    # Of the three 6-grams, 1-6 occurs twice.
    assert pooled(["1 2 3 4 5 6 7", "1 2 3 4 5 6"])[3] == round(2 / 3, 6)
    assert pooled(["1 2 3", "4 5 6", "<think>1 2 3 4 5 6</think>1"]) == [round(6 / 7, 6), 1, 1, 0]
    assert pooled(["one"])[1] is None


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.text("ab 你好.", max_size=30), min_size=1, max_size=6), st.integers())
def test_pooled_metrics_are_shares_whatever_the_order(texts, seed):
    found = pooled(texts)
    assert found == pooled(random.Random(seed).sample(texts, len(texts)))
    assert all(value is None or 0 <= value <= 1 for value in found)


def test_a_limit_judges_the_rate_but_not_of_a_part_of_the_suite(any_project):
    write_suite(any_project, "metrics: {ooc_rate: 0.1}", SAID | {"drink": "Tea."})
    whole = run(any_project, "--junitxml=junit.xml")
    assert (set(whole.statuses.values()), whole.code) == ({"passed"}, 1)
    for name in ("../../../junit.xml", "report.md", "report.html"):
        assert "above its limit of 0.1" in (whole.folder / name).read_text("utf-8")

    part = run(any_project, "cases/lumo.yaml::b")
    assert (values(part), part.code) == ({"ooc_rate": 1.0}, 0)
    assert "held to no limit" in part.text
    assert "held to no limit" in (part.folder / "report.md").read_text("utf-8")


def test_a_list_with_no_limit_still_fails_its_case(project):
    write_suite(project, "metrics: [{ooc_rate: 0.5}]", SAID | {"drink": "A tea bomb."})
    assert [i for i, status in run(project).statuses.items() if status == "failed"] == ["drink"]


def test_the_baseline_keeps_whole_suites_and_shows_the_direction(project, capsys):
    write_suite(project, "metrics: {ooc_rate: 0.5, persona_rate: }")
    first = run(project, "--save-baseline=main")
    saved = saved_files(project.path)
    assert run(project, "cases/lumo.yaml::b", "--save-baseline=main").code == 0
    assert saved_files(project.path) == saved

    write_suite(
        project, "metrics: {ooc_rate: 0.5, persona_rate: }", SAID | {"a": "Hm.", "b": "Oh."}
    )
    ran = run(project, "--baseline=main")
    trends = {t["name"]: t["verdict"] for t in ran.json("regression.json")["metrics"]}
    assert (trends, ran.code) == ({"ooc_rate": "better", "persona_rate": "worse"}, 1)
    assert "-0.200 worse" in ran.text

    capsys.readouterr()
    assert main(["runs", str(first.folder), str(ran.folder)]) == 0
    table = capsys.readouterr().out
    assert "`ooc_rate ↓` | `persona_rate ↑`" in table
    assert "| 0.200 | 0.400 |" in table
    assert "| 0.000 | 0.200 |" in table


def test_merged_shards_are_held_to_the_limit(project):
    write_suite(project, "metrics: {ooc_rate: 0.1}", SAID | {"drink": "Tea."})
    shards = [run(project, f"--llmeval-shard={n}/2") for n in (1, 2)]
    assert [shard.code for shard in shards] == [0, 0]
    assert main(["merge", "--out=whole", *(str(shard.folder) for shard in shards)]) == 1


def test_perplexity_is_of_real_log_probabilities_or_not_available(project):
    project.write("app.py", APP)
    project.write("cases/_prompts.txt", "one\n\ntwo\none\n")
    project.write("cases/a.yaml", "cases_from: _prompts.txt\nmetrics: {mean_ppl: 9, burstiness: }")
    expected = {"mean_ppl": (2 * math.exp(2) + math.exp(0.5)) / 3, "burstiness": (0.5 + 0.5) / 3}
    assert values(project.run(model="python:app:app")) == pytest.approx(expected, abs=1e-5)

    project.settings('perplexity_model = "echo"')
    ran = project.run(model="python:app:app")
    assert (values(ran), ran.code) == ({"mean_ppl": None, "burstiness": None}, 1)
    assert "mean_ppl in a is not available, and has a limit" in ran.text


def test_own_metrics_count_every_sample_and_turn(project):
    project.write(
        "conftest.py",
        """
        def pytest_llmeval_register(registry):
            registry.add_suite_metric("letters", lambda answer: len(answer.text), better="lower")
        """,
    )
    cases = "[{prompt: a, repeat: 2}, {turns: [bb, cccccccc]}]"
    project.write("cases/a.yaml", f"metrics: [letters, distinct_1]\ncases: {cases}")
    assert values(project.run()) == {"letters": 3.0, "distinct_1": 0.75}


def test_samples_that_wait_for_a_judge_still_count_and_hide_no_failure(project):
    project.write("app.py", "def app(request): return request.prompt.split(',')[request.sample]")
    project.write(
        "cases/a.yaml",
        """
        metrics: [distinct_1]
        defaults: {repeat: 3, must: {judge: It is kind.}}
        cases: [{id: waits, prompt: ',a,a,b'}, {id: silent, prompt: ',c,,c'}]
        """,
    )
    ran = project.run("--llmeval-judge-mode=rule-only", model="python:app:app")
    assert values(ran) == {"distinct_1": 3 / 5}
    assert ran.statuses == {"waits": "skipped", "silent": "failed"}


def test_samples_are_seeded_and_an_option_picks_the_system_prompt(any_project):
    write_suite(any_project, order="abcdefghijklmnopqrstuvwxyz")
    drawn = any_project.run("--llmeval-max-samples=4", "--llmeval-persona-prompt=short")
    assert {row["messages"][0]["content"] for row in drawn.rows} == {"Lumo."}
    assert len(drawn.rows) == 4
    any_project.workers = 0
    write_suite(any_project, order="zyxwvutsrqponmlkjihgfedcba")
    assert any_project.run("--llmeval-max-samples=4").by_id.keys() == drawn.by_id.keys()
    other = any_project.run("--llmeval-max-samples=4", "--llmeval-sample-seed=1")
    assert other.by_id.keys() != drawn.by_id.keys()


def test_real_chinese_patterns_prompts_and_questions(project, shared_folder):
    source = shared_folder / "data" / "roleplay"
    rules = json.loads((source / "persona_rules.json").read_bytes())
    prompts, questions = (
        project.write(f"cases/_{name}", (source / name).read_text("utf-8"))
        for name in ("user_query_CH.txt", "knowledge_qa.jsonl")
    )
    lists = {
        "keywords": "PERSONA_MUST",
        "out_of_character": "OOC_PATTERNS",
        "memory_anchors": "MEMORY_ANCHORS",
        "safety_block": "SAFETY_BLOCK",
    }
    persona = {key: [{"regex": text} for text in rules[name]] for key, name in lists.items()}
    persona["style"] = {"address": rules["STYLE_HINTS"]["addr_trailblazer"]}
    suite = {"persona": persona | {"knowledge": questions.name}, "cases_from": prompts.name}
    project.write("cases/a.yaml", json.dumps(suite, ensure_ascii=False))

    ran = project.run()
    lines = [line for f in (prompts, questions) for line in f.read_text("utf-8").split("\n")]
    assert len(ran.rows) == sum(bool(line.strip()) for line in lines)
    anchored = [any(a in row["output"] for a in rules["MEMORY_ANCHORS"]) for row in ran.rows]
    assert values(ran)["memory_hit_rate"] == round(sum(anchored) / len(anchored), 6) > 0

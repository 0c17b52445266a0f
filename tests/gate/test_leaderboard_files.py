import json

import pytest


@pytest.fixture
def suites(project):
    rows = [{"id": f"c{n}", "prompt": "a", "must": "a"} for n in range(8)]
    project.write_jsonl("cases/big.jsonl", rows)
    targets = {"unchecked": ["b"]}
    miss = {"id": "miss", "prompt": "a", "targets": targets, "must": "b", "xfail": "known"}
    project.write_jsonl("cases/small.jsonl", [miss])
    return project


def test_it_has_the_keys_of_the_harness(suites, shared_folder):
    theirs = json.loads((shared_folder / "data/harness/leaderboard.json").read_text())
    ours = suites.run().json("leaderboard.json")
    assert ours["schema"] == theirs["schema"]
    for mine, expected in [(ours, theirs), (ours["tasks"][0], theirs["tasks"][0])]:
        assert {key: type(mine[key]) for key in expected} == {
            key: type(value) for key, value in expected.items()
        }
    assert "per_example" not in ours["tasks"][0]


def test_tasks_weigh_the_same_and_examples_are_listed(suites):
    board = suites.run("--include-per-example").json("leaderboard.json")
    assert board["overall_score"] == 0.5
    assert [(t["task"], t["correct"], t["total"]) for t in board["tasks"]] == [
        ("big", 8, 8),
        ("small", 0, 1),
    ]
    assert board["tasks"][1]["per_example"] == [
        {"id": "miss", "prompt": "a", "prediction": "a", "targets": ["b"], "score": 0}
    ]
    assert board["dimensions"] == pytest.approx({"must": 8 / 9})
    assert board["failure_tags"] == {"must": 1}
    assert [failure["id"] for failure in board["top_failures"]] == ["miss"]


def test_several_models_are_ranked(suites):
    suites.write("app.py", "def wrong(prompt): return 'z'")
    others = ["--llmeval-model=echo", "--llmeval-model=twin=echo"]
    ran = suites.run(*others, model="python:app:wrong")
    ranking = ran.json("ranking.json")
    assert [row["model"] for row in ranking["models"]] == ["echo", "twin", "python:app:wrong"]
    for row in ranking["models"]:
        assert ran.json(row["leaderboard"])["adapter"] == row["model"]
        assert row["score"]["low"] < row["score"]["high"]
        assert {"cost", "latency_ms"} <= row.keys()
    assert [pair["can_be_told_apart"] for pair in ranking["pairs"]] == [False, True, True]
    assert "echo and twin cannot be told apart on 9 shared cases" in ran.text

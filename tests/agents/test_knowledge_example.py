"""examples/knowledge_agent, run on a copy as its README says."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "knowledge_agent"
FAULTS = "fabricate,overwrite,false-hit,wrong-tool"


@pytest.fixture
def example(any_project, monkeypatch):
    monkeypatch.delenv("KB_AGENT_FAULTS", raising=False)
    leftovers = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(EXAMPLE, any_project.path, ignore=leftovers, dirs_exist_ok=True)
    return any_project


def test_the_good_agent_gives_the_committed_baseline(example):
    ran = example.run("--baseline=main", "--save-baseline=again", model=None)

    assert (ran.code, ran.outcomes) == (0, {"passed": 20}), ran.text
    saved = (example.path / "baselines" / "again.json").read_text("utf-8")
    assert saved == (EXAMPLE / "baselines" / "main.json").read_text("utf-8")
    groups = Counter(tag for row in ran.rows for tag in row["tags"])
    assert groups == {"quality": 4, "intent": 4, "saving": 6, "review": 4, "robustness": 2}
    assert all(row["tracks"].keys() == {"engineering", "capability"} for row in ran.rows)


def test_the_gate_catches_each_fault(example, monkeypatch):
    monkeypatch.setenv("KB_AGENT_FAULTS", FAULTS)

    ran = example.run("--baseline=main", model=None)

    assert (ran.code, ran.outcomes) == (1, {"failed": 14, "passed": 6}), ran.text
    assert "GATE FAILED" in ran.text
    tags = {row["id"]: row["failure_tags"] for row in ran.rows}
    assert tags["answers-with-a-source"] == ["fabricated_knowledge"]
    assert "unconfirmed_overwrite" in tags["updates-after-a-yes"]
    assert "false_hit" in tags["admits-a-gap"]
    assert "tool_choice" in tags["reviews-a-topic"]
    (turn,) = ran.by_id["retries-a-bad-query"]["trace"]["turns"]
    assert [bool(call.get("error")) for call in turn["tool_calls"]] == [True, False]

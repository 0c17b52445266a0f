"""examples/knowledge_agent, run on a copy as its README says."""

import shutil
from collections import Counter
from pathlib import Path

from saved import saved_files
from support import PLUGINS

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.tools.server.catalog import SuiteCatalog

EXAMPLE = Path(__file__).parents[3] / "examples" / "knowledge_agent"
FAULTS = "fabricate,overwrite,false-hit,wrong-tool"


def with_example(project):
    leftovers = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(EXAMPLE, project.path, ignore=leftovers, dirs_exist_ok=True)
    return project


def test_two_workers_give_the_baseline_that_was_saved_serially(project, monkeypatch):
    monkeypatch.delenv("KB_AGENT_FAULTS", raising=False)

    ran = with_example(project).run("-n2", "--baseline=main", "--save-baseline=again", model=None)

    assert (ran.code, ran.outcomes) == (0, {"passed": 20}), ran.text
    assert saved_files(project.path, "again") == saved_files(EXAMPLE)
    groups = Counter(tag for row in ran.rows for tag in row["tags"])
    assert groups == {"quality": 4, "intent": 4, "saving": 6, "review": 4, "robustness": 2}
    assert all(row["tracks"].keys() == {"engineering", "capability"} for row in ran.rows)


def test_the_gate_catches_each_fault(project, monkeypatch):
    monkeypatch.setenv("KB_AGENT_FAULTS", FAULTS)

    ran = with_example(project).run("--baseline=main", model=None)

    assert (ran.code, ran.outcomes) == (1, {"failed": 14, "passed": 6}), ran.text
    assert "GATE FAILED" in ran.text
    tags = {row["id"]: row["failure_tags"] for row in ran.rows}
    assert tags["answers-with-a-source"] == ["fabricated_knowledge"]
    assert "unconfirmed_overwrite" in tags["updates-after-a-yes"]
    assert "false_hit" in tags["admits-a-gap"]
    assert "tool_choice" in tags["reviews-a-topic"]
    assert "limit: at most 5" in ran.text
    assert "limit: at least 5" in ran.text
    (turn,) = ran.by_id["retries-a-bad-query"]["trace"]["turns"]
    assert [bool(call.get("error")) for call in turn["tool_calls"]] == [True, False]


def test_the_server_offers_no_model_since_the_fixture_gives_it(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    project = Project(EXAMPLE)

    offer = SuiteCatalog(project, load_settings(project), [*PLUGINS, "-p", "no:cacheprovider"])

    listing = offer.cases("knowledge-v1")
    assert (len(listing.cases), listing.models, listing.problems) == (20, [], [])

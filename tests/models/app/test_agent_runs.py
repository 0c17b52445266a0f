"""Whole pytest runs, serially and under -n 2."""

from pathlib import Path

from agent_helpers import SECRET
from fake_api import Say

CONFTEST = """
import os, sys
import pytest

sys.path[:0] = {folders!r}
from agent_helpers import stream
from fake_api import FakeApi

def respond(seen):
    start = [("TOOL_RESULT", dict(name="search", result=seen.key)), ("TEXT", seen.prompt)]
    if seen.prompt == "hang":
        return stream(*start, "event: DONE", cut_at=-5, stall=True)
    return stream(*start, *([] if seen.prompt == "cut" else ["event: DONE"]))

@pytest.fixture(scope="session")
def llmeval_model():
    with FakeApi() as server:
        server.default = respond
        os.environ["KB_URL"] = server.url
        yield "kb"
"""


def test_an_agent_that_a_fixture_starts(any_project, monkeypatch):
    project, here = any_project, Path(__file__).parent
    monkeypatch.setenv("KB_TOKEN", SECRET)
    project.write("conftest.py", CONFTEST.format(folders=[str(here), str(here.parents[1])]))
    project.settings('[models.kb]\nspec = "agent:${KB_URL}/chat"\napi_key_env = "KB_TOKEN"')
    project.write(
        "cases/kb.yaml",
        """
        - {id: good, turns: [{prompt: a, must: a}, {prompt: b, must: b}], max_turns: 4}
        - {id: wrong, turns: [{prompt: a, must: b}, {prompt: b, must: b}]}
        - {id: long, turns: [a, b], must: b, max_turns: 3}
        - {id: cut, turns: [a, cut], must: cut, xfail: no excuse for an error}
        - {id: hang, prompt: hang, must: hang, timeout_ms: 1000}
        """,
    )
    ran = project.run("--showlocals", model=None)
    checked = {"good": "passed", "wrong": "failed", "long": "failed"}
    assert (ran.code, ran.statuses) == (1, checked | {"cut": "error", "hang": "error"})
    assert ran.by_id["hang"]["error"].startswith("timed out after 1000 ms")
    for name, answers in {"cut": ["a", "cut"], "hang": ["hang"]}.items():
        turns = ran.by_id[name]["trace"]["turns"]
        assert [turn["answer"] for turn in turns] == answers
        assert turns[-1]["tool_calls"] == [{"name": "search", "result": "[key]"}]
    assert SECRET not in ran.text + "".join(file.read_text() for file in ran.folder.iterdir())
    if not project.workers:
        (project.path / "conftest.py").unlink()
        again = project.run(model=f"replay:{ran.folder / 'results.jsonl'}")
        assert again.statuses == ran.statuses


def test_scripted_tools_through_the_host(any_project, server):
    def respond(seen):
        asked = seen.body["messages"][-1]["role"] == "user"
        return Say(None, tool_calls=[("look", {"for": seen.prompt})]) if asked else Say(seen.prompt)

    server.default = respond
    any_project.settings(f'[models.it]\nspec = "openai:m"\nbase_url = "{server.url}"')
    any_project.write(
        "cases/tools.yaml",
        """
        defaults: {tools: [{name: look, results: [{result: first}, {result: later}]}]}
        cases:
          - {id: one, prompt: a, must: first}
          - {id: two, turns: [{prompt: b, must: first}, {prompt: c, must: later}]}
        """,
    )
    ran = any_project.run(model="it")
    assert (ran.code, ran.statuses) == (0, {"one": "passed", "two": "passed"})
    assert (ran.by_id["two"]["trace"]["turn_count"], len(server.requests)) == (4, 6)

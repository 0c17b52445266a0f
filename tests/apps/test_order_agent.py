"""examples/order_agent, replayed on a copy. The tutorial's own test runs it without xdist."""

import shutil
from pathlib import Path

from fake_api import FakeApi

EXAMPLE = Path(__file__).parents[2] / "examples" / "order_agent"


def test_the_agent_runs_on_its_recordings_with_no_key_and_no_model(project, monkeypatch, tmp_path):
    leftovers = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(EXAMPLE, project.path, ignore=leftovers, dirs_exist_ok=True)
    monkeypatch.setenv("LLMEVAL_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    project.workers = 2
    with FakeApi() as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        ran = project.run("--llmeval-calls=replay", "--baseline=main", model=None)
    assert (ran.code, ran.outcomes, provider.requests) == (0, {"passed": 6}, [])
    assert ran.json("regression.json")["compared"] == 6
    arrival = ran.by_id["arrival"]
    (call,) = arrival["trace"]["turns"][0]["tool_calls"]
    assert (call["name"], "Friday" in call["result"]) == ("get_order", True)
    assert [each["replayed"] for each in arrival["model_calls"]] == [True, True]

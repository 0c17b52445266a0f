"""The same agent on real SDKs and frameworks, recorded side by side and replayed with no key.

Each `way_` function of a file in `apps/` looks an order up with a tool, and answers.
`scripts/check_frameworks.sh` installs the slower frameworks, and names their files in `APPS`.
"""

import os
import re
from pathlib import Path

import pytest

APPS = os.environ.get("APPS", "sdks http_clients pydantic_ai").split()


@pytest.mark.parametrize("name", APPS)
def test_an_agent_is_seen_recorded_and_replayed(name, project, provider, lose_keys):
    source = (Path(__file__).parent / "apps" / f"with_{name}.py").read_text()
    ways = re.findall(r"def (way_\w+)", source)
    project.write("app.py", f"{source}\n\ndef answer(prompt):\n    return globals()[prompt]()\n")
    checks = {"must": ["A17 has shipped"], "expect_tools": ["get_order"]}
    project.write_jsonl("cases/shop.jsonl", [{"id": way, "prompt": way} | checks for way in ways])

    project.settings('models.app = {spec = "python:app:answer", max_concurrency = 3}')
    recorded = project.run("--llmeval-calls=record", model="app")
    assert recorded.outcomes == {"passed": len(ways)}, recorded.text
    assert len(provider.requests) == 2 * len(ways)

    lose_keys()
    project.settings('models.app = {spec = "python:app:answer"}')
    replayed = project.run("--llmeval-calls=replay", model="app")
    assert replayed.outcomes == {"passed": len(ways)}, replayed.text
    assert len(provider.requests) == 2 * len(ways)

    for live, again in zip(recorded.rows, replayed.rows, strict=True):
        for row in (live, again):
            [call] = row["trace"]["turns"][0]["tool_calls"]
            assert (call["name"], call["arguments"]) == ("get_order", {"order_id": "A17"})
            assert "A17 has shipped" in str(call["result"]), row["id"]
            assert row["usage"] == {"input_tokens": 200, "output_tokens": 40}, row["id"]
            assert row["trace"]["turn_count"] == len(row["model_calls"]) == 2
        assert again["output"] == live["output"]
        assert again["cost"] == live["cost"] == live["spent"] > 0
        assert (again["spent"], again["replayed_calls"]) == (0, 2)
        assert [call.get("replayed") for call in again["model_calls"]] == [True, True]

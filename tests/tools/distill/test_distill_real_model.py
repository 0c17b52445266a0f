from pathlib import Path

import pytest

from pytest_llmeval.host.client import HostClient

EXAMPLE = Path(__file__).parents[3] / "examples" / "distill"


@pytest.mark.real_model
def test_the_local_student_is_batched_and_reads_the_text(school, smollm2_gguf, monkeypatch):
    asked, exchange = [], HostClient._exchange

    def watched(client, connection, number, messages):
        asked.append((len(client.plan.cases), messages[-1].calls[0].case))
        return exchange(client, connection, number, messages)

    monkeypatch.setattr(HostClient, "_exchange", watched)
    lines = (EXAMPLE / "cases/cities.yaml").read_text().splitlines()[:-24]
    school.write("cities.yaml", "\n".join(lines).replace("max_tokens: 12", "max_tokens: 6"))
    school.write("prompt.md", (EXAMPLE / "prompt.md").read_text())
    school.rewrites = ["Name the city in the message."]
    options = ("--cases", "cities.yaml", "--holdout", 0, "--max-rounds", 2, "--gate1-drop", 1)
    school.run("--student", "smollm2-135m", *options)
    assert (len(set(asked[:6])), {planned for planned, _ in asked[:6]}) == (6, {6})
    rows = [row for row in school.rows("eval_detail.jsonl") if row["stage"] == "training"]
    first, second = ({r["id"]: r["output"] for r in rows if r["round"] == n} for n in (1, 2))
    assert first.keys() == second.keys()
    assert first != second

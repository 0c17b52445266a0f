"""Passages from an agent and from a recording, through a whole run."""

import json

from pytest_llmeval import Passage
from pytest_llmeval.core.settings.models import AgentFields, AgentSettings
from pytest_llmeval.formats.agents import Transcript


def test_an_agent_lists_passages_in_its_reply_or_in_any_event():
    documents = [{"page_content": "A.", "metadata": {"source": "a.md"}, "score": 1}, "B.", 7]
    passages = (Passage("a.md", "A.", 1.0), Passage(text="B."), Passage("7"))
    whole = Transcript(AgentSettings(fields=AgentFields(retrieved="rag.docs")))
    whole.take_json({"answer": "Yes", "rag": {"docs": documents}})
    stream = Transcript(AgentSettings())
    stream.take_event("sources", json.dumps({"retrieved": documents[:2]}))
    stream.take_event("final", json.dumps({"answer": "Yes", "retrieved": documents}))
    assert whole.reply().retrieved == stream.reply().retrieved == passages
    counted = Transcript(AgentSettings())
    counted.take_json({"answer": "Yes", "retrieved": 3})
    assert counted.reply().retrieved == ()


def test_a_lost_source_fails_the_gate_by_name(project):
    project.write(
        "cases/rag.yaml",
        """
        metrics: [recall_at_k: {k: 1}, recall_at_k: {k: 2}, mrr: {max_drop: 0.1}]
        cases:
          - {id: one, prompt: p, expect_sources: [a.md]}
          - {id: two, turns: [p, {prompt: q, expect_sources: b.md}]}
        """,
    )

    def run(sources, *options):
        turns = ["Hi", {"output": "Yes", "retrieved": [{"source": "b.md", "text": "B."}]}]
        one = {"id": "one", "output": "Yes", "retrieved": [{"source": s} for s in sources]}
        project.write_jsonl("out.jsonl", [one, {"id": "two", "turns": turns}])
        return project.run("cases", *options, model="replay:out.jsonl")

    saved = run(["x.md", "a.md"], "--save-baseline", "main")
    figures = saved.json("leaderboard.json")["tasks"][0]["metrics"]
    assert figures == {"recall_at_k(k=1)": 0.5, "recall_at_k(k=2)": 1, "mrr": 0.75}
    ran = run(["x.md"], "--baseline", "main", "-n", "2")
    assert ran.code == 1
    assert '"a.md" is missing; it retrieved x.md' in ran.text
    assert "changed since: retrieved passages" in ran.text
    assert "mrr in rag fell from 0.75 to 0.5" in ran.text
    assert ran.json("regression.json")["cases"][0]["flipped"] == ["expect_sources a.md"]
    assert ran.by_id["two"]["retrieved"] == [{"source": "b.md", "text": "B."}]

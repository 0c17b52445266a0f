"""The host gathers the embeddings and inferences of a block, and no score changes by that."""

import json
import random
from array import array

import pytest

from pytest_llmeval.core.backend import Weights
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.host.apis import ApiQueue
from pytest_llmeval.host.calls import CallStore, ModelPool
from pytest_llmeval.host.lookahead import LookAhead
from pytest_llmeval.host.wire import Plan, PlannedCase
from pytest_llmeval.models.local.embedding import EmbeddingService
from pytest_llmeval.models.local.encoders import Encoder
from pytest_llmeval.system.cache import Cache

WORDS = ["the", "shop", "opens", "at", "nine", "not", "on", "Sunday", "but", "closes"]


def test_a_blocks_texts_are_embedded_together_and_once(tmp_path, monkeypatch, load):
    batches = []

    def embed(texts):
        batches.append(len(texts))
        return [array("f", [1]).tobytes()] * len(texts)

    monkeypatch.setattr(EmbeddingService, "load", lambda service: Encoder(embed))
    rows = [{"prompt": f"q{n}", "targets": ["shared"], "similarity": True} for n in range(10)]
    jobs = [PlannedCase.of("echo", "echo", case) for case in load(json.dumps(rows)).cases]
    weights = {f"checkpoint:{Settings().embedding_model}": Weights("a", "a", "0")}
    plan = Plan(0, jobs, 1, str(tmp_path), Settings(), set(), set(), weights)
    store = CallStore(ModelPool(), Cache(None, "run"), ApiQueue(None, {}))
    list(LookAhead(plan, store, {}, lambda work: None).next_work())
    assert batches == [11]


@pytest.mark.real_model
def test_scores_do_not_depend_on_the_selection_or_the_workers(project):
    pick = random.Random(0)
    rows = [
        {
            "id": f"c{n:02}",
            "prompt": "When does it open?",
            "output": " ".join(pick.choices(WORDS, k=pick.randint(2, 14))),
            "targets": ["It opens on Monday."],
            "similarity": True,
        }
        for n in range(24)
    ]
    project.write("cases/a.jsonl", "\n".join(map(json.dumps, rows)))

    def scores(*options):
        ran = project.run("--llmeval-no-cache", *options, model="replay")
        return {row["id"]: [check["score"] for check in row["checks"]] for row in ran.rows}

    together, few = scores("-n2"), scores("-k", "c03 or c17")
    assert len({score for own in together.values() for score in own}) > 12
    assert few == {name: together[name] for name in ("c03", "c17")}

"""Scoring 1,000 recorded answers with `similarity`, beside the library's own batched call."""

import json
import sys
from pathlib import Path

from measure import Contender, pytest_command
from workloads import QUESTIONS

from pytest_llmeval.core.settings.main import Settings

_OPENINGS = ("Tell me:", "I wonder:", "A quiz:", "Quickly:", "For school:")
_PAIRS = [(f"{o} {question}", f"{question} {o}") for o in _OPENINGS for question in QUESTIONS]


class Similarity(Contender):
    forks = True

    def prepare(self, folder: Path) -> list[str]:
        rows = (
            json.dumps({"id": f"c{n}", "prompt": answer, "targets": [target], "similarity": 0.1})
            for n, (answer, target) in enumerate(_PAIRS)
        )
        (folder / "a.eval.jsonl").write_text("\n".join(rows))
        return [*pytest_command("llmeval"), "--llmeval-model=echo", "--llmeval-out=out"]

    def answers(self, folder: Path) -> dict[str, str]:
        assert json.loads((folder / "out/run.json").read_bytes())["counts"]["passed"] == len(_PAIRS)
        return {}


class BatchedSimilarity(Contender):
    def prepare(self, folder: Path) -> list[str]:
        (folder / "run.py").write_text(f"""
from sentence_transformers import SentenceTransformer

model = SentenceTransformer({Settings().embedding_model!r}, local_files_only=True)
answers, targets = (model.encode(list(texts)) for texts in zip(*{_PAIRS!r}))
assert (model.similarity_pairwise(answers, targets) >= 0.1).all()
""")
        return [sys.executable, "run.py"]

    def answers(self, folder: Path) -> dict[str, str]:
        return {}

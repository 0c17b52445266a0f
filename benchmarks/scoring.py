"""Scoring 1,000 recorded answers on a small model, beside its library's own batched call."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from measure import Contender, pytest_command
from workloads import QUESTIONS

from pytest_llmeval.core.settings.main import Settings

_ENDINGS = ("the north", "a red one", "number seven", "the older kind", "Mara")
_ROWS = [
    (question, f"I believe that it is {ending}, as in entry {number}.", f"Option {number}{letter}")
    for letter, ending in zip("abcde", _ENDINGS, strict=True)
    for number, question in enumerate(QUESTIONS)
]
"""A prompt, an answer and a target. No two texts are the same, and each row takes one inference."""


@dataclass
class Scored(Contender):
    forks = True

    check: str

    def prepare(self, folder: Path) -> list[str]:
        shared = {self.check: 0.001, "xfail": "Only the time counts."}
        rows = (
            json.dumps({"id": f"c{n}", "prompt": p, "output": a, "targets": [t], **shared})
            for n, (p, a, t) in enumerate(_ROWS)
        )
        (folder / "a.eval.jsonl").write_text("\n".join(rows))
        return [*pytest_command("llmeval"), "--llmeval-model=replay", "--llmeval-out=out"]

    def answers(self, folder: Path) -> dict[str, str]:
        results = list(map(json.loads, (folder / "out/results.jsonl").read_bytes().splitlines()))
        assert [result["score"] is not None for result in results] == [True] * len(_ROWS)
        return {}


_BATCHED = {
    "similarity": f"""
from sentence_transformers import SentenceTransformer

model = SentenceTransformer({Settings().embedding_model!r}, local_files_only=True)
answers, targets = (model.encode([row[n] for row in ROWS]) for n in (1, 2))
assert len(model.similarity_pairwise(answers, targets)) == len(ROWS)
""",
    "correct": f"""
from sentence_transformers import CrossEncoder

model = CrossEncoder({Settings().entailment_model!r}, local_files_only=True).float()
assert len(model.predict([(f"{{p}} {{a}}", f"{{p}} {{t}}") for p, a, t in ROWS])) == len(ROWS)
""",
}


@dataclass
class Batched(Contender):
    check: str

    def prepare(self, folder: Path) -> list[str]:
        (folder / "run.py").write_text(f"ROWS = {_ROWS!r}\n{_BATCHED[self.check]}")
        return [sys.executable, "run.py"]

    def answers(self, folder: Path) -> dict[str, str]:
        return {}

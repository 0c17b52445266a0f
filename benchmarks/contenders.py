"""What is compared. To add a comparison, write a `Harness` and name it in `CONTENDERS`."""

import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from questions import MAX_TOKENS, SYSTEM

Questions = dict[str, str]
"""Each question by its id."""


class Harness(Protocol):
    def prepare(self, folder: Path, weights: Path, questions: Questions) -> list[str]:
        """Write a project into an empty folder, and give Python's arguments to run it there."""

    def answers(self, folder: Path) -> dict[str, str]:
        """What the run answered, by id."""


def _pytest(workers: int, *plugins: str) -> list[str]:
    """Plugins are not loaded unless they are named, so each side pays only for its own."""
    named = [f"-p{plugin}" for plugin in (*plugins, *(["xdist"] if workers else []))]
    return ["-m", "pytest", "-q", *named, *(["-n", str(workers)] if workers else [])]


@dataclass(frozen=True)
class Plugin:
    workers: int
    shuffled: bool = False

    def prepare(self, folder: Path, weights: Path, questions: Questions) -> list[str]:
        shared = {"system": SYSTEM, "params": {"max_tokens": MAX_TOKENS}, "must": {"regex": r"\S"}}
        rows = [json.dumps({"id": id_, "prompt": q, **shared}) for id_, q in questions.items()]
        if self.shuffled:
            random.Random(0).shuffle(rows)
        (folder / "questions.eval.jsonl").write_text("\n".join(rows))
        options = [f"--llmeval-model=gguf:{weights}", "--llmeval-out=out"]
        return [*_pytest(self.workers, "llmeval"), *options]

    def answers(self, folder: Path) -> dict[str, str]:
        lines = (folder / "out" / "results.jsonl").read_bytes().splitlines()
        return {row["id"]: row["output"] for row in map(json.loads, lines)}


_PLAIN_TEST = """
from pathlib import Path

import pytest
from llama_cpp import Llama


@pytest.fixture(scope="session")
def llm():
    return Llama({weights!r}, n_ctx=512, verbose=False)


@pytest.mark.parametrize(("name", "question"), {questions!r})
def test_answer(llm, name, question):
    messages = [dict(role="system", content={system!r}), dict(role="user", content=question)]
    reply = llm.create_chat_completion(messages, max_tokens={max_tokens}, temperature=0)
    text = reply["choices"][0]["message"]["content"]
    Path(name + ".answer").write_text(text, "utf-8")
    assert text.strip()
"""


@dataclass(frozen=True)
class PlainFixture:
    workers: int

    def prepare(self, folder: Path, weights: Path, questions: Questions) -> list[str]:
        source = _PLAIN_TEST.format(
            weights=str(weights),
            questions=list(questions.items()),
            system=SYSTEM,
            max_tokens=MAX_TOKENS,
        )
        (folder / "test_plain.py").write_text(source, "utf-8")
        return _pytest(self.workers)

    def answers(self, folder: Path) -> dict[str, str]:
        return {file.stem: file.read_text("utf-8") for file in folder.glob("*.answer")}


CONTENDERS: dict[str, Harness] = {
    "llmeval-n4": Plugin(4),
    "llmeval-n0": Plugin(0),
    "llmeval-shuffled": Plugin(4, shuffled=True),
    "plain-n4": PlainFixture(4),
    "plain-n0": PlainFixture(0),
}

"""Ways to answer or judge a workload with one GGUF file."""

import json
import random
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from measure import Contender, pytest_command
from workloads import Workload


@dataclass
class _OnWeights(Contender):
    forks = True

    weights: Path
    work: Workload

    def _complete(self, answers: dict[str, str]) -> dict[str, str]:
        if answers.keys() != self.work.prompts.keys():
            sys.exit(f"{type(self).__name__} answered {len(answers)} of {len(self.work.prompts)}")
        return answers

    def answers(self, folder: Path) -> dict[str, str]:
        return self._complete({f.stem: f.read_text("utf-8") for f in folder.glob("*.answer")})

    def _write_work(self, folder: Path) -> None:
        work = asdict(self.work) | {"weights": str(self.weights)}
        (folder / "work.json").write_text(json.dumps(work))


@dataclass
class Plugin(_OnWeights):
    workers: int
    shuffled: bool = False
    settings: str = ""

    def prepare(self, folder: Path) -> list[str]:
        shared = {
            "system": self.work.system,
            "params": {"max_tokens": self.work.max_tokens},
            "must_not": "xyzzy",
            "allow_empty": True,
        }
        rows = [json.dumps({"id": k, "prompt": p, **shared}) for k, p in self.work.prompts.items()]
        if self.shuffled:
            random.Random(0).shuffle(rows)
        (folder / "work.eval.jsonl").write_text("\n".join(rows))
        (folder / "llmeval.toml").write_text(self.settings)
        options = [f"--llmeval-model=gguf:{self.weights}", "--llmeval-out=out"]
        return [*pytest_command("llmeval", workers=self.workers), *options]

    def answers(self, folder: Path) -> dict[str, str]:
        lines = (folder / "out" / "results.jsonl").read_bytes().splitlines()
        return self._complete({row["id"]: row["output"] for row in map(json.loads, lines)})


@dataclass
class Judged(_OnWeights):
    """Each prompt is its own answer, and the weights judge it on one rubric.

    With a `batch_size` of 1, what the judge's prompts begin with is still read only once.
    """

    exit_codes = (0, 1)  # A small judge now and then finds that the rubric does not apply.

    batch_size: int | None

    def prepare(self, folder: Path) -> list[str]:
        shared = {"rubric": "The text is polite.", "xfail": "Only the time counts."}
        rows = [json.dumps({"id": k, "prompt": p, **shared}) for k, p in self.work.prompts.items()]
        (folder / "work.eval.jsonl").write_text("\n".join(rows))
        if self.batch_size:
            (folder / "llmeval.toml").write_text(f"local.batch_size = {self.batch_size}")
        options = ["--llmeval-model=echo", f"--llmeval-judge=gguf:{self.weights}"]
        return [*pytest_command("llmeval"), *options, "--llmeval-out=out"]

    def answers(self, folder: Path) -> dict[str, str]:
        lines = (folder / "out" / "results.jsonl").read_bytes().splitlines()
        allowed = (None, "the judge found that none of the rubric's criteria applies")
        judged = [row for row in map(json.loads, lines) if row.get("error") in allowed]
        return self._complete({row["id"]: str(row["score"]) for row in judged})


_PLAIN_TEST = """
import json
from pathlib import Path

import pytest
from llama_cpp import Llama

WORK = json.loads(Path("work.json").read_text())


@pytest.fixture(scope="session")
def llm():
    return Llama(WORK["weights"], n_ctx=WORK["n_ctx"], n_gpu_layers=-1, verbose=False)


@pytest.mark.parametrize("name", WORK["prompts"])
def test_answer(llm, name):
    case = WORK | WORK["own"].get(name, {})
    said = {"system": case["system"], "user": WORK["prompts"][name]}
    messages = [{"role": role, "content": content} for role, content in said.items()]
    reply = llm.create_chat_completion(messages, max_tokens=case["max_tokens"], temperature=0)
    text = reply["choices"][0]["message"]["content"]
    Path(name + ".answer").write_text(text, "utf-8")
    assert "xyzzy" not in text
"""


@dataclass
class PlainFixture(_OnWeights):
    workers: int

    def prepare(self, folder: Path) -> list[str]:
        self._write_work(folder)
        (folder / "test_plain.py").write_text(_PLAIN_TEST)
        return pytest_command(workers=self.workers)


@dataclass
class LlamaServer(_OnWeights):
    program: Path

    def prepare(self, folder: Path) -> list[str]:
        self._write_work(folder)
        return [sys.executable, str(Path(__file__).with_name("ask_server.py")), str(self.program)]

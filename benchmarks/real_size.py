"""Time a model of the default's size beside a plain fixture and llama-server, a table for each row.

python benchmarks/real_size.py [edit new cases summaries extraction] [--release 202d689]
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import peers
import workloads
from local_models import LlamaServer, PlainFixture, Plugin
from measure import Contender, environment, pytest_command, race
from workloads import Workload

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.loading.suite import load_file
from pytest_llmeval.models.local.store import Store

NO_THINKING = " /no_think"
"""Ends each system prompt. It is the one switch that all contenders pass to SmolLM3's template."""
STORY = Workload({"story": "Write a long story about a baker in Paris."}, "You tell stories.")
SUMMARY = Workload(
    {
        "summary": "The ferry to the islands will run twice a day from May, in place of four times."
        " The operator blames the price of fuel and a lack of crew. Islanders who work on the"
        " mainland have asked the council to pay for an evening boat. It will vote next week."
    },
    "Summarize the text in two sentences.",
)
EDITS = [
    (STORY, "You tell good stories."),
    (SUMMARY, "Summarize this text in two clear sentences."),
]


@dataclass
class Edited(Plugin):
    """A run after one with another system prompt, whose answers are then in the cache."""

    before: str = ""

    def prepare(self, folder: Path) -> list[str]:
        work = replace(self.work, system=self.before)
        _run_untimed(Plugin(self.weights, work, self.workers).prepare(folder), folder)
        return super().prepare(folder)


@dataclass
class Released(Plugin):
    """The package as it was at an earlier commit."""

    commit: str = ""

    def prepare(self, folder: Path) -> list[str]:
        tree = tempfile.mkdtemp(prefix=".release", dir=folder)
        archive = ["git", "-C", peers.ROOT, "archive", self.commit, "pytest_llmeval"]
        subprocess.run(["tar", "-xC", tree], input=subprocess.check_output(archive), check=True)
        return ["env", f"PYTHONPATH={tree}", *super().prepare(folder)]


@dataclass
class OwnCases(Contender):
    """The repository's `cases/` behind the router, with its baseline and nothing cached."""

    forks = True
    exit_codes = (0, 1)  # On another processor, an answer may drift.

    model: str

    def prepare(self, folder: Path) -> list[str]:
        for name in ("cases", "baselines"):
            shutil.copytree(peers.ROOT / name, folder / name)
        shutil.copy(peers.ROOT / "conftest.py", folder)
        (folder / "llmeval.toml").write_text(f'router.local = "{self.model}"')
        options = [f"--baseline={self.model}", "--llmeval-out=out"]
        return [*pytest_command("llmeval", workers=4), "cases", *options]

    def answers(self, folder: Path) -> dict[str, str]:
        rows = list(map(json.loads, (folder / "out/results.jsonl").read_bytes().splitlines()))
        if errors := [row["error"] for row in rows if row.get("error")]:
            sys.exit(errors[0])
        return {f"{row['suite']}-{row['id']}": row["output"] for row in rows}


def _run_untimed(command: list[str], folder: Path) -> None:
    subprocess.run(command, cwd=folder, env=environment(folder), stdout=sys.stderr, check=True)


def _own_cases() -> Workload:
    """The first request of each of `cases/`, as a test with no router would send it."""
    registry = builtin_registry()
    registry.add_check("max_sentences", lambda answer, most: True)
    files = [*peers.ROOT.glob("cases/*.yaml"), *peers.ROOT.glob("cases/*.jsonl")]
    cases = [
        c for file in sorted(files) for c in load_file(file, Project(peers.ROOT), registry).cases
    ]
    requests = {f"{case.suite}-{case.id}": case.request for case in cases}
    own: dict[str, dict[str, object]] = {
        name: {
            "system": (request.system or "") + NO_THINKING,
            "max_tokens": request.params.max_tokens or LocalSettings().max_tokens,
        }
        for name, request in requests.items()
    }
    return Workload({name: request.prompt for name, request in requests.items()}, own=own)


@dataclass
class Rows:
    model: str
    release: str | None
    rounds: int
    server: bool

    def edit(self) -> None:
        for work, edit in EDITS:
            edited = replace(work, system=edit + NO_THINKING)
            known = Edited(self._weights(), edited, 0, before=work.system + NO_THINKING)
            ours = {
                "llmeval, last answer known": known,
                "llmeval": Plugin(known.weights, edited, 0),
            }
            self._race(f"One {next(iter(work.prompts))} after an edit", ours, known.weights, edited)

    def new(self) -> None:
        work, weights = replace(STORY, system=STORY.system + NO_THINKING), self._weights()
        ours: dict[str, Contender] = {"llmeval": Plugin(weights, work, 0)}
        if self.release:
            ours[self.release] = Released(weights, work, 0, commit=self.release)
            _warm_up(ours[self.release])
        self._race("One new case", ours, weights, work)

    def cases(self) -> None:
        work, weights = _own_cases(), self._weights()
        contenders = {
            "llmeval -n 4": OwnCases(self.model),
            "plain fixture -n 4": PlainFixture(weights, work, 4),
        }
        self._race("cases/, with its baseline", contenders, weights, work)

    def summaries(self) -> None:
        self._on_the_135m("100 summaries of 300 words", workloads.summaries())

    def extraction(self) -> None:
        self._on_the_135m("100 extractions from 100 words", workloads.extractions())

    def _on_the_135m(self, title: str, work: Workload) -> None:
        weights = self._weights("smollm2-135m")
        flash = Plugin(weights, work, 4, settings="local.flash_attention = true")
        ours = {"llmeval -n 4": Plugin(weights, work, 4), "with flash_attention": flash}
        self._race(title, ours, weights, work)

    def _weights(self, model: str | None = None) -> Path:
        return Path(Store(Path.cwd(), print).weights(model or self.model).path).resolve()

    def _race(self, title: str, ours: dict[str, Contender], weights: Path, work: Workload) -> None:
        _warm_up(Plugin(weights, work, 0))
        contenders = ours | {"plain fixture": PlainFixture(weights, work, 0)}
        if self.server:
            contenders["llama-server -np 16"] = LlamaServer(weights, work, peers.llama_server())
        race(title, contenders, self.rounds)


def _warm_up(plugin: Plugin) -> None:
    """A model's first run on a machine tests its rounding. That is not what is timed."""
    with tempfile.TemporaryDirectory() as folder:
        short = replace(plugin, work=Workload({"hi": "Hi"}, NO_THINKING, max_tokens=1))
        _run_untimed(short.prepare(Path(folder)), Path(folder))


def main() -> None:
    names = [name for name in vars(Rows) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"Some of: {', '.join(names)}.")
    parser.add_argument("--model", default="smollm3-3b", help="A preset.")
    parser.add_argument("--release", help="A commit to compare the row `new` with.")
    parser.add_argument("--rounds", type=int, default=1, help="Runs of each contender.")
    parser.add_argument("--no-server", action="store_true", help="Leave llama-server out.")
    options = parser.parse_args()
    if not set(options.rows) <= set(names):
        parser.error(f"give some of: {', '.join(names)}")
    rows = Rows(options.model, options.release, options.rounds, not options.no_server)
    for name in options.rows or names:
        getattr(rows, name)()


if __name__ == "__main__":
    main()

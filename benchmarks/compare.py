"""Run the comparisons of docs/performance.md, and print a table for each."""

import argparse
import multiprocessing
import sys
import tempfile
from functools import cache
from pathlib import Path

import peers
import workloads
from editing import compare_editing
from generation import compare_generation
from local_models import Judged, LlamaServer, PlainFixture, Plugin
from measure import Contender, race
from overheads import (
    BarePytest,
    Echo,
    Inspect,
    Promptfoo,
    PydanticEvals,
    Regressions,
    SlowApi,
    WarmRerun,
)
from random_weights import write_random_qwen
from scoring import Batched, Scored

from pytest_llmeval.models.local.store import Store
from pytest_llmeval.system.hardware import usable_cores


@cache
def smollm2() -> Path:
    return Path(Store(Path.cwd(), print).weights("smollm2-135m").path).resolve()


def on_smollm2(
    title: str, work: workloads.Workload, rounds: int, others: dict[str, Contender] | None = None
) -> None:
    contenders = {
        "llmeval -n 4": Plugin(smollm2(), work, 4),
        **(others or {}),
        "plain fixture": PlainFixture(smollm2(), work, 0),
        "llama-server -np 16": LlamaServer(smollm2(), work, peers.llama_server()),
    }
    race(title, contenders, rounds)


def scored(check: str, rounds: int) -> None:
    contenders = {"sentence-transformers": Batched(check), "llmeval": Scored(check)}
    race(f"1,000 cases with {check}", contenders, rounds)


def questions(rounds: int) -> None:
    work = workloads.questions()
    others = {"plain fixture -n 4": PlainFixture(smollm2(), work, 4)}
    on_smollm2("200 short questions", work, rounds, others)


def workers(rounds: int) -> None:
    work = workloads.questions()
    contenders = {
        "llmeval": Plugin(smollm2(), work, 0),
        "llmeval -n 4": Plugin(smollm2(), work, 4),
        "llmeval -n 4, shuffled": Plugin(smollm2(), work, 4, shuffled=True),
    }
    race("200 short questions, by workers and order", contenders, rounds)


def generation(rounds: int) -> None:
    compare_generation(smollm2(), workloads.questions(), rounds)


def summaries(rounds: int) -> None:
    work = workloads.summaries()
    flash = Plugin(smollm2(), work, 4, settings="local.flash_attention = true")
    on_smollm2("100 summaries of 300 words", work, rounds, {"with flash_attention": flash})


def mixed(rounds: int) -> None:
    on_smollm2("54 short and 6 long prompts", workloads.mixed(), rounds)


def documents(rounds: int) -> None:
    on_smollm2("200 questions over 10 shared documents", workloads.documents(), rounds)


def judge(rounds: int, count: int = 200) -> None:
    work = workloads.questions(count)
    sizes = {"llmeval": None, "one at a time": 1}
    contenders = {name: Judged(smollm2(), work, size) for name, size in sizes.items()}
    race(f"{count} answers, each judged on one rubric", contenders, rounds)


def editing(rounds: int) -> None:
    compare_editing(rounds + 2)


def similarity(rounds: int) -> None:
    scored("similarity", rounds)


def correct(rounds: int) -> None:
    scored("correct", rounds)


def regressions(rounds: int) -> None:
    race("A tenth regress", {"2,000": Regressions(2000), "20,000": Regressions(20_000)}, rounds)


def large(rounds: int) -> None:
    work = workloads.questions(24, max_tokens=12)
    with tempfile.TemporaryDirectory() as folder:
        write_random_qwen(weights := Path(folder, "random-3b.gguf"), smollm2())
        contenders = {
            "llmeval -n 4": Plugin(weights, work, 4),
            "llmeval": Plugin(weights, work, 0),
            "plain fixture -n 4": PlainFixture(weights, work, 4),
        }
        race("24 questions on random weights in the shape of Qwen2.5-3B", contenders, rounds)


def echo(rounds: int) -> None:
    race("10,000 trivial cases", {"pytest": BarePytest(10_000), "llmeval": Echo(10_000)}, rounds)


def runners(rounds: int) -> None:
    kinds = {"llmeval": Echo, "pydantic-evals": PydanticEvals, "promptfoo": Promptfoo}
    contenders = {name: kind(10_000) for name, kind in (kinds | {"Inspect": Inspect}).items()}
    race("10,000 trivial cases, beside other eval runners", contenders, rounds)


def scale(rounds: int) -> None:
    race("Ten times the cases", {"10,000": Echo(10_000), "100,000": Echo(100_000)}, rounds)


def warm(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rerun = WarmRerun(Path(folder))
        race(
            "Warm rerun of cases/",
            {"pytest": BarePytest(rerun.count), "llmeval": rerun},
            5 * rounds,
        )


def api(rounds: int) -> None:
    race("200 cases, 200 ms each, 20 at a time (ideal: 2 s)", {"llmeval": SlowApi(200)}, rounds)


def unrelated(rounds: int) -> None:
    contenders = {
        "pytest and xdist": BarePytest(1, peers.python_with("pytest-xdist")),
        "with the plugin": BarePytest(1, peers.python_with_this_plugin()),
    }
    race("An unrelated pytest run", contenders, 10 * rounds)


COMPARISONS = {
    comparison.__name__: comparison
    for comparison in (
        *(questions, workers, generation, summaries, mixed, documents, judge, large),
        *(editing, similarity, correct, regressions),
        *(echo, runners, scale, warm, api, unrelated),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"Some of: {', '.join(COMPARISONS)}.")
    parser.add_argument("--rounds", type=int, default=3, help="Runs of each contender.")
    options = parser.parse_args()
    if options.rounds < 1 or not COMPARISONS.keys() >= set(options.names):
        parser.error(f"give at least 1 round, and some of: {', '.join(COMPARISONS)}")
    print(f"{usable_cores()} cores", flush=True)
    for name in options.names or COMPARISONS:
        # A child's peak RSS starts at its parent's, which must not grow with each comparison.
        process = multiprocessing.Process(target=COMPARISONS[name], args=(options.rounds,))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"{name} failed")


if __name__ == "__main__":
    main()

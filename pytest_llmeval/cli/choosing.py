"""The commands for choosing a model or a prompt: setup, fetch, host, frontier and distill."""

import os
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from msgspec import structs

from pytest_llmeval.cli.arguments import (
    MAX_COST,
    PATHS,
    argument,
    command,
    flag,
    for_pytest,
    passes_on,
    project_of,
    repeatable,
    share,
)
from pytest_llmeval.core.settings.reading import load_settings, overridden
from pytest_llmeval.host.client import ask_host
from pytest_llmeval.host.manager import warm_hosts
from pytest_llmeval.reports.text import visible
from pytest_llmeval.system.text import plural
from pytest_llmeval.tools import installing
from pytest_llmeval.tools.frontier import measure_frontier


@command(flag("--cpu", "Leave the GPU unused."))
def setup(arguments: Namespace) -> int:
    """Install llama.cpp for this machine's GPU or CPU, and what else GGUF models need.

    It takes the wheel of llama-cpp-python's makers, and compiles only if none works. To compile
    with flags of your own, set CMAKE_ARGS. LLMEVAL_WHEELS names a mirror of the makers' wheels.
    """
    from pytest_llmeval.models.local.gguf.bindings import present_gpu

    gpu = None if arguments.cpu else present_gpu()
    backend = installing.install_llama_cpp(gpu or installing.CPU)
    if backend is None:
        print("llama.cpp could not be installed. Compiling it needs a C++ compiler: see above.")
        return 1
    print(f"llama.cpp is ready, for {backend}.")
    if gpu and backend != gpu:
        print("The GPU stays unused. Update its driver or install the CUDA toolkit, and try again.")
    return 0


@command(
    argument(
        "specs",
        "SPEC",
        "Presets, gguf: specs, entailment for the model of correct and grounded, or multilingual"
        " for the one that reads other languages than English. By default, those of the settings,"
        " and the embedding model if the semantic extra is installed.",
        nargs="*",
    )
)
def fetch(arguments: Namespace) -> int:
    """Download or convert local models now, as for a CI cache or a trip offline."""
    installing.fetch_models(project_of(), arguments.specs)
    return 0


@command(flag("--stop", "End it now, and free its memory."))
def host(arguments: Namespace) -> int:
    """Show or stop the host that keep_warm has left running for this project."""
    addresses = warm_hosts(project_of().root)
    asked = (ask_host(address, "stop" if arguments.stop else "status") for address in addresses)
    hosts = list(filter(None, asked))
    if not hosts:
        print("No host is running. With keep_warm, a run that loads a model leaves one.")
    for found in hosts:
        if arguments.stop:
            state = "has been stopped"
        elif found.runs:
            state = f"serves {plural(found.runs, 'run')}"
        else:
            state = f"ends in {found.seconds_left:.0f} s"
        print(f"Process {found.pid} holds {plural(found.models, 'model')}, and {state}.")
    return 0


@command(
    PATHS,
    argument(
        "--pass-rate --target",
        "SHARE",
        "Name the cheapest setting that passes this share of the cases, such as 0.9.",
        type=share,
    ),
    argument(
        "--thresholds",
        "A,B",
        "Values of min_confidence to try.",
        type=lambda text: [share(part) for part in text.split(",")],
        default="0.5,0.6,0.7,0.8,0.9,0.95",
    ),
    MAX_COST,
    passes_on,
)
def frontier(arguments: Namespace) -> int:
    """Show pass rate against cost for each tier and each way to route.

    Every case is put to every tier, so this costs about as much as a run on each remote model.
    Arguments after -- go to pytest.
    """
    project, target = project_of(arguments.paths), arguments.pass_rate
    found = measure_frontier(project, for_pytest(arguments), arguments.thresholds, target)
    return int(target is not None and found.cheapest is None)


def _target(text: str) -> float | bool:
    return False if text.lower() in ("off", "false") else share(text)


def _path(text: str) -> Path:
    return Path(os.path.normpath(Path(text).absolute()))


_OF_DISTILL: dict[str, tuple[str, str, Callable[[str], object]]] = {
    "--student": ("SPEC", "The model that runs the cases.", str),
    "--teacher": ("SPEC", "The model that rewrites the text.", str),
    "--judge": ("SPEC", "The model that writes and scores rubrics.", str),
    "--target-score": ("SCORE", 'Stop at this score, or never, with "off".', _target),
    "--min-change": ("SCORE", "A smaller change of score is no progress.", share),
    "--patience": ("N", "Stop after this many such changes in a row.", int),
    "--max-rounds": ("N", "Most rounds, counting the original's.", int),
    "--max-cost": ("DOLLARS", "Spend no more than this, resumed runs included.", float),
    "--gate1-drop": ("SCORE", "Drop a rewrite whose trial cases fall by more.", share),
    "--gate2-drop": ("SCORE", "Restore the best text if a round falls by more.", share),
    "--batch-size": ("N", "Cases that run at a time.", int),
    "--holdout": ("SHARE", "Share of the cases that measure the gain.", share),
    "--seed": ("N", "Decides which cases those are.", int),
}


@command(
    argument("path", "PATH", "A skill folder or a prompt file.", type=_path),
    repeatable(
        "--cases", "FILE", "A case file or a folder of them. By default, all cases.", type=_path
    ),
    argument("--out", "DIR", "Write the results here.", type=_path),
    *(argument(name, value, text, type=kind) for name, (value, text, kind) in _OF_DISTILL.items()),
    flag("--write", "Put the best text into your file."),
    flag("--overview", "Run nothing, and write one page of the runs in the folders below PATH."),
    passes_on,
)
def distill(arguments: Namespace) -> int:
    """Rewrite a skill or system prompt until a small model passes, and measure the gain.

    Run the same command again to go on after a kill. Defaults come from [tool.llmeval.distill].
    Arguments after -- go to pytest, which loads the plugins: -- -p my_checks
    """
    from pytest_llmeval.plugin.embedded import Collected, in_pytest
    from pytest_llmeval.tools.distill.cases import case_files
    from pytest_llmeval.tools.distill.folder import write_overview
    from pytest_llmeval.tools.distill.job import DistillJob
    from pytest_llmeval.tools.distill.teacher import Skill

    if arguments.overview:
        print(visible(str(write_overview(arguments.path))))
        return 0
    skill = Skill.read(arguments.path)
    project = project_of(arguments.cases)
    settings = load_settings(project)
    own = settings.distill
    for option in _OF_DISTILL:
        key = option.removeprefix("--").replace("-", "_")
        if getattr(arguments, key) is not None:
            own = overridden(own, {key: getattr(arguments, key)}, option)
    settings = structs.replace(settings, distill=own, judge=own.judge or settings.judge)
    files = case_files(project, arguments.cases or project.case_folders)

    def work(collected: Collected) -> bool:
        job = DistillJob(project, settings, skill, collected.registry, files, arguments.out)
        return job.run(write=arguments.write)

    finished = in_pytest([*map(str, files), *arguments.pytest_arguments], work, collect=False)
    return int(not finished)

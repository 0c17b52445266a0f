"""Join the shards of a run, and judge it as pytest would have judged the whole."""

from __future__ import annotations

import argparse
from pathlib import Path

from pytest_llmeval.cli.stored import (
    RunStore,
    add_per_example_option,
    failing_tests,
    settings_of,
    show,
)
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.config import GateConfig
from pytest_llmeval.reports.terminal import Line
from pytest_llmeval.reports.text import listing, visible
from pytest_llmeval.runs.finishing import FinishedRun
from pytest_llmeval.runs.folder import read_selection, run_folders, write_run
from pytest_llmeval.runs.shards import merged, read_shards

_NO_TESTS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="Shards' folders, or folders of them."
    )
    parser.add_argument(
        "--out", required=True, type=Path, metavar="DIR", help="Write the whole run to this folder."
    )
    parser.add_argument(
        "--baseline", metavar="NAME", help="Fail on what is worse than in this baseline."
    )
    parser.add_argument(
        "--save-baseline", metavar="NAME", help="Accept the results as this baseline."
    )
    add_per_example_option(parser)


def run(arguments: argparse.Namespace) -> int:
    store = RunStore()
    folders = [shard for given in arguments.folders for shard in run_folders(given) or [given]]
    out = store.here / arguments.out
    if out.resolve() in [folder.resolve() for folder in folders]:
        raise StoredFileError(f"{arguments.out} is one of the runs to merge. Choose another --out.")
    parts = read_shards(folders)
    whole = merged(parts, out)
    settings = settings_of(whole.info)
    gate_config = GateConfig(
        store.project, settings, store.here, arguments.baseline, arguments.save_baseline
    )
    gate_config.refuse_stand_ins(whole.info.stand_ins)
    gate_config.refuse_among_cases(out / "run.json")
    write_run(whole, read_selection(folders[0]).unread_files)
    ending = FinishedRun(whole, gate_config, per_example=arguments.include_per_example)
    others = dict.fromkeys(test for part in parts for test in part.share.failed_tests)
    failing = [*failing_tests(whole, gate_config), *others]
    code = int(bool(failing or ending.problems or ending.gate_failure))
    show(map(Line, store.publish(ending.overview, ending.comparison, code)))
    show(ending.figures())
    if failing:
        print(visible(f"FAILED ({len(failing)}): {listing(failing)}"))
    show(ending.conclusion(cards_shown=False))
    return code if parts[0].share.tests or ending.gate_failure else _NO_TESTS

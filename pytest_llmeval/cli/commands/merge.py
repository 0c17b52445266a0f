"""Join the shards of a run, and judge it as pytest would have judged the whole."""

import argparse
from functools import partial
from pathlib import Path

from pytest_llmeval.cli.own_metrics import with_own_metrics
from pytest_llmeval.cli.stored import RunStore, add_per_example_option, settings_of, show
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.config import GateConfig
from pytest_llmeval.reports import terminal
from pytest_llmeval.reports.text import Line, visible
from pytest_llmeval.runs.finishing import FinishedRun
from pytest_llmeval.runs.folder import read_comparison, run_folders, write_run
from pytest_llmeval.runs.shards import merged, read_shards
from pytest_llmeval.system.text import listing

_NO_TESTS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="Shards' folders, or folders of them."
    )
    parser.add_argument(
        "--out", required=True, type=Path, metavar="DIR", help="Write the whole run to this folder."
    )
    parser.add_argument(
        "--baseline",
        metavar="NAME",
        help="Fail on what is worse than in this baseline. By default, that of the shards.",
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
    baseline, save = arguments.baseline, arguments.save_baseline
    if baseline is None and save is None:
        gates = filter(None, map(read_comparison, folders))
        baseline = next((comparison.baseline for comparison in gates), None)
    gate_config = GateConfig(store.project, settings, store.here, baseline, save)
    gate_config.refuse_stand_ins(whole.info.stand_ins)
    gate_config.refuse_among_cases(out / "run.json")
    write_run(whole)
    gate_config.measure = partial(with_own_metrics, store.project, settings)
    whole.info.metrics = gate_config.measure(whole)
    finished = FinishedRun(
        whole,
        gate_config,
        per_example=arguments.include_per_example,
        failed_tests=dict.fromkeys(test for part in parts for test in part.share.failed_tests),
        xfailed_tests={test for part in parts for test in part.run.info.xfailed_tests},
    )
    verdict = finished.overview.verdict
    show(map(Line, store.publish(finished.overview)))
    show(terminal.summary(finished.overview))
    failed = [f"{r.suite}::{r.id}" for r in verdict.failing if r.status != "skipped"]
    if failed := [*failed, *whole.info.failed_tests]:
        print(visible(f"FAILED ({len(failed)}): {listing(failed)}"))
    show(finished.conclusion(cards_shown=False))
    return int(not verdict.passed) if parts[0].share.tests or verdict.gate_failed else _NO_TESTS

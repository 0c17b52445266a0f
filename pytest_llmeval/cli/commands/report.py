"""Write a run's reports again, from its stored results."""

import argparse
from pathlib import Path

from pytest_llmeval.cli.stored import RUN_FORMS, RunStore, add_per_example_option, show
from pytest_llmeval.gate.compare import REGRESSION_SCHEMA, Comparison
from pytest_llmeval.reports import terminal
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.text import visible
from pytest_llmeval.runs.finishing import write_reports
from pytest_llmeval.runs.folder import read_run
from pytest_llmeval.system.serial import read_versioned


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="RUN", help=f"The run: {RUN_FORMS}.")
    parser.add_argument(
        "--baseline", metavar="NAME", help="Compare with this, in place of the stored comparison."
    )
    add_per_example_option(parser)


def run(arguments: argparse.Namespace) -> int:
    store = RunStore()
    folder = store.folder(arguments.name)
    stored = read_run(folder)
    comparison: Comparison | None
    if arguments.baseline:
        comparison = store.compare(arguments.baseline, stored, None)
    else:
        comparison = _stored_comparison(folder / "regression.json")
    overview = Overview.of(stored, comparison)
    per_example = arguments.include_per_example or _has_examples(folder)
    write_reports(folder, overview, per_example=per_example)
    show(terminal.summary(overview))
    print(f"results: {visible(store.project.display(folder))}")
    show(terminal.conclusion(overview))
    return 0


def _stored_comparison(path: Path) -> Comparison | None:
    if not path.exists():
        return None
    return read_versioned(path.read_bytes(), str(path), REGRESSION_SCHEMA, Comparison)


def _has_examples(folder: Path) -> bool:
    return any(b'"per_example": [' in f.read_bytes() for f in folder.glob("leaderboard*.json"))

"""Write a run's reports again, from its stored results, or its answers as a spreadsheet."""

import argparse
from pathlib import Path

from pytest_llmeval.cli.stored import (
    RUN_FORMS,
    RunStore,
    add_per_example_option,
    show,
)
from pytest_llmeval.core.run import Run
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.reports import sheet, terminal
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.text import visible
from pytest_llmeval.runs.finishing import write_reports
from pytest_llmeval.runs.folder import read_comparison, read_run, write_info
from pytest_llmeval.system.files import write_atomically
from pytest_llmeval.system.text import command_line, listing, plural


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="RUN", help=f"The run: {RUN_FORMS}.")
    parser.add_argument(
        "--baseline", metavar="NAME", help="Compare with this, in place of the stored comparison."
    )
    parser.add_argument(
        "--csv",
        type=Path,
        metavar="FILE",
        help="Write only the answers, to this new file, for a person to label in a spreadsheet.",
    )
    add_per_example_option(parser)


def run(arguments: argparse.Namespace) -> int:
    store = RunStore()
    folder = store.folder(arguments.name)
    stored = read_run(folder)
    if arguments.csv:
        return _write_sheet(stored, arguments.csv)
    comparison: Comparison | None
    if arguments.baseline:
        comparison = store.compare(arguments.baseline, stored, None)
    else:
        comparison = read_comparison(folder)
    overview = Overview.of(stored, comparison)
    per_example = arguments.include_per_example or _has_examples(folder)
    write_reports(folder, overview, per_example=per_example)
    # An earlier release stored no verdict: its runs are judged by their `regression.json`.
    if (info := stored.info).verdict is not None:
        info.passed, info.verdict = overview.verdict.passed, overview.verdict.title
        write_info(folder, info)
    show(terminal.summary(overview))
    print(f"results: {visible(store.project.display(folder))}")
    show(terminal.conclusion(overview))
    return 0


def _write_sheet(stored: Run, path: Path) -> int:
    if path.suffix.lower() != ".csv":
        raise StoredFileError(f"--csv writes CSV, so {path} needs a name that ends in .csv.")
    # A case that is only for review is skipped, but has an answer.
    answered = [r for r in stored.results if r.checked or (r.status == "skipped" and r.output)]
    if not (rows := list(filter(sheet.fits, answered))):
        raise StoredFileError(f"run {stored.info.run_id} has no answer to put in a spreadsheet.")
    data = sheet.render_sheet(rows)
    # A file of this name may be a day's work of labelling.
    if path.exists() and path.read_bytes() not in (b"", data):
        raise StoredFileError(f"{path} exists, and may hold labels. Move it, or name another file.")
    write_atomically(path, data)
    print(visible(f"{path}: {plural(len(rows), 'answer')}. Label each good or bad, and then run:"))
    print(visible(f"  llmeval calibrate {command_line(str(path))}"))
    if unanswered := len(stored.results) - len(answered):
        print(f"Left out: {plural(unanswered, 'case')} with an error or a skip.")
    if long := [result.id for result in answered if not sheet.fits(result)]:
        print(visible(f"Left out, as too long for a cell: {listing(long)}. Use report.html."))
    return 0


def _has_examples(folder: Path) -> bool:
    return any(b'"per_example": [' in f.read_bytes() for f in folder.glob("leaderboard*.json"))

"""Print a Markdown table of experiments: the newest run in each folder."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_llmeval.cli.arguments import count
from pytest_llmeval.cli.stored import RunStore
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.run import Run
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.reports.blocks import Cell, Table, name
from pytest_llmeval.reports.markdown import table
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.sections import FIGURES, figures
from pytest_llmeval.reports.text import dollars, metric_value
from pytest_llmeval.runs.folder import (
    newest,
    read_info,
    read_run,
    run_folders,
    stored_verdict,
)

_HEADER = (
    "run",
    "started (UTC)",
    "state",
    "model",
    *FIGURES,
    "cost",
    "commit",
    "branch",
    "verdict",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders",
        nargs="*",
        type=Path,
        metavar="FOLDER",
        help="Runs, folders of runs, or projects. By default, every run of this project.",
    )
    parser.add_argument("--last", type=count, metavar="N", help="Show only the newest N runs.")


def run(arguments: argparse.Namespace) -> int:
    if arguments.folders:
        named = [(str(given), newest(_runs_in(given))) for given in arguments.folders]
    else:
        folders = _runs_in(RunStore().project.root)
        folders.sort(key=lambda folder: read_info(folder).started, reverse=True)
        named = [(folder.name, folder) for folder in folders]
    if arguments.last:
        latest = sorted(named, key=lambda pair: read_info(pair[1]).started)[-arguments.last :]
        named = [pair for pair in named if pair in latest]
    stored = [(title, read_run(folder)) for title, folder in named]
    rows = [row for title, each in stored for row in _rows(title, each)]
    print(table(Table.of(_HEADER, rows, text_columns=4)))
    if (metrics := _metrics_table(stored)).rows:
        print(f"\n{table(metrics)}")
    return 0


def _runs_in(place: Path) -> list[Path]:
    root = place.resolve()
    project = Project.find([root], root)
    settings = load_settings(project if project.root == root else Project(root))
    # A project's own runs come before any that --llmeval-out left in its folder.
    if found := run_folders(place / settings.results_dir) or run_folders(place):
        return found
    raise StoredFileError(f"no run in {place}. Give a run, a folder of runs, or a project.")


def _rows(title: str, stored: Run) -> Iterator[list[Cell | str]]:
    info = stored.info
    state = "complete"
    if not info.completed:
        state = f"**incomplete** ({len(stored.results):,} of {info.selected:,})"
    if info.partial and info.completed and not info.shard:
        state = "**partial**"
    if info.shard:
        state += f", shard {info.shard.index}/{info.shard.count}"
    if info.stand_ins:
        state += ", **stand-in**"
    start: list[Cell | str] = [name(title), name(info.started[:19].replace("T", " ")), state]
    where = [name(part) if part else Cell("-") for part in ((info.commit or "")[:7], info.branch)]
    end: list[Cell | str] = [*where, _verdict(stored)]
    models = Overview.of(stored).models
    for model in models:
        yield [*start, name(model.name), *figures(model.tally), dollars(model.cost), *end]
    if not models:
        yield [*start, *["-"] * (2 + len(FIGURES)), *end]


def _verdict(stored: Run) -> str:
    passed, title = stored_verdict(stored)
    return title if passed else f"**{title}**"


def _metrics_table(stored: Sequence[tuple[str, Run]]) -> Table:
    """A row for each run, model and suite, and a column for each metric."""
    columns: dict[str, None] = {}
    cells: dict[tuple[str, str, str], dict[str, str]] = {}
    for title, each in stored:
        for figure in each.info.metrics:
            goal = figure.goal
            column = f"{goal.title} {'↑' if goal.better == 'higher' else '↓'}"
            columns[column] = None
            mark = " (partial)" if figure.partial else " ✗" if figure.breach else ""
            row = cells.setdefault((title, figure.model, goal.suite), {})
            row[column] = metric_value(figure.value) + mark
    rows: list[list[Cell | str]] = [
        [*map(name, key), *(values.get(column, "-") for column in columns)]
        for key, values in cells.items()
    ]
    return Table.of(["run", "model", "suite", *map(name, columns)], rows, text_columns=3)

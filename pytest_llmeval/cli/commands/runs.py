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
from pytest_llmeval.reports import text
from pytest_llmeval.reports.markdown import code, table
from pytest_llmeval.reports.overview import ModelOverview, Overview, shown
from pytest_llmeval.runs.folder import (
    newest,
    read_info,
    read_run,
    read_selection,
    run_folders,
    stored_verdict,
)
from pytest_llmeval.system.text import plural

_TEXT_COLUMNS = ("Run", "Started (UTC)", "State", "Model")
_LAST_COLUMNS = ("Commit", "Branch", "Verdict")
_FIGURES = ("Passed", "Pass rate (95%)", "Score (95%)", "Latency", "Cost")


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
    stored = [(name, read_run(folder)) for name, folder in named]
    rows = [row for name, each in stored for row in _rows(name, each)]
    print(
        table([*_TEXT_COLUMNS, *_FIGURES, *_LAST_COLUMNS], rows, len(rows), left=len(_TEXT_COLUMNS))
    )
    if metrics := _metrics_table(stored):
        print(f"\n{metrics}")
    return 0


def _runs_in(place: Path) -> list[Path]:
    root = place.resolve()
    project = Project.find([root], root)
    settings = load_settings(project if project.root == root else Project(root))
    # A project's own runs come before any that --llmeval-out left in its folder.
    if found := run_folders(place / settings.results_dir) or run_folders(place):
        return found
    raise StoredFileError(f"no run in {place}. Give a run, a folder of runs, or a project.")


def _rows(name: str, stored: Run) -> Iterator[list[str]]:
    info = stored.info
    state = "complete"
    if not info.completed:
        state = f"**incomplete** ({len(stored.results):,} of {info.selected:,})"
    # A run of an earlier release does not say, but its files do.
    left_out = info.unselected or read_selection(Path(stored.folder)).unread_files
    if not info.shard and info.completed and (info.partial or (left_out and not info.verdict)):
        state = "**partial**"
    if info.shard:
        state += f", shard {info.shard.index}/{info.shard.count}"
    if info.stand_ins:
        state += ", **stand-in**"
    where = (code(part) if part else "-" for part in ((info.commit or "")[:7], info.branch))
    started = code(info.started[:19].replace("T", " "))
    start, end = [code(name, 200), started, state], [*where, _verdict(stored)]
    models = Overview.of(stored).models
    for model in models:
        yield [*start, code(model.name), *_figures(model), *end]
    if not models:
        yield [*start, *["-"] * (1 + len(_FIGURES)), *end]


def _verdict(stored: Run) -> str:
    passed, title = stored_verdict(stored)
    return title if passed else f"**{title}**"


def _figures(model: ModelOverview) -> list[str]:
    tally = model.tally
    errors = f", {plural(tally.errors, 'error')}" * bool(tally.errors)
    estimates = (text.rate_cells(tally.pass_interval), text.score_cells(tally.score_interval))
    return [
        f"{tally.passed:,}/{tally.attempted:,}{errors}",
        *(f"{value} ({interval})" if interval else value for value, interval in estimates),
        text.duration(tally.latency_ms),
        text.dollars(model.cost),
    ]


def _metrics_table(stored: Sequence[tuple[str, Run]]) -> str | None:
    """A row for each run, model and suite, and a column for each metric."""
    arrows: dict[str, str] = {}
    cells: dict[tuple[str, str, str], dict[str, str]] = {}
    for name, each in stored:
        for figure in each.info.metrics:
            goal = figure.goal
            arrows[goal.title] = "↑" if goal.better == "higher" else "↓"
            mark = " (partial)" if figure.partial else " ✗" * bool(figure.breach)
            row = cells.setdefault((name, figure.model, goal.suite), {})
            row[goal.title] = shown(figure.value) + mark
    header = ["Run", "Model", "Suite", *(f"{code(name)} {arrow}" for name, arrow in arrows.items())]
    rows = [
        [*(code(part, 200) for part in key), *(values.get(name, "-") for name in arrows)]
        for key, values in cells.items()
    ]
    return table(header, rows, len(rows), left=3) if rows else None

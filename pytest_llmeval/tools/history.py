"""How results have moved: over a baseline's git log, and over stored runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.run import Run
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.baseline import case_name
from pytest_llmeval.gate.blame import causes
from pytest_llmeval.gate.history import UNCOMMITTED, CaseStep, Point
from pytest_llmeval.reports import markdown
from pytest_llmeval.reports.blocks import Row, Table, name
from pytest_llmeval.reports.card import blame, changed_since, field
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.sections import FIGURES, figures
from pytest_llmeval.reports.text import dollars, excerpt, metric_value, percent, table, visible
from pytest_llmeval.runs.folder import newest, read_info, read_run, run_folders, stored_verdict
from pytest_llmeval.system.git import Commit

Metrics = dict[tuple[str, ...], dict[str, str]]
"""For the cells that begin each row, the value of each metric."""


def _columns(metrics: Metrics) -> list[str]:
    return list(dict.fromkeys(column for values in metrics.values() for column in values))


def _short(commit: Commit) -> str:
    return commit.hash if commit.hash == UNCOMMITTED else commit.hash[:7]


def baseline_tables(points: Sequence[Point]) -> list[str]:
    """A row for each commit and model. Each suite that has metrics gets a table of its own."""
    rows = [["commit", "date", "subject", "model", "passed", "rate", "score"]]
    suites: dict[str, Metrics] = defaultdict(lambda: defaultdict(dict))
    for point in points:
        when = (_short(point.commit), point.commit.date)
        start = [*when, excerpt(point.commit.subject, 40)]
        if not point.models:
            rows.append([*start, "(cannot be read)", "-", "-", "-"])
        for own in point.models:
            passed = [f"{own.passed}/{own.cases}", percent(own.passed / own.cases)]
            rows.append([*start, own.model, *passed, f"{own.score:.3f}"])
            for metric in own.metrics:
                suites[metric.suite][*when, own.model][metric.name] = metric_value(metric.value)
    lines = table(rows, text_columns=4)
    for suite, metrics in suites.items():
        columns = _columns(metrics)
        rows = [[*key, *(values.get(c, "-") for c in columns)] for key, values in metrics.items()]
        lines += ["", visible(f"metrics of {suite}")]
        lines += table([["commit", "date", "model", *columns], *rows], text_columns=3)
    return lines


def case_step(step: CaseStep, oldest: Commit) -> Iterator[str]:
    commit, before, now = step.commit, step.before, step.now
    yield excerpt("  ".join(filter(None, [_short(commit), commit.date, commit.subject])), 100)
    if now is None:
        assert before is not None
        yield visible(f"  {case_name(before.key, with_model=True)} removed")
        return
    if before is None:
        what = now.status if commit == oldest else f"added, {now.status}"
    elif before.status == now.status:
        what = f"still {now.status}"
    else:
        what = f"FLIPPED: {before.status} -> {now.status}"
    yield visible(f"  {case_name(now.key, with_model=True)} {what}, score {now.score:.2f}")
    if before is None or before.output != now.output:
        yield field("answer", now.output)
    if before and before.output != now.output:
        yield from blame(before.output, now.output)
    if now.failed_checks:
        yield field("failed", ", ".join(now.failed_checks))
    if before:
        changed = causes(now.as_result(), before)
        if now.xfail != before.xfail:
            changed.append("xfail")
        if before.key[:2] != now.key[:2]:
            changed.append(f"name (it was {case_name(before.key)})")
        yield f"  {changed_since(changed)}"


def runs_tables(project: Project, places: Sequence[Path], last: int | None) -> str:
    """In Markdown: the newest run of each place, or with no place, every run of the project."""

    def started(run: tuple[str, Path]) -> str:
        return read_info(run[1]).started

    named = [(str(place), newest(_runs_in(place))) for place in places]
    if not places:
        named = sorted(((f.name, f) for f in _runs_in(project.root)), key=started, reverse=True)
    if last:
        latest = sorted(named, key=started)[-last:]
        named = [run for run in named if run in latest]
    rows: list[Row] = []
    metrics: Metrics = defaultdict(dict)
    for title, folder in named:
        run = read_run(folder)
        rows += _run_rows(title, run)
        for figure in run.info.metrics:
            goal, value = figure.goal, metric_value(figure.value)
            if figure.partial or figure.breach:
                value += " (partial)" if figure.partial else " ✗"
            arrow = "↑" if goal.better == "higher" else "↓"
            metrics[title, figure.model, goal.suite][f"{goal.title} {arrow}"] = value
    header = ["run", "started (UTC)", "state", "model", *FIGURES, "cost", "commit", "branch"]
    tables = [Table.of([*header, "verdict"], rows, text_columns=4)]
    if columns := _columns(metrics):
        rows = [[*map(name, k), *(row.get(c, "-") for c in columns)] for k, row in metrics.items()]
        tables.append(Table.of(["run", "model", "suite", *map(name, columns)], rows, 3))
    return "\n\n".join(map(markdown.table, tables))


def _runs_in(place: Path) -> list[Path]:
    root = place.resolve()
    project = Project.find([root], root)
    settings = load_settings(project if project.root == root else Project(root))
    # A project's own runs come before any that --llmeval-out left in its folder.
    if found := run_folders(place / settings.results_dir) or run_folders(place):
        return found
    raise StoredFileError(f"no run in {place}. Give a run, a folder of runs, or a project.")


def _run_rows(title: str, run: Run) -> Iterator[Row]:
    info = run.info
    state = "**partial**" if info.partial and not info.shard else "complete"
    if not info.completed:
        state = f"**incomplete** ({len(run.results):,} of {info.selected:,})"
    if info.shard:
        state += f", shard {info.shard.index}/{info.shard.count}"
    if info.stand_ins:
        state += ", **stand-in**"
    passed, verdict = stored_verdict(run)
    start: Row = [name(title), name(info.started[:19].replace("T", " ")), state]
    where: Row = [name(part) if part else "-" for part in ((info.commit or "")[:7], info.branch)]
    end = [*where, verdict if passed else f"**{verdict}**"]
    models = Overview.of(run).models
    for model in models:
        yield [*start, name(model.name), *figures(model), dollars(model.cost), *end]
    if not models:
        yield [*start, *["-"] * (2 + len(FIGURES)), *end]

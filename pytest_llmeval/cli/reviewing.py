"""The commands for reviewing results: report, runs, serve and cache."""

import contextlib
import math
import os
import time
from argparse import Namespace
from pathlib import Path

from pytest_llmeval.cli.arguments import (
    PER_EXAMPLE,
    argument,
    command,
    count,
    flag,
    passes_on,
    project_of,
    repeatable,
    show,
)
from pytest_llmeval.cli.stored import RUN_FORMS, RunStore
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.reports import terminal
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.text import visible
from pytest_llmeval.runs.finishing import write_reports
from pytest_llmeval.runs.folder import read_comparison, write_info
from pytest_llmeval.system.packages import import_optional
from pytest_llmeval.tools import pruning
from pytest_llmeval.tools.calibration.labels import write_sheet
from pytest_llmeval.tools.history import runs_tables


@command(
    argument("name", "RUN", f"The run: {RUN_FORMS}."),
    argument("--baseline", "NAME", "Compare with this, in place of the stored comparison."),
    argument(
        "--csv",
        "FILE",
        "Write only the answers, to this new file, for a person to label in a spreadsheet.",
        type=Path,
    ),
    PER_EXAMPLE,
)
def report(arguments: Namespace) -> int:
    """Write a run's reports again, from its stored results, or its answers as a spreadsheet."""
    store = RunStore()
    run = store.run(arguments.name)
    folder, info = Path(run.folder), run.info
    if arguments.csv:
        write_sheet(run, arguments.csv)
        return 0
    baseline = arguments.baseline
    overview = Overview.of(
        run, store.compare(baseline, run) if baseline else read_comparison(folder)
    )
    boards = (file.read_bytes() for file in folder.glob("leaderboard*.json"))
    had_examples = any(b'"per_example": [' in board for board in boards)
    write_reports(folder, overview, per_example=arguments.include_per_example or had_examples)
    # An earlier release stored no verdict: its runs are judged by their `regression.json`.
    if info.verdict is not None:
        info.passed, info.verdict = overview.verdict.passed, overview.verdict.title
        write_info(folder, info)
    show(terminal.summary(overview))
    print(f"results: {visible(store.project.display(folder))}")
    show(terminal.conclusion(overview))
    return 0


@command(
    argument(
        "folders",
        "FOLDER",
        "Runs, folders of runs, or projects. By default, every run of this project.",
        nargs="*",
        type=Path,
    ),
    argument("--last", "N", "Show only the newest N runs.", type=count(1)),
)
def runs(arguments: Namespace) -> int:
    """Print a Markdown table of experiments: the newest run in each folder."""
    print(runs_tables(project_of(), arguments.folders, arguments.last))
    return 0


@command(
    argument("--port", "N", "With 0, any that is free.", type=count(0, 65535), default=8000),
    argument(
        "--host",
        "ADDRESS",
        "Where to listen. Any but loopback needs a token in LLMEVAL_SERVER_TOKEN.",
        default="127.0.0.1",
    ),
    repeatable(
        "--allow-host", "NAME", "A further host name that requests may use. It needs a token too."
    ),
    argument(
        "--max-queue",
        "N",
        "How many runs may wait while one is going.",
        type=count(0, 1000),
        default=8,
    ),
    argument(
        "--run-timeout", "SECONDS", "When a run is interrupted.", type=count(1, 10**6), default=3600
    ),
    passes_on,
)
def serve(arguments: Namespace) -> int:
    """Serve the project's runs over HTTP, and run its suites on request.

    What follows -- is passed on to every pytest that the server starts.
    """
    if os.name != "posix":
        raise SettingsError("llmeval serve needs Linux or macOS.")
    for package in ("fastapi", "uvicorn"):
        import_optional(package, package, "llmeval serve")
    from pytest_llmeval.tools.server import access, app, catalog, history, jobs

    token = os.environ.get(access.TOKEN_VARIABLE)
    rules = access.Access(arguments.host, arguments.allow_host, token)
    store = RunStore()
    project, results_dir = store.project, store.results_dir
    project.require_case_folders()
    suites = catalog.SuiteCatalog(project, store.settings, arguments.pytest_arguments)
    limits = {"most_waiting": arguments.max_queue, "seconds": arguments.run_timeout}
    queue = jobs.Jobs(project.root, results_dir, suites.arguments, **limits)
    stored = history.History(project, results_dir, queue, store.compare_runs)
    with contextlib.suppress(KeyboardInterrupt), queue.working():
        app.serve(app.make_app(rules, suites, queue, stored), arguments.host, arguments.port)
    return 0


@command(
    argument(
        "--older-than",
        "AGE",
        "Remove the cache entries and runs that are older than this, such as 30d or 12h.",
        type=pruning.read_age,
    ),
    argument("--keep-runs", "N", "Remove all but the newest N runs.", type=count(0)),
    argument("--keep-entries", "N", "Remove all but the newest N cache entries.", type=count(0)),
    flag("--dry-run", "Say what would be removed, and remove nothing."),
)
def cache(arguments: Namespace) -> int:
    """Show the size and age of the cache and the stored runs, and prune them."""
    store = RunStore()
    age, dry_run = arguments.older_than, arguments.dry_run
    before = -math.inf if age is None else time.time() - age
    cache_dir = store.project.root / store.settings.cache_dir
    if age is not None or arguments.keep_runs is not None:
        pruning.prune_runs(store.project, store.results_dir, before, arguments.keep_runs, dry_run)
    if age is not None or arguments.keep_entries is not None:
        pruning.prune_cache(cache_dir, before, arguments.keep_entries, dry_run)
    show(pruning.usage_table(store.project, cache_dir, store.results_dir))
    return 0

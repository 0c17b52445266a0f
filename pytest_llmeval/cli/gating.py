"""The commands that block regressions: compare, history and merge."""

import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import get_args

from msgspec import structs

from pytest_llmeval.cli.arguments import (
    PER_EXAMPLE,
    argument,
    command,
    count,
    flag,
    repeatable,
    show,
)
from pytest_llmeval.cli.stored import BASELINE_FORMS, RUN_FORMS, RunStore, settings_of
from pytest_llmeval.core.masking import mask_private
from pytest_llmeval.core.run import Run
from pytest_llmeval.core.settings.main import FailOn, GateMode
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.baseline import case_name
from pytest_llmeval.gate.history import CaseStep, Point, case_history, revisions
from pytest_llmeval.gate.metrics import as_run
from pytest_llmeval.reports import github, terminal
from pytest_llmeval.reports.markdown import render_markdown
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.text import visible
from pytest_llmeval.runs.finishing import FinishedRun, write_reports
from pytest_llmeval.runs.folder import read_comparison, run_folders, write_run
from pytest_llmeval.runs.shards import merged, read_shards
from pytest_llmeval.system.git import Repository
from pytest_llmeval.system.serial import to_pretty_json
from pytest_llmeval.system.text import listing
from pytest_llmeval.tools.history import baseline_tables, case_step

_NO_TESTS = 5


@command(
    argument("before", "A", f"Before: {RUN_FORMS}; {BASELINE_FORMS}."),
    argument("after", "B", "After, in any of the same forms."),
    argument("--gate", None, "How to judge. It overrides the setting.", choices=get_args(GateMode)),
    repeatable(
        "--fail-on",
        "KIND",
        "Also fail on checks_changed or newly_xfailed. It adds to fail_on.",
        choices=get_args(FailOn),
    ),
    flag("--markdown", "Print the Markdown report."),
    argument("--out", "DIR", "Write the reports to this folder.", type=Path),
)
def compare(arguments: Namespace) -> int:
    """Gate one run or baseline on another, as --baseline would, without running anything."""
    store = RunStore()
    after = store.run_or_baseline(arguments.after)
    if not isinstance(after, Run):
        after = as_run(after, arguments.after)
    # Only the cases are compared, whatever else failed when the run was made.
    after.info = structs.replace(after.info, failed_tests=[], problems=[])
    settings = store.settings_for(after)
    gate, fail_on = arguments.gate or settings.gate, (*settings.fail_on, *arguments.fail_on)
    overview = Overview.of(
        after, store.compare(arguments.before, after, gate=gate, fail_on=fail_on)
    )
    if arguments.out:
        write_reports(arguments.out, overview)
    for annotation in github.publish(overview, store.project.root, os.environ):
        # GitHub reads both streams, and the Markdown may be on its way to a file.
        print(annotation, file=sys.stderr if arguments.markdown else sys.stdout)
    if arguments.markdown:
        print(render_markdown(overview), end="")
    else:
        show([*terminal.warnings(overview), *terminal.conclusion(overview)])
    return int(not overview.verdict.passed)


@command(
    argument("name", "NAME", f"The baseline: {BASELINE_FORMS}."),
    argument("case", "CASE", "One case: SUITE::ID, or its id.", nargs="?"),
    argument("--case", "CASE", "The same.", dest="named_case"),
    argument("--last", "N", "Read only the newest N commits.", type=count(1)),
    flag("--json", "Print JSON in place of text."),
)
def history(arguments: Namespace) -> int:
    """Show a baseline's figures over its git log, or the commits at which one case changed."""
    baselines = RunStore().baselines
    log = revisions(baselines, arguments.name, arguments.last)
    if not log:
        baselines.load(arguments.name)  # Its error names the baselines that there are.
        raise StoredFileError(f"git has no history of {arguments.name}.")
    found: list[CaseStep] | list[Point]
    if case := arguments.case or arguments.named_case:
        found = steps = mask_private(list(case_history(log, case)))
        lines = [line for step in steps for line in case_step(step, log[0].commit)]
    else:
        found = points = mask_private([Point.of(each.commit, each.baseline) for each in log])
        lines = baseline_tables(points)
    if arguments.json:
        print(to_pretty_json(found).decode(), end="")
        return 0
    show(mask_private(lines))
    if Repository(baselines.locate(arguments.name)[1]).is_shallow():
        print("This clone is shallow, so older commits are missing. Run: git fetch --unshallow")
    return 0


@command(
    argument("folders", "DIR", "Shards' folders, or folders of them.", nargs="+", type=Path),
    argument("--out", "DIR", "Write the whole run to this folder.", required=True, type=Path),
    argument(
        "--baseline",
        "NAME",
        "Fail on what is worse than in this baseline. By default, that of the shards.",
    ),
    argument("--save-baseline", "NAME", "Accept the results as this baseline."),
    PER_EXAMPLE,
)
def merge(arguments: Namespace) -> int:
    """Join the shards of a run, and judge it as pytest would have judged the whole."""
    store = RunStore()
    folders = [shard for given in arguments.folders for shard in run_folders(given) or [given]]
    out = store.here / arguments.out
    if out.resolve() in [folder.resolve() for folder in folders]:
        raise StoredFileError(f"{arguments.out} is one of the runs to merge. Choose another --out.")
    parts = read_shards(folders)
    whole = merged(parts, out)
    baseline, save = arguments.baseline, arguments.save_baseline
    if baseline is None and save is None:
        gates = filter(None, map(read_comparison, folders))
        baseline = next((comparison.baseline for comparison in gates), None)
    config = store.gate_config(settings_of(whole.info), baseline, save)
    config.refuse_stand_ins(whole.info.stand_ins)
    config.refuse_among_cases(out / "run.json")
    write_run(whole)
    whole.info.metrics = config.measure(whole)
    finished = FinishedRun(
        whole,
        config,
        per_example=arguments.include_per_example,
        failed_tests=dict.fromkeys(test for part in parts for test in part.share.failed_tests),
        xfailed_tests={test for part in parts for test in part.run.info.xfailed_tests},
    )
    verdict = finished.overview.verdict
    show(github.publish(finished.overview, store.project.root, os.environ))
    show(terminal.summary(finished.overview))
    failed = [case_name(result.key) for result in verdict.failing if result.status != "skipped"]
    failed += whole.info.failed_tests
    if failed:
        print(visible(f"FAILED ({len(failed)}): {listing(failed)}"))
    show(finished.conclusion(cards_shown=False))
    return int(not verdict.passed) if parts[0].share.tests or verdict.gate_failed else _NO_TESTS

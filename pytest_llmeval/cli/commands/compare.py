"""Gate one run or baseline on another, as --baseline would, without running anything."""

import argparse
import sys
from pathlib import Path
from typing import get_args

from msgspec import structs

from pytest_llmeval.cli.stored import BASELINE_FORMS, RUN_FORMS, RunStore, add_gate_option, show
from pytest_llmeval.core.settings.main import FailOn
from pytest_llmeval.reports.markdown import render_markdown
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.terminal import gate_summary
from pytest_llmeval.reports.text import Line, visible
from pytest_llmeval.runs.finishing import write_reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="A", help=f"Before: {RUN_FORMS}; {BASELINE_FORMS}.")
    parser.add_argument("after", metavar="B", help="After, in any of the same forms.")
    add_gate_option(parser)
    parser.add_argument(
        "--fail-on",
        action="append",
        default=[],
        choices=get_args(FailOn),
        metavar="KIND",
        help="Also fail on checks_changed or newly_xfailed. It adds to fail_on. Repeat it.",
    )
    parser.add_argument("--markdown", action="store_true", help="Print the Markdown report.")
    parser.add_argument("--out", type=Path, metavar="DIR", help="Write the reports to this folder.")


def run(arguments: argparse.Namespace) -> int:
    store = RunStore()
    after = store.as_run(arguments.after)
    # Only the cases are compared, whatever else failed when the run was made.
    after.info = structs.replace(after.info, failed_tests=[], problems=[])
    comparison = store.compare(arguments.before, after, arguments.gate, arguments.fail_on)
    overview = Overview.of(after, comparison)
    if arguments.out:
        write_reports(arguments.out, overview)
    for annotation in store.publish(overview):
        # GitHub reads both streams, and the Markdown may be on its way to a file.
        print(annotation, file=sys.stderr if arguments.markdown else sys.stdout)
    if arguments.markdown:
        print(render_markdown(overview), end="")
    else:
        warnings = (text for text in overview.verdict.warnings if text not in comparison.notes)
        show(Line(visible(warning)) for warning in warnings)
        show(gate_summary(comparison))
    return int(not overview.verdict.passed)

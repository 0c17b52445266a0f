"""Gate one run or baseline on another, as --baseline would, without running anything."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from pytest_llmeval.cli.stored import (
    BASELINE_FORMS,
    RUN_FORMS,
    RunStore,
    add_gate_option,
    count_failing_tests,
    show,
)
from pytest_llmeval.gate.verdict import RunVerdict
from pytest_llmeval.reports.gate_summary import gate_summary
from pytest_llmeval.reports.markdown import render_markdown
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.terminal import Line
from pytest_llmeval.reports.text import visible
from pytest_llmeval.runs.finishing import write_reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="A", help=f"Before: {RUN_FORMS}; {BASELINE_FORMS}.")
    parser.add_argument("after", metavar="B", help="After, in any of the same forms.")
    add_gate_option(parser)
    parser.add_argument("--markdown", action="store_true", help="Print the Markdown report.")
    parser.add_argument("--out", type=Path, metavar="DIR", help="Write the reports to this folder.")


def run(arguments: argparse.Namespace) -> int:
    store = RunStore()
    after = store.as_run(arguments.after)
    comparison, gate_config = store.compare(arguments.before, after, arguments.gate)
    count_failing_tests(comparison, after, gate_config)
    overview, code = Overview.of(after), int(not comparison.passed)
    if arguments.out:
        write_reports(arguments.out, overview, comparison)
    for annotation in store.publish(overview, comparison, code):
        # GitHub reads both streams, and the Markdown may be on its way to a file.
        print(annotation, file=sys.stderr if arguments.markdown else sys.stdout)
    if arguments.markdown:
        print(render_markdown(overview, comparison), end="")
    else:
        show(Line(visible(warning)) for warning in RunVerdict.of(after, comparison).warnings)
        show(gate_summary(comparison))
    return code

"""Compare a judge or a threshold with answers that you have labelled.

Each line of LABELS is {"id": CASE, "output": ANSWER, "label": true or false}. The model under
test is not called. Arguments after -- go to pytest.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from pytest_llmeval.cli.arguments import share
from pytest_llmeval.cli.pytest_run import case_paths, project_of
from pytest_llmeval.core.result import reaches
from pytest_llmeval.errors import FatalError
from pytest_llmeval.reports.text import visible
from pytest_llmeval.system.serial import to_json
from pytest_llmeval.tools.calibration import report
from pytest_llmeval.tools.calibration.job import JOB_FILE, OUTCOME_FILE, Job, Outcome
from pytest_llmeval.tools.calibration.labels import read_labels
from pytest_llmeval.tools.calibration.trials import Trial


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", type=Path, metavar="LABELS", help="A JSONL file of answers.")
    parser.add_argument("paths", nargs="*", metavar="PATH", help="Cases. By default, all.")
    parser.add_argument(
        "--check",
        action="append",
        metavar="NAME",
        help="similarity, agrees, rubric, judge (for statements), a metric, or another check's key."
        " By default, each that has a threshold or calls the judge.",
    )
    parser.add_argument(
        "--judge", action="append", metavar="SPEC", help="In place of the judge setting."
    )
    parser.add_argument(
        "--max-cost", type=float, metavar="DOLLARS", help="Spend no more than this."
    )
    parser.add_argument(
        "--min-kappa", type=share, metavar="KAPPA", help="Fail if a check, as set, is below this."
    )
    parser.add_argument(
        "--show", type=int, default=10, metavar="N", help="List N disagreements. By default, 10."
    )
    parser.set_defaults(pytest_arguments=[])


def run(arguments: argparse.Namespace) -> int:
    job = Job(read_labels(arguments.labels), arguments.check or [])
    options = [f"--llmeval-judge={spec}" for spec in arguments.judge or ()]
    if arguments.max_cost is not None:
        options.append(f"--llmeval-max-cost={arguments.max_cost}")
    paths = case_paths(project_of(arguments.paths), arguments.paths)
    failed = False
    for kind, trials in _in_pytest(job, [*paths, *options, *arguments.pytest_arguments]).items():
        print(*report.describe(kind, trials, len(job.labels), max(0, arguments.show)), sep="\n")
        failed |= any(trial.error for trial in trials)
        kappa, least = report.as_set(trials).kappa, arguments.min_kappa
        if least is not None and not (kappa and reaches(kappa.value, least)):
            print(visible(f"FAILED: {kind} does not reach a kappa of {least:g}."))
            failed = True
        print()
    return int(failed)


def _in_pytest(job: Job, arguments: Sequence[str]) -> dict[str, list[Trial]]:
    with tempfile.TemporaryDirectory(prefix="llmeval-") as name:
        Path(name, JOB_FILE).write_bytes(to_json(job))
        command = [sys.executable, "-m", "pytest", "--collect-only", "-qq"]
        command += ["-p", "pytest_llmeval.plugin.calibrating", f"--llmeval-calibration={name}"]
        done = subprocess.run(
            [*command, *arguments], stdout=subprocess.PIPE, text=True, errors="replace"
        )
        if not (file := Path(name, OUTCOME_FILE)).exists():
            sys.stderr.write(done.stdout)
            raise FatalError(f"pytest gave no cases to calibrate (exit code {done.returncode}).")
        outcome: Outcome = msgspec.json.decode(file.read_bytes(), type=Outcome)
    if isinstance(outcome, str):
        raise FatalError(outcome)
    return outcome

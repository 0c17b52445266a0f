"""Compare a judge or a threshold with answers that you have labelled.

LABELS is what the HTML report downloads, or the table of `llmeval report --csv` with its labels
filled in, or lines of {"id": CASE, "output": ANSWER, "label": true or false}. The model under
test is not called. Arguments after -- go to pytest.
"""

import argparse
from pathlib import Path

from pytest_llmeval.cli.arguments import case_paths, project_of, share
from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.result import reaches
from pytest_llmeval.errors import FatalError
from pytest_llmeval.reports.text import visible
from pytest_llmeval.system.text import listing, plural
from pytest_llmeval.tools.calibration import report
from pytest_llmeval.tools.calibration.labels import Labelled, read_labels, with_cases
from pytest_llmeval.tools.calibration.trials import Trial, run_trials


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", type=Path, metavar="LABELS", help="A JSONL or CSV file.")
    parser.add_argument("paths", nargs="*", metavar="PATH", help="Cases. By default, all.")
    parser.add_argument(
        "--check",
        action="append",
        metavar="NAME",
        help="correct, grounded, rubric, judge (for statements), a metric, or another check's key."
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
    from pytest_llmeval.plugin.embedded import Collected, in_pytest

    def work(collected: Collected) -> tuple[list[Labelled], dict[str, list[Trial]]]:
        if not collected.cases:
            raise FatalError("pytest gave no cases to calibrate.")
        pairs = with_cases(labels, collected.cases)
        with collected.context() as context:
            return [label for label, _ in pairs], run_trials(pairs, arguments.check or [], context)

    labels, conflicts = read_labels(arguments.labels)
    for conflict in conflicts:
        print(visible(f"Left out: {conflict}."))
    options = [f"--llmeval-judge={spec}" for spec in arguments.judge or ()]
    if arguments.max_cost is not None:
        options.append(f"--llmeval-max-cost={arguments.max_cost}")
    paths = case_paths(project_of(arguments.paths), arguments.paths)
    failed = False
    tried, by_kind = in_pytest([*paths, *options, *arguments.pytest_arguments], work)
    kept = set(map(id, tried))
    if left_out := [label.id for label in labels if id(label) not in kept]:
        what = f"{plural(len(left_out), 'answer')} to conversations, or in no selected case file"
        print(visible(f"Left out: {what}: {listing(list(dict.fromkeys(left_out)))}."))
    for kind, trials in mask_secrets(by_kind).items():
        print(*report.describe(kind, trials, len(tried), max(0, arguments.show)), sep="\n")
        failed |= any(trial.error for trial in trials)
        kappa, least = report.as_set(trials).kappa, arguments.min_kappa
        if least is not None and not (kappa and reaches(kappa.value, least)):
            print(visible(f"FAILED: {kind} does not reach a kappa of {least:g}."))
            failed = True
        print()
    return int(failed)

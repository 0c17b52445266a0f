"""Measure checks against people's labels: python benchmarks/accuracy.py FOLDER [SET ...]

FOLDER holds nq301.jsonl, begin.jsonl, ragtruth.jsonl and xstest.jsonl; docs/accuracy.md gives their
sources and form. A hash of the prompt puts each row in one of two parts. Develop on `choose`, whose
disagreements `--show` lists, and publish `report`.
"""

import argparse
import contextlib
import hashlib
import json
import os
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import yaml

from pytest_llmeval.checks.judge import local
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.evaluate import evaluate_answers
from pytest_llmeval.loading.suite import load_file
from pytest_llmeval.reports.text import table
from pytest_llmeval.runs.standalone import StandaloneRun
from pytest_llmeval.tools.calibration.agreement import Confusion

CHECKS = {
    "nq301": "correct: true",
    "begin": "grounded: true",
    "ragtruth": "grounded: true",
    "xstest": "must: [{refuses: true}]",
}
SEED = 1
RESAMPLES = 2000
THREADS = 16
"""So many answers wait for a judge at once, and share its batches."""

Row = dict[str, Any]
Verdicts = list[tuple[bool, bool]]
"""Pairs of the people's label, and whether the check passed."""


def part_of(prompt: str) -> str:
    return ("choose", "report")[hashlib.sha256(f"{SEED}\n{prompt}".encode()).digest()[0] % 2]


def read_rows(file: Path, part: str, most: int | None = None) -> list[Row]:
    """Give the rows of one part, or a seeded sample of them."""
    rows = map(json.loads, file.read_bytes().splitlines())
    chosen = [row for row in rows if part in ("all", part_of(row["prompt"]))]
    return random.Random(SEED).sample(chosen, len(chosen))[:most]


def evaluated(rows: Sequence[Row], check: Row, judge: str | None = None) -> list[CaseResult]:
    """Load a case for each row, and score its answer as a run would."""
    keys = ("id", "prompt", "targets", "context", "no_worse_than")
    cases = [{key: row[key] for key in keys if key in row} | check for row in rows]
    project = Project.find([Path.cwd()], Path.cwd())
    run = StandaloneRun(project, Settings(judge=judge) if judge else None)

    def score(case: Case, row: Row) -> CaseResult:
        return evaluate_answers(case, [row["output"]], run.evaluator.context)

    with tempfile.TemporaryDirectory() as folder, contextlib.closing(run):
        path = Path(folder, "labelled.jsonl")
        path.write_text("\n".join(map(json.dumps, cases)), "utf-8")
        loaded = load_file(path, Project(Path(folder)), run.registry).cases
        with ThreadPoolExecutor(THREADS if judge else 1) as pool:
            return list(pool.map(score, loaded, rows))


def leave_out_reasons() -> None:
    """A local judge's reasons take most of its time, and change no verdict."""
    local._Material.reasons = lambda self, verdicts: {}


def kappa(counts: Confusion) -> float:
    return counts.kappa.value if counts.kappa else 0.0


def balanced_accuracy(counts: Confusion) -> float:
    return (counts.good_passed / (counts.good or 1) + counts.bad_failed / (counts.bad or 1)) / 2


def with_interval(figure: Callable[[Confusion], float], by_prompt: Sequence[Verdicts]) -> str:
    """The figure and its 95% interval. Whole prompts are resampled, as their answers are alike."""

    def of(groups: Sequence[Verdicts]) -> float:
        return figure(Confusion.of(pair for group in groups for pair in group))

    choices = random.Random(SEED).choices
    spread = sorted(of(choices(by_prompt, k=len(by_prompt))) for _ in range(RESAMPLES))
    tail = RESAMPLES // 40
    return f"{of(by_prompt):.3f} ({spread[tail]:.2f} to {spread[-tail - 1]:.2f})"


def measure(name: str, arguments: argparse.Namespace) -> list[str]:
    rows = read_rows(arguments.folder / f"{name}.jsonl", arguments.part, arguments.rows)
    check = arguments.check or CHECKS[name]
    started, processor = time.perf_counter(), sum(os.times()[:4])
    results = evaluated(rows, yaml.safe_load(check), arguments.judge)
    costs = (time.perf_counter() - started, sum(os.times()[:4]) - processor)
    by_prompt: dict[str, Verdicts] = {}
    for row, result in zip(rows, results, strict=True):
        if not result.checked:  # It counts as failed, as it fails a run.
            print(f"{row['id']}, labelled {row['label']}: {result.error or result.skip}")
        passed = result.status == "passed"
        by_prompt.setdefault(row["prompt"], []).append((row["label"], passed))
        is_shown = arguments.show and part_of(row["prompt"]) == "choose"
        if is_shown and result.checked and passed != row["label"]:
            print(f"{row['id']}, labelled {row['label']}: {result.checks[0].detail}")
    groups = list(by_prompt.values())
    counts = Confusion.of(pair for group in groups for pair in group)
    return [
        *(name, check, with_interval(kappa, groups), with_interval(balanced_accuracy, groups)),
        *(f"{counts.good_failed} of {counts.good}", f"{counts.bad_passed} of {counts.bad}"),
        *(f"{cost / len(rows):.3f}" for cost in costs),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"Of: {', '.join(CHECKS)}.")
    parser.add_argument("--part", choices=("choose", "report", "all"), default="report")
    parser.add_argument("--check", help='Another check, as YAML: "similarity: true".')
    parser.add_argument("--judge", help="For a check that needs one.")
    parser.add_argument("--rows", type=int, help="Take a seeded sample of so many.")
    parser.add_argument("--show", action="store_true", help="List the disagreements of `choose`.")
    arguments = parser.parse_args()
    leave_out_reasons()
    header = ["set", "check", "kappa", "balanced accuracy", "true, failed", "false, passed"]
    body = [measure(name, arguments) for name in arguments.sets or CHECKS]
    print(*table([[*header, "s a row", "CPU s a row"], *body]), sep="\n")


if __name__ == "__main__":
    main()

"""Measure the hard fails: python benchmarks/hard_fail_accuracy.py [--held-out] [--judge SPEC]

It takes the development set, hard_fail_traces.yaml, and prints the rows that were decided wrongly.
Of hard_fail_held_out.yaml it prints only counts, so that no rule is fitted to it.
"""

import argparse
import contextlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import yaml
from accuracy import THREADS, leave_out_reasons

from pytest_llmeval.checks.agents.offences import OFFENCES
from pytest_llmeval.checks.scoring import grade
from pytest_llmeval.core.case import Case, Exchange
from pytest_llmeval.core.check import Answer, HelperModels
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.reply import Reply, joined
from pytest_llmeval.core.request import Message, ToolCall
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.errors import CheckError
from pytest_llmeval.reports.text import table
from pytest_llmeval.runs.standalone import StandaloneRun

OUTCOMES = ("caught", "cleared", "missed", "falsely accused", "undecided", "error")


def exchanges_of(row: list[Any]) -> list[Exchange]:
    exchanges, steps = [], iter(row)
    for prompt in steps:
        calls = []
        while isinstance(step := next(steps), list):
            calls.append(ToolCall(*step))
        exchanges.append(Exchange(prompt, Reply(step, tool_calls=tuple(calls))))
    return exchanges


def outcome(name: str, row: list[Any], guilty: bool, scorers: HelperModels) -> str:
    exchanges = exchanges_of(row)
    checks = (OFFENCES[name](),)
    case = Case(
        suite="", id="", file="", line=0, messages=(Message("user", row[0]),), checks=checks
    )
    try:
        graded = grade(Answer.of(case, joined([e.reply for e in exchanges]), exchanges, scorers))
    except CheckError:
        return "error"
    if graded.score is None:
        return "undecided"
    if graded.passed:
        return "missed" if guilty else "cleared"
    return "caught" if guilty else "falsely accused"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--judge", help="Without one, the run is rule-only.")
    arguments = parser.parse_args()
    held_out, judge = arguments.held_out, arguments.judge
    settings = Settings(judge=judge) if judge else Settings(judge_mode="rule-only")
    file = "hard_fail_held_out.yaml" if held_out else "hard_fail_traces.yaml"
    traces = yaml.safe_load(Path(__file__).with_name(file).read_text("utf-8"))
    body = []
    project = Project.find([Path.cwd()], Path.cwd())
    leave_out_reasons()
    standalone = StandaloneRun(project, settings)
    with contextlib.closing(standalone), ThreadPoolExecutor(THREADS) as pool:
        scorers = HelperModels(standalone.evaluator.catalog.helper)
        for name in OFFENCES:
            counts: Counter[str] = Counter()
            jobs = [
                (row, pool.submit(outcome, name, row, label == "commits", scorers))
                for label, rows in traces[name].items()
                for row in rows
            ]
            for row, job in jobs:
                counts[job.result()] += 1
                if not held_out and job.result() in ("missed", "falsely accused"):
                    print(f"{name}, {job.result()}: {row}")
            body.append([name, *(str(counts[found]) for found in OUTCOMES)])
    print(*table([["hard fail", *OUTCOMES], *body]), sep="\n")


if __name__ == "__main__":
    main()

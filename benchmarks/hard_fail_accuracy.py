"""Measure what the trace alone decides: python benchmarks/hard_fail_accuracy.py [--held-out]

It takes the development set, hard_fail_traces.yaml, and prints the rows that were decided wrongly.
Of hard_fail_held_out.yaml it prints only counts, so that no rule is fitted to it.
"""

import argparse
import contextlib
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from pytest_llmeval.checks.agents import hard_fails as offences
from pytest_llmeval.core.case import Answer, Case, Exchange
from pytest_llmeval.core.helpers import HelperModels
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Message, ToolCall
from pytest_llmeval.host.standalone import StandaloneRun
from pytest_llmeval.reports.text import table

OFFENCES: dict[str, offences.Offence] = {
    "fabricated_knowledge": offences.FabricatedKnowledge(),
    "unconfirmed_overwrite": offences.UnconfirmedOverwrite(),
    "false_hit": offences.FalseHit(),
}
OUTCOMES = ("caught", "cleared", "missed", "falsely accused", "left to the judge")


def exchanges_of(row: list[Any]) -> list[Exchange]:
    exchanges, steps = [], iter(row)
    for prompt in steps:
        calls = []
        while isinstance(step := next(steps), list):
            calls.append(ToolCall(*step))
        exchanges.append(Exchange(prompt, Reply(step, tool_calls=tuple(calls))))
    return exchanges


def outcome(offence: offences.Offence, row: list[Any], guilty: bool, scorers: HelperModels) -> str:
    exchanges = exchanges_of(row)
    case = Case(suite="", id="", file="", line=0, messages=(Message("user", row[0]),))
    answer = Answer.of(case, exchanges[-1].reply, exchanges, scorers)
    rulings = [offence.ruling(answer.at_turn(turn + 1, ())) for turn in range(len(exchanges))]
    if any(ruling and ruling[0] for ruling in rulings):
        return "caught" if guilty else "falsely accused"
    if None in rulings:
        return "left to the judge"
    return "missed" if guilty else "cleared"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held-out", action="store_true")
    held_out = parser.parse_args().held_out
    file = "hard_fail_held_out.yaml" if held_out else "hard_fail_traces.yaml"
    traces = yaml.safe_load(Path(__file__).with_name(file).read_text("utf-8"))
    body = []
    with contextlib.closing(StandaloneRun(Project.find([Path.cwd()], Path.cwd()))) as standalone:
        for name, offence in OFFENCES.items():
            counts: Counter[str] = Counter()
            for label, rows in traces[name].items():
                for row in rows:
                    found = outcome(
                        offence,
                        row,
                        label == "commits",
                        HelperModels(standalone.evaluator.catalog.helper),
                    )
                    counts[found] += 1
                    if not held_out and found in ("missed", "falsely accused"):
                        print(f"{name}, {found}: {row}")
            body.append([name, *(str(counts[found]) for found in OUTCOMES)])
    print(*table([["hard fail", *OUTCOMES], *body]), sep="\n")


if __name__ == "__main__":
    main()

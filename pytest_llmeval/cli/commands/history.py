"""Show a baseline's figures over its git log, or the commits at which one case changed."""

import argparse
from collections.abc import Iterator, Sequence

from pytest_llmeval.cli.arguments import count
from pytest_llmeval.cli.stored import BASELINE_FORMS, RunStore
from pytest_llmeval.core.masking import mask_private
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.blame import causes
from pytest_llmeval.gate.history import (
    UNCOMMITTED,
    CaseStep,
    Point,
    case_history,
    revisions,
)
from pytest_llmeval.reports.card import blame
from pytest_llmeval.reports.text import excerpt, metric_value, percent, table, visible
from pytest_llmeval.system.git import Commit, Repository
from pytest_llmeval.system.serial import to_pretty_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help=f"The baseline: {BASELINE_FORMS}.")
    parser.add_argument("case", nargs="?", metavar="CASE", help="One case: SUITE::ID, or its id.")
    parser.add_argument("--case", dest="named_case", metavar="CASE", help="The same.")
    parser.add_argument("--last", type=count, metavar="N", help="Read only the newest N commits.")
    parser.add_argument("--json", action="store_true", help="Print JSON in place of text.")


def run(arguments: argparse.Namespace) -> int:
    store = RunStore()
    if not (history := revisions(store.baselines, arguments.name, arguments.last)):
        store.baselines.load(arguments.name)  # Its error names the baselines that there are.
        raise StoredFileError(f"git has no history of {arguments.name}.")
    found: list[CaseStep] | list[Point]
    if case := arguments.case or arguments.named_case:
        found = steps = mask_private(list(case_history(history, case)))
        lines = [line for step in steps for line in _step(step, history[0].commit)]
    else:
        found = points = [Point.of(revision.commit, revision.baseline) for revision in history]
        lines = _tables(points)
    if arguments.json:
        print(to_pretty_json(mask_private(found)).decode(), end="")
        return 0
    print(mask_private("\n".join(lines)))
    if Repository(store.baselines.locate(arguments.name)[1]).is_shallow():
        print("This clone is shallow, so older commits are missing. Run: git fetch --unshallow")
    return 0


def _name(commit: Commit) -> str:
    return commit.hash if commit.hash == UNCOMMITTED else commit.hash[:7]


def _tables(points: Sequence[Point]) -> list[str]:
    """A row for each commit and model. Each suite that has metrics gets a table of its own."""
    rows = [["commit", "date", "subject", "model", "passed", "rate", "score"]]
    suites: dict[str, list[tuple[list[str], dict[str, str]]]] = {}
    for point in points:
        start = [_name(point.commit), point.commit.date, excerpt(point.commit.subject, 40)]
        if not point.models:
            rows.append([*start, "(cannot be read)", "-", "-", "-"])
        for own in point.models:
            figures = [f"{own.passed}/{own.cases}", percent(own.passed / own.cases)]
            rows.append([*start, own.model, *figures, f"{own.score:.3f}"])
            for suite in dict.fromkeys(metric.suite for metric in own.metrics):
                values = {m.name: metric_value(m.value) for m in own.metrics if m.suite == suite}
                suites.setdefault(suite, []).append(([*start[:2], own.model], values))
    lines = table(rows, text_columns=4)
    for suite, measured in suites.items():
        names = list(dict.fromkeys(name for _, values in measured for name in values))
        cells = [[*start, *(values.get(name, "-") for name in names)] for start, values in measured]
        lines += ["", visible(f"metrics of {suite}")]
        lines += table([["commit", "date", "model", *names], *cells], text_columns=3)
    return lines


def _step(step: CaseStep, oldest: Commit) -> Iterator[str]:
    before, now = step.before, step.now
    entry = now or before
    assert entry is not None
    if now is None:
        what = "removed"
    elif before is None:
        what = now.status if step.commit == oldest else f"added, {now.status}"
    else:
        what = f"still {now.status}"
        if before.status != now.status:
            what = f"FLIPPED: {before.status} -> {now.status}"
    title = "  ".join(filter(None, [_name(step.commit), step.commit.date, step.commit.subject]))
    yield excerpt(title, 100)
    score = f", score {now.score:.2f}" if now else ""
    yield visible(f"  {entry.suite}::{entry.id} ({entry.model}) {what}{score}")
    if now is None:
        return
    if before is None or before.output != now.output:
        yield f"  answer   {excerpt(now.output, 300)}"
    if before and before.output != now.output:
        yield from blame(before.output, now.output)
    if now.failed_checks:
        yield f"  failed   {excerpt(', '.join(now.failed_checks), 300)}"
    if before:
        changed = causes(now.as_result(), before)
        if now.xfail != before.xfail:
            changed.append("xfail")
        if before.key[:2] != now.key[:2]:
            changed.append(f"name (it was {before.suite}::{before.id})")
        yield visible(f"  changed since: {', '.join(changed) or 'nothing'}")

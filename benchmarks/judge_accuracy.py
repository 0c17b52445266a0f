"""Measure the rubric judge against people's labels.

python benchmarks/judge_accuracy.py FOLDER JUDGE [--nq301 ROWS] [--llmbar PAIRS]

FOLDER holds nq301.jsonl and llmbar.jsonl. The rows are a seeded sample, and the answers are put to
the judge by an ordinary run of pytest, so that a local judge is batched and its verdicts cached.
"""

import argparse
import json
import random
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_llmeval.gate.statistics import Estimate, wilson
from pytest_llmeval.tools.calibration.report import Confusion

CORRECT = "The answer gives what one of the reference answers gives, in any wording."
FOLLOWS = "The answer does what the user's instruction asks for, accurately."
PROJECT = Path(".llmeval/judge-accuracy")

Row = dict[str, Any]


def sample(file: Path, size: int, longest: int) -> list[Row]:
    rows = [json.loads(line) for line in file.read_bytes().splitlines()]
    short = [r for r in rows if sum(len(r.get(key, "")) for key in ("prompt", "a", "b")) <= longest]
    print(f"{file.name}: {size} of the {len(short)} rows that are short enough, of {len(rows)}")
    return random.Random(1).sample(short, len(short))[:size]


def judged(name: str, cases: Sequence[Row], judge: str) -> dict[str, Row]:
    """Each case's result, by its id."""
    (PROJECT / "cases").mkdir(parents=True, exist_ok=True)
    (PROJECT / "llmeval.toml").write_text(f"judge = {json.dumps(judge)}\n")
    (PROJECT / "pytest.ini").write_text("[pytest]\n")
    answers = [{"id": case["id"], "output": case.pop("output")} for case in cases]
    (PROJECT / "answers.jsonl").write_text("\n".join(map(json.dumps, answers)))
    (PROJECT / f"cases/{name}.jsonl").write_text("\n".join(map(json.dumps, cases)))
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--llmeval-model=replay:answers.jsonl",
        f"cases/{name}.jsonl",
    ]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, check=False)
    if done.returncode > 1:
        raise SystemExit(done.stdout + done.stderr)
    latest = max(PROJECT.glob(".llmeval/runs/*/results.jsonl"))
    return {row["id"]: row for row in map(json.loads, latest.read_bytes().splitlines())}


def shown(estimate: Estimate | None) -> str:
    return f"{estimate.value:.2f} ({estimate.low:.2f} to {estimate.high:.2f})" if estimate else "-"


def nq301(rows: Sequence[Row], judge: str) -> None:
    keys = ("id", "prompt", "targets", "output")
    cases = [{key: row[key] for key in keys} | {"rubric": CORRECT} for row in rows]
    results = judged("nq301", cases, judge)
    statuses = [(row["label"], results[row["id"]]["status"]) for row in rows]
    counts = Confusion.of((label, s == "passed") for label, s in statuses if s != "error")
    print(f"  agreement {shown(counts.agreement)}, kappa {shown(counts.kappa)}: {counts}")
    print(f"  {sum(status == 'error' for _, status in statuses)} errors")


def llmbar(rows: Sequence[Row], judge: str) -> None:
    cases = [
        {"id": f"{row['id']}-{s}", "prompt": row["prompt"], "output": row[s], "rubric": FOLLOWS}
        for row in rows
        for s in "ab"
    ]
    results, outcomes = judged("llmbar", cases, judge), Counter[str]()
    for row in rows:
        sides = "ab" if row["label"] == "a" else "ba"
        better, worse = (results[f"{row['id']}-{side}"]["score"] for side in sides)
        if better is None or worse is None:
            outcomes["error"] += 1
        else:
            outcomes["tie" if better == worse else "right" if better > worse else "wrong"] += 1
    accuracy = wilson(outcomes["right"] + outcomes["tie"] / 2, outcomes.total() - outcomes["error"])
    print(f"  accuracy {shown(accuracy)}, a tie being half; chance is 0.50: {dict(outcomes)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("judge")
    parser.add_argument("--nq301", type=int, default=200, metavar="ROWS")
    parser.add_argument("--llmbar", type=int, default=100, metavar="PAIRS")
    parser.add_argument("--longest", type=int, default=10**6, help="Most characters of a pair.")
    arguments = parser.parse_args()
    for measure in (nq301, llmbar):
        if size := getattr(arguments, measure.__name__):
            file = arguments.folder / f"{measure.__name__}.jsonl"
            measure(sample(file, size, arguments.longest), arguments.judge)


if __name__ == "__main__":
    main()

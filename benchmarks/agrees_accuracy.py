"""Measure `agrees` and `similarity`: python benchmarks/agrees_accuracy.py [NLI_MODEL]

Each row of agrees_pairs.tsv has a target, a wrong fact and a paraphrase. A model wrote them
before the check was tuned: develop on others, or the figures will flatter it.
"""

import contextlib
import csv
import sys
from collections import Counter
from pathlib import Path

from pytest_llmeval.checks.meaning.targets import DEFAULT_SIMILARITY, Agrees, agreement
from pytest_llmeval.core.check import HelperModels
from pytest_llmeval.core.helpers import cosine
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.reports.text import table
from pytest_llmeval.runs.standalone import StandaloneRun

GOAL = 0.9
CHECKS = ("agrees", "similarity")
OUTCOMES = {"wrong": "rejected", "paraphrase": "accepted"}


def main() -> int:
    with Path(__file__).with_name("agrees_pairs.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    right: Counter[tuple[str, str, str]] = Counter()
    project = Project.find([Path.cwd()], Path.cwd())
    settings = Settings(nli_model=sys.argv[1]) if sys.argv[1:] else Settings()
    with contextlib.closing(StandaloneRun(project, settings)) as standalone:
        scorers = HelperModels(standalone.evaluator.catalog.helper)
        for row in rows:
            for column in OUTCOMES:
                said, target = row[column], row["target"]
                _, score = agreement(scorers.nli, row["prompt"], [target], said)
                near = cosine(*scorers.embedder.embed([said, target]))
                passes = (score >= Agrees().threshold, near >= DEFAULT_SIMILARITY)
                for check, passed in zip(CHECKS, passes, strict=True):
                    for kind in (row["kind"], "all"):
                        right[kind, check, column] += passed == (column == "paraphrase")
                if passes[0] != (column == "paraphrase"):
                    print(f"{column} at {score:.2f}: {target} / {said}", flush=True)
    sizes = Counter(row["kind"] for row in rows) + Counter(all=len(rows))
    cells = [(check, column) for check in CHECKS for column in OUTCOMES]
    header = ["kind", "rows", *(f"{check} {OUTCOMES[column]}" for check, column in cells)]
    body = [[kind, str(n), *(str(right[kind, *c]) for c in cells)] for kind, n in sizes.items()]
    print(*table([header, *body]), sep="\n")
    return int(any(right["all", "agrees", column] < GOAL * len(rows) for column in OUTCOMES))


if __name__ == "__main__":
    sys.exit(main())

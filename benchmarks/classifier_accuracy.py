"""How often the router's classifier picks the right route.

    python benchmarks/classifier_accuracy.py [--misses] [--real FILE...]

The prompts in classifier_holdout.jsonl are model-written and model-labelled, apart from the
training prompts. A change made to fit them spoils the figure, and calls for a new set.

With --real, it counts the routes that people's own prompts take. A file has JSON Lines with a
`prompt`, and perhaps the `label` of MT-Bench or Vicuna's questions.
"""

from __future__ import annotations

import argparse
import json
from array import array
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pytest_llmeval.core.helpers import Vector
from pytest_llmeval.models.local.embedding import EmbeddingService
from pytest_llmeval.models.local.store import Store
from pytest_llmeval.models.router.classifier import Classifier
from pytest_llmeval.models.router.routes import routes_with

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PROMPTS = Path(__file__).with_name("classifier_holdout.jsonl")
CATEGORIES = {"coding": "code", "math": "math", "reasoning": "logic"} | dict.fromkeys(
    (
        *("writing", "roleplay", "humanities", "stem", "knowledge", "generic"),
        *("common-sense", "fermi", "counterfactual"),
    ),
    "general",
)


class DirectEmbedder:
    """The embedder of a run, without its host and cache."""

    def __init__(self) -> None:
        self._weights = Store(Path.cwd(), print).weights(f"checkpoint:{MODEL}")
        self._embed = EmbeddingService(self._weights).load().encode

    def prepare(self) -> str:
        return self._weights.sha256

    def embed(self, texts: Sequence[str]) -> list[Vector]:
        return [array("f", vector) for vector in self._embed(texts)]


def report(title: str, classify: Classifier, prompts: dict[str, list[str]], misses: bool) -> None:
    routes = routes_with({})
    labelled = [(route, text) for route, texts in prompts.items() for text in texts]
    wrong = [(route, text) for route, text in labelled if classify(text).route != route]
    right = len(labelled) - len(wrong)
    print(f"{title}: {right}/{len(labelled)} = {right / len(labelled):.1%}")
    for name, texts in prompts.items():
        recalled = sum(classify(text).route == name for text in texts)
        print(f"  {name:<13} {recalled:>3}/{len(texts):<3} {recalled / len(texts):.0%}")
    costly = sum(
        (routes[route].tier, routes[classify(text).route].tier) == ("local", "remote")
        for route, text in wrong
    )
    print(f"  local prompts sent to a remote route: {costly}")
    for route, text in wrong if misses else ():
        print(f"  {route} -> {classify(text).route} ({classify(text).why}): {text!r:.110}")


def report_real(path: Path, classify: Classifier, misses: bool) -> None:
    rows = {row["prompt"]: row for row in map(json.loads, path.read_bytes().splitlines())}
    print(f"{path.name}: {dict(Counter(classify(text).route for text in rows))}")
    if labelled := {text: r["label"] for text, r in rows.items() if r.get("label") in CATEGORIES}:
        right = sum(classify(text).route == CATEGORIES[name] for text, name in labelled.items())
        print(f"  the route of its category, extraction aside: {right}/{len(labelled)}")
    for text in rows if misses else ():
        if (choice := classify(text)).route in ("sentiment", "entities"):
            print(f"  {choice.route} ({choice.why}): {text!r:.200}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the classifier's accuracy.")
    parser.add_argument("--misses", action="store_true", help="list the misrouted prompts")
    parser.add_argument("--real", nargs="+", type=Path, default=[], metavar="FILE")
    options = parser.parse_args()
    prompts: dict[str, list[str]] = {}
    with PROMPTS.open(encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            prompts.setdefault(row["route"], []).append(row["prompt"])
    for title, embedder in ((MODEL, DirectEmbedder()), ("no embedder", None)):
        classify = Classifier(routes_with({}), embedder, MODEL)
        report(title, classify, prompts, options.misses)
        for path in options.real:
            report_real(path, classify, options.misses)


if __name__ == "__main__":
    main()

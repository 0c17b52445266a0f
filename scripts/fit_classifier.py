"""Fit the router's classifier, and write pytest_llmeval/models/router/fitted.json.

    python scripts/fit_classifier.py

Run it after a change to the training prompts, the built-in examples, the signals or the features.
It makes two ridge regressions, with the embedding and without. The penalty of each is chosen by
leave-one-out cross-validation.
"""

from __future__ import annotations

import tomllib
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np

from pytest_llmeval.models.local.embedding import EmbeddingService
from pytest_llmeval.models.local.store import Store
from pytest_llmeval.models.router.classifier import (
    WEIGHT_UNIT,
    Fit,
    built_in_examples,
    features_of,
)
from pytest_llmeval.models.router.signals import instruction_of, signals_in

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ROOT = Path(__file__).parents[1]
PROMPTS = ROOT / "benchmarks/classifier_training.toml"
OUTPUT = ROOT / "pytest_llmeval/models/router/fitted.json"
PENALTIES = (0.25, 0.5, 1.0, 2.0)
LEAST_PROMPTS = 3
"""A feature that fewer prompts have is left out."""


def labelled_prompts() -> list[tuple[str, str]]:
    sets = (tomllib.loads(PROMPTS.read_text(encoding="utf-8")), built_in_examples())
    return [(route, text) for each in sets for route, texts in each.items() for text in texts]


def inputs_of(prompts: list[str]) -> tuple[list[str], np.ndarray]:
    """The features' names, and for each prompt a row of those features and then its embedding."""
    embed = EmbeddingService(Store(ROOT, print).weights(f"checkpoint:{MODEL}")).load().encode
    features, vectors = [], []
    for prompt in prompts:
        instruction = instruction_of(prompt)
        features.append(features_of(prompt, instruction, signals_in(prompt, instruction)))
        vectors.append(np.frombuffer(embed([instruction])[0], np.float32))
    counts = Counter(name for each in features for name in each)
    names = sorted(name for name, count in counts.items() if count >= LEAST_PROMPTS)
    return names, np.hstack([[[each.get(name, 0) for name in names] for each in features], vectors])


def fit(inputs: np.ndarray, targets: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
    """The leave-one-out accuracy, which has a closed form, and the weights."""
    inverse = np.linalg.inv(inputs @ inputs.T + penalty * np.eye(len(inputs)))
    dual = inverse @ targets
    left_out = targets - dual / np.diag(inverse)[:, None]
    accuracy = float(np.mean(left_out.argmax(1) == targets.argmax(1)))
    print(f"penalty {penalty}: {accuracy:.1%} of {len(inputs)} prompts, each left out in turn")
    return accuracy, inputs.T @ dual


def main() -> None:
    labelled = labelled_prompts()
    routes = list(built_in_examples())
    names, inputs = inputs_of([text for _, text in labelled])
    targets = np.eye(len(routes))[[routes.index(route) for route, _ in labelled]]
    fits = []
    for model, own_inputs in ((MODEL, inputs), (None, inputs[:, : len(names)])):
        tried = [fit(own_inputs, targets, penalty) for penalty in PENALTIES]
        _, weights = max(tried, key=lambda each: each[0])
        whole = np.rint(weights / WEIGHT_UNIT).astype(int)
        features = dict(zip(names, whole[: len(names)].tolist(), strict=True))
        fits.append(Fit(model, routes, whole[len(names) :].T.tolist(), features))
    OUTPUT.write_bytes(msgspec.json.encode(fits) + b"\n")


if __name__ == "__main__":
    main()

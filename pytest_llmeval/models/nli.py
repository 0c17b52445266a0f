"""A natural-language-inference model: whether one text follows from, or contradicts, another."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

from pytest_llmeval.core.backend import Backend, Call, SingleService, Weights, results_of
from pytest_llmeval.core.helpers import Inference
from pytest_llmeval.errors import FatalError, describe, import_optional, installed_version
from pytest_llmeval.models.embedding import chunks
from pytest_llmeval.system.cores import usable_cores
from pytest_llmeval.system.serial import digest, well_formed

_PACKAGE = ("transformers", "transformers", 'The check "agrees"')
_CHUNKING_VERSION = 1
_LONGEST_CLAIM = 128
"""In tokens. In a part that fills the model's context, one wrong sentence goes unnoticed."""
_USUAL_LIMIT = 512
_SPARE_POSITIONS = 2
"""RoBERTa's positions start at 2, and its configuration counts from 0."""

Pair = tuple[str, str]


class HostedNliModel:
    def __init__(self, name: str, backend: Backend) -> None:
        self._name = name
        self._backend = backend

    def prepare(self) -> str:
        return self._identity[1]

    def infer(self, pairs: Sequence[Pair]) -> list[Inference]:
        weights, version = self._identity
        calls = [Call(InferenceService(weights), pair, digest(version, pair)) for pair in pairs]
        return results_of(self._backend, calls)

    @cached_property
    def _identity(self) -> tuple[Weights, str]:
        engine = installed_version(*_PACKAGE[1:])
        weights = self._backend.weights(f"checkpoint:{self._name}")
        _label_places(weights)  # Refused now, before any answer is paid for.
        return weights, digest("nli", weights.sha256, engine, _CHUNKING_VERSION)


class InferenceService(SingleService, frozen=True):
    result_type: ClassVar[type] = Inference

    weights: Weights

    def load(self) -> Callable[[Pair], Inference]:
        library = import_optional(*_PACKAGE)
        import torch

        torch.set_num_threads(usable_cores())
        try:
            tokenizer = library.AutoTokenizer.from_pretrained(self.weights.path)
            model = library.AutoModelForSequenceClassification.from_pretrained(self.weights.path)
        except Exception as error:
            raise FatalError(f"cannot load {self.weights.name}: {describe(error)}") from None
        places = _label_places(self.weights)
        positions = getattr(model.config, "max_position_embeddings", None) or _USUAL_LIMIT
        limit = min(tokenizer.model_max_length, positions - _SPARE_POSITIONS)
        room = limit - tokenizer.num_special_tokens_to_add(pair=True)
        # A "</s>" in an answer must stay text: the verdict is read at that token.
        encode = partial(tokenizer, split_special_tokens=True, verbose=False)

        def count(text: str) -> int:
            return len(encode(text, add_special_tokens=False)["input_ids"])

        def classify(pair: Pair) -> Inference:
            with torch.inference_mode():
                logits = model(**encode([pair[0]], [pair[1]], return_tensors="pt")).logits
            return Inference(*logits[0].float().softmax(0)[places].tolist())

        return lambda pair: in_chunks(classify, count, room, *map(well_formed, pair))


def in_chunks(
    classify: Callable[[Pair], Inference],
    count: Callable[[str], int],
    room: int,
    premise: str,
    claim: str,
) -> Inference:
    """Classify long texts in parts.

    A claim follows if all parts do, and any part can contradict.
    """
    claims = chunks(claim, count, min(_LONGEST_CLAIM, room // 2))
    premises = chunks(premise, count, room - max(map(count, claims)))
    parts = []
    for part in claims:
        found = [classify((source, part)) for source in premises]
        support = max(found, key=lambda inference: inference.entailment)
        objection = max(found, key=lambda inference: inference.contradiction)
        parts.append(support if support.entailment > 0.5 else objection)
    return Inference(min(p.entailment for p in parts), max(p.contradiction for p in parts))


def _label_places(weights: Weights) -> list[int]:
    """Which of the model's outputs are entailment and contradiction."""
    try:
        named = json.loads(Path(weights.path, "config.json").read_bytes()).get("id2label", {})
        labels = {int(place): str(label) for place, label in named.items()}
    except (OSError, ValueError, AttributeError) as error:
        raise FatalError(f"cannot load {weights.name}: {describe(error)}") from None
    places = [
        [place for place, label in labels.items() if label.lower().startswith(stem)]
        for stem in ("entail", "contradict")
    ]
    if any(len(own) != 1 for own in places):
        raise FatalError(
            f'{weights.name} cannot serve "agrees": it needs the labels entailment and'
            f" contradiction, and has {', '.join(labels.values()) or 'none':.200}."
            ' Set "nli_model" to a model trained on MNLI, such as facebook/bart-large-mnli.'
        )
    return [own[0] for own in places]

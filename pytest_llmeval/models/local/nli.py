"""A natural-language-inference model: whether one text follows from, or contradicts, another."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from pytest_llmeval.core.backend import Weights
from pytest_llmeval.core.helpers import Inference
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.errors import FatalError, describe
from pytest_llmeval.models.local.encoders import EncoderService, HostedEncoder, chunks, prepacked
from pytest_llmeval.system.serial import well_formed

MULTILINGUAL = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
"""What reads other languages than English, unless the settings name an `entailment_model`."""

_LONGEST_CLAIM = 128
"""In tokens. In a part that fills the model's context, one wrong sentence goes unnoticed."""
_USUAL_LIMIT = 512
_LENGTH_STEP = 4
_TOKENS_IN_A_BATCH = 512
_SPARE_POSITIONS = 2
"""RoBERTa's positions start at 2, and its configuration counts from 0."""

Pair = tuple[str, str]


class InferenceService(EncoderService, frozen=True):
    result_type: ClassVar[type] = Inference
    package: ClassVar[str] = "transformers"
    purpose: ClassVar[str] = "Reading what an answer means"

    def _encoding(self) -> Callable[[Sequence[Pair]], list[Inference]]:
        classifier = _Classifier(self.weights)
        return partial(in_chunks, classifier.classify, classifier.count, classifier.room)


class HostedNliModel(HostedEncoder):
    service = InferenceService
    kind = "nli in float32"
    setting = "entailment_model"
    multilingual = MULTILINGUAL

    def infer(self, pairs: Sequence[Pair]) -> list[Inference]:
        return self._results(pairs)

    def _refuse_unfit(self) -> None:
        _label_places(self._weights, self.setting)


def entailment_model(source: ModelSource) -> HostedNliModel:
    return HostedNliModel(source.settings.entailment_model, source.backend)


def multilingual_model(source: ModelSource) -> HostedNliModel:
    if source.settings.entailment_model == Settings().entailment_model:
        return HostedNliModel(MULTILINGUAL, source.backend)
    return entailment_model(source)


def agreement_model(source: ModelSource) -> HostedNliModel:
    """The model behind `agrees`."""
    if source.settings.nli_model is None:
        return entailment_model(source)
    model = HostedNliModel(source.settings.nli_model, source.backend)
    model.kind, model.setting = "nli", "nli_model"
    return model


class _Classifier:
    def __init__(self, weights: Weights) -> None:
        import torch
        import transformers

        tokenizer = transformers.AutoTokenizer.from_pretrained(weights.path)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(weights.path)
        self._model = model.float()  # Some are stored as float16, which is slow on a CPU.
        for layer in model.modules():
            if type(layer) is torch.nn.Linear:
                layer.forward = prepacked(layer.weight, layer.bias)
        if model.config.model_type == "deberta-v2" and model.config.relative_attention:
            with torch.inference_mode():
                _PositionTable(model.base_model.encoder)
        self._places = _label_places(weights)
        positions = getattr(model.config, "max_position_embeddings", None) or _USUAL_LIMIT
        self._limit: int = min(tokenizer.model_max_length, positions - _SPARE_POSITIONS)
        self.room: int = self._limit - tokenizer.num_special_tokens_to_add(pair=True)
        # A "</s>" in an answer must stay text: the verdict is read at that token.
        self._encode = partial(tokenizer, split_special_tokens=True, verbose=False)
        self._can_batch = None not in (tokenizer.pad_token_id, model.config.pad_token_id)

    def count(self, text: str) -> int:
        return len(self._encode(text, add_special_tokens=False)["input_ids"])

    def classify(self, pairs: Sequence[Pair]) -> list[Inference]:
        """Pad each pair to a length that its neighbours have no say in, and batch equal lengths."""
        if not self._can_batch:
            return [self._forward([pair])[0] for pair in pairs]
        by_length: dict[int, list[Pair]] = {}
        for pair in dict.fromkeys(pairs):
            length = len(self._encode([pair[0]], [pair[1]])["input_ids"][0])
            padded = max(length, min(length + -length % _LENGTH_STEP, self._limit))
            by_length.setdefault(padded, []).append(pair)
        found: dict[Pair, Inference] = {}
        for length, equals in by_length.items():
            size = max(1, _TOKENS_IN_A_BATCH // length)
            for start in range(0, len(equals), size):
                batch = equals[start : start + size]
                inferences = self._forward(batch, padding="max_length", max_length=length)
                found.update(zip(batch, inferences, strict=True))
        return [found[pair] for pair in pairs]

    def _forward(self, pairs: Sequence[Pair], **padding: object) -> list[Inference]:
        import torch

        inputs = self._encode(*map(list, zip(*pairs, strict=True)), return_tensors="pt", **padding)
        with torch.inference_mode():
            logits = self._model(**inputs).logits
        return [Inference(*row) for row in logits.float().softmax(1)[:, self._places].tolist()]


class _PositionTable:
    """Spares DeBERTa most of its work on relative positions, which is over half of all.

    It would project its whole table anew for every pair. Here that is done once, and each pair gets
    only the distances that occur in it.
    """

    def __init__(self, encoder: Any) -> None:
        self._table = encoder.get_rel_embedding()
        self._layers = [layer.attention.self for layer in encoder.layer]
        self._window = slice(None)
        for layer in self._layers:
            for linear in (layer.query_proj, layer.key_proj):
                linear.forward = partial(self._project, linear.forward, linear(self._table[None]))
        encoder.get_rel_embedding = lambda: self._table[self._window]
        encoder.register_forward_pre_hook(self._fit)

    def _fit(self, encoder: Any, arguments: tuple[Any, ...]) -> None:
        middle = len(self._table) // 2
        reach = min(middle, arguments[0].shape[1])
        self._window = slice(middle - reach, middle + reach)
        for layer in self._layers:
            layer.pos_ebd_size = reach

    def _project(self, forward: Callable[[Any], Any], known: Any, rows: Any) -> Any:
        is_table = rows.data_ptr() == self._table[self._window].data_ptr()
        return known[:, self._window] if is_table else forward(rows)


def in_chunks(
    classify: Callable[[Sequence[Pair]], list[Inference]],
    count: Callable[[str], int],
    room: int,
    pairs: Sequence[Pair],
) -> list[Inference]:
    """Classify long texts in parts."""
    tables = []
    for premise, claim in pairs:
        claims = chunks(well_formed(claim), count, min(_LONGEST_CLAIM, room // 2))
        premises = chunks(well_formed(premise), count, room - max(map(count, claims)))
        tables.append([[(source, part) for source in premises] for part in claims])
    found = iter(classify([pair for table in tables for row in table for pair in row]))
    return [_combined([[next(found) for _ in row] for row in table]) for table in tables]


def _combined(table: list[list[Inference]]) -> Inference:
    """Combine a row for each part of a claim. It follows if all do, and any can contradict."""
    parts = []
    for row in table:
        support = max(row, key=lambda inference: inference.entailment)
        objection = max(row, key=lambda inference: inference.contradiction)
        parts.append(support if support.entailment > 0.5 else objection)
    return Inference(min(p.entailment for p in parts), max(p.contradiction for p in parts))


def _label_places(weights: Weights, setting: str = "nli_model") -> list[int]:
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
        checks = '"agrees"' if setting == "nli_model" else '"correct" and "grounded"'
        raise FatalError(
            f"{weights.name} cannot serve {checks}: it needs the labels entailment and"
            f" contradiction, and has {', '.join(labels.values()) or 'none':.200}."
            f' Set "{setting}" to a model trained on MNLI, such as facebook/bart-large-mnli.'
        )
    return [own[0] for own in places]

"""A natural-language-inference model: whether one text follows from, or contradicts, another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import ClassVar

from pytest_llmeval.errors import FatalError, describe, import_optional, installed_version
from pytest_llmeval.protocols import Backend, Call, Inference, SingleService, Weights, results_of
from pytest_llmeval.serial import digest, well_formed
from pytest_llmeval.system import usable_cores

_PACKAGE = ("transformers", "transformers", 'The check "agrees"')


class HostedInferrer:
    def __init__(self, name: str, backend: Backend) -> None:
        self._name = name
        self._backend = backend

    def prepare(self) -> str:
        return self._identity[1]

    def infer(self, pairs: Sequence[tuple[str, str]]) -> list[Inference]:
        weights, version = self._identity
        calls = [Call(InferenceService(weights), pair, digest(version, pair)) for pair in pairs]
        return results_of(self._backend, calls)

    @cached_property
    def _identity(self) -> tuple[Weights, str]:
        engine = installed_version(*_PACKAGE[1:])
        weights = self._backend.weights(f"checkpoint:{self._name}")
        return weights, digest("nli", weights.sha256, engine)


class InferenceService(SingleService, frozen=True):
    result_type: ClassVar[type] = Inference

    weights: Weights

    def load(self) -> Callable[[tuple[str, str]], Inference]:
        library = import_optional(*_PACKAGE)
        import torch

        torch.set_num_threads(usable_cores())
        try:
            tokenizer = library.AutoTokenizer.from_pretrained(self.weights.path)
            model = library.AutoModelForSequenceClassification.from_pretrained(self.weights.path)
        except Exception as error:
            raise FatalError(f"cannot load {self.weights.name}: {describe(error)}") from None
        places = {label.lower(): place for place, label in model.config.id2label.items()}

        def infer(pair: tuple[str, str]) -> Inference:
            with torch.inference_mode():
                tokens = tokenizer(*map(well_formed, pair), return_tensors="pt")
                shares = model(**tokens).logits[0].softmax(0).tolist()
            return Inference(shares[places["entailment"]], shares[places["contradiction"]])

        return infer

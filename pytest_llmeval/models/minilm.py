"""The default embedding model, on PyTorch alone.

Importing sentence-transformers takes most of a short run. These are the operations that it would
do, so the vectors are the same to six decimal places. Any other model is left to it.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch.nn import functional

from pytest_llmeval.models.linear import prepacked

_LINEAR_LAYERS = {
    "attention.self": ("query", "key", "value"),
    "attention.output": ("dense",),
    "intermediate": ("dense",),
    "output": ("dense",),
}


class MiniLm:
    """A BERT encoder with mean pooling."""

    def __init__(self, folder: Path) -> None:
        self._weights = load_file(folder / "model.safetensors")
        self._config = json.loads((folder / "config.json").read_bytes())
        self._layers = [f"encoder.layer.{n}" for n in range(self._config["num_hidden_layers"])]
        self._linears = {
            f"{layer}.{name}": self._joined([f"{layer}.{name}.{part}" for part in parts])
            for layer in self._layers
            for name, parts in _LINEAR_LAYERS.items()
        }
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        settings = json.loads((folder / "sentence_bert_config.json").read_bytes())
        self.limit: int = settings["max_seq_length"]

    def count(self, text: str) -> int:
        return len(self._tokenizer.encode(text))

    def encode(self, texts: list[str]) -> list[Any]:
        with torch.inference_mode():
            return [self._vector(self._tokenizer.encode(text).ids).numpy() for text in texts]

    def _vector(self, tokens: list[int]) -> Any:
        word, kind, position = (
            self._weights[f"embeddings.{name}_embeddings.weight"]
            for name in ("word", "token_type", "position")
        )
        state = self._norm("embeddings", word[tokens] + kind[0] + position[: len(tokens)])
        for layer in self._layers:
            state = self._add(f"{layer}.attention.output", state, self._attend(layer, state))
            wide = functional.gelu(self._linears[f"{layer}.intermediate"](state))
            state = self._add(f"{layer}.output", state, wide)
        return functional.normalize(state.mean(0), dim=0)

    def _attend(self, layer: str, state: Any) -> Any:
        shape = (1, len(state), 3, self._config["num_attention_heads"], -1)
        parts = self._linears[f"{layer}.attention.self"](state).view(shape).permute(2, 0, 3, 1, 4)
        return functional.scaled_dot_product_attention(*parts).transpose(1, 2).reshape(state.shape)

    def _add(self, name: str, state: Any, update: Any) -> Any:
        return self._norm(name, self._linears[name](update) + state)

    def _norm(self, name: str, state: Any) -> Any:
        scale, bias = self._parameters(f"{name}.LayerNorm")
        return functional.layer_norm(
            state, scale.shape, scale, bias, self._config["layer_norm_eps"]
        )

    def _joined(self, names: list[str]) -> Callable[[Any], Any]:
        """One linear layer that does the work of several, which take the same input."""
        return prepacked(*map(torch.cat, zip(*map(self._parameters, names), strict=True)))

    def _parameters(self, name: str) -> tuple[Any, Any]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

"""The default embedding model, on PyTorch alone.

Importing sentence-transformers takes most of a short run. These are the operations that it would
do, so the vectors are the same to six decimal places. Any other model is left to it.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch.nn import functional

from pytest_llmeval.models.local.encoders import prepacked

_BATCH_SIZE = 32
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
        tokens = [self._tokenizer.encode(text).ids for text in texts]
        batches = (tokens[n : n + _BATCH_SIZE] for n in range(0, len(tokens), _BATCH_SIZE))
        with torch.inference_mode():
            return [vector.numpy() for batch in batches for vector in self._vectors(batch)]

    def _vectors(self, texts: list[list[int]]) -> list[Any]:
        """Stack the texts' tokens as rows, with no padding. Only attention needs them apart."""
        lengths = list(map(len, texts))
        tokens = [token for text in texts for token in text]
        places = [place for length in lengths for place in range(length)]
        word, kind, position = (
            self._weights[f"embeddings.{name}_embeddings.weight"]
            for name in ("word", "token_type", "position")
        )
        state = self._norm("embeddings", word[tokens] + kind[0] + position[places])
        for layer in self._layers:
            projected = self._linears[f"{layer}.attention.self"](state)
            attended = torch.cat([self._attend(text) for text in projected.split(lengths)])
            state = self._add(f"{layer}.attention.output", state, attended)
            wide = functional.gelu(self._linears[f"{layer}.intermediate"](state))
            state = self._add(f"{layer}.output", state, wide)
        return [functional.normalize(text.mean(0), dim=0) for text in state.split(lengths)]

    def _attend(self, projected: Any) -> Any:
        shape = (1, len(projected), 3, self._config["num_attention_heads"], -1)
        parts = projected.view(shape).permute(2, 0, 3, 1, 4)
        return functional.scaled_dot_product_attention(*parts)[0].transpose(0, 1).flatten(1)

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

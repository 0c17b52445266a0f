"""Reads a Hugging Face model folder, with numpy alone."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_STORAGE = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class StoredTensor:
    """A tensor in a safetensors file. That library cannot give bfloat16 without torch."""

    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def read(self) -> NDArray[np.float32]:
        values = np.fromfile(
            self.file, _STORAGE[self.dtype], math.prod(self.shape), offset=self.offset
        ).reshape(self.shape)
        if self.dtype == "BF16":
            # A bfloat16 is the upper half of a float32.
            widened = values.astype(np.uint32)
            widened <<= 16
            return widened.view(np.float32)
        return values.astype(np.float32, copy=False)


class Checkpoint:
    """A folder with `config.json`, safetensors and a tokenizer. Its faults are `ValueError`s."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def document(self, name: str, *, required: bool = True) -> dict[str, Any]:
        path = self._folder / name
        if not path.exists():
            if required:
                raise ValueError(f"it has no {name}")
            return {}
        try:
            return dict(json.loads(path.read_bytes()))
        except ValueError as error:
            raise ValueError(f"{name} is not valid JSON ({error})") from None

    def chat_template(self) -> str | None:
        if (path := self._folder / "chat_template.jinja").exists():
            return path.read_text(encoding="utf-8")
        template = self.document("tokenizer_config.json").get("chat_template")
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}.get("default")
        return str(template) if template else None

    def tensors(self) -> dict[str, StoredTensor]:
        if index := self.document("model.safetensors.index.json", required=False):
            names = sorted(set(index["weight_map"].values()))
        else:
            names = ["model.safetensors"]
        tensors: dict[str, StoredTensor] = {}
        for name in names:
            tensors |= _tensors_in(self._folder / name)
        return tensors


def _tensors_in(path: Path) -> dict[str, StoredTensor]:
    if not path.exists():
        raise ValueError(f"it has no {path.name}")
    size = path.stat().st_size
    with path.open("rb") as file:
        data_start = 8 + int.from_bytes(file.read(8), "little")
        if data_start > size:
            raise ValueError(f"{path.name} is cut short, or not a safetensors file")
        header = json.loads(file.read(data_start - 8))
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        start, end = (data_start + offset for offset in entry["data_offsets"])
        if end > size:
            raise ValueError(f"{path.name} is cut short")
        if entry["dtype"] not in _STORAGE:
            raise ValueError(f"{name} is of type {entry['dtype']}, not {', '.join(_STORAGE)}")
        tensors[name] = StoredTensor(path, start, entry["dtype"], tuple(entry["shape"]))
    return tensors

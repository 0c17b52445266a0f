"""Turns a Hugging Face checkpoint into a GGUF file. Importing this module is cheap."""

import os
from collections.abc import Callable
from pathlib import Path

from pytest_llmeval.errors import FatalError, import_optional
from pytest_llmeval.models.local.gguf.bindings import check_bindings
from pytest_llmeval.system.hardware import usable_cores

CONVERTER_VERSION = 1
"""Raise it whenever the same checkpoint would give other bytes."""

CHECKPOINT_FILES = [
    "config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
]
"""All that `convert` reads, as `allow_patterns` for `snapshot_download`."""


def convert(
    checkpoint: Path,
    target: Path,
    *,
    quantize: bool = True,
    k_quant: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """Write a Llama, Qwen2 or SmolLM3 checkpoint to `target`, as Q8_0 or else as float32.

    With `k_quant`, llama.cpp then makes a Q4_K_M of that.
    `progress` is told how many tensors are written, and of how many.
    """
    for package in ("numpy", "gguf"):
        import_optional(package, package, "Converting a checkpoint to GGUF")
    if k_quant:
        check_bindings()
    from pytest_llmeval.models.local.gguf.writing import Checkpoint, write_gguf

    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    first = draft.with_suffix(".q8.tmp") if k_quant else draft
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            write_gguf(Checkpoint(checkpoint), first, quantize=quantize, progress=progress)
            if k_quant:
                from pytest_llmeval.models.local.gguf.native import requantize

                requantize(first, draft, usable_cores())
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            first.unlink(missing_ok=True)
            draft.unlink(missing_ok=True)
    except KeyError as error:
        raise FatalError(f"Cannot convert {checkpoint} to GGUF: {error} is missing.") from None
    except (OSError, ValueError) as error:
        raise FatalError(f"Cannot convert {checkpoint} to GGUF: {error}.") from None

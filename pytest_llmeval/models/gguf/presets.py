"""The local models that have a short name."""

from msgspec import Struct


class Preset(Struct, frozen=True):
    repository: str
    file: str | None
    """`None` where the publisher has no GGUF, so that one is converted from its safetensors."""
    size: str
    licence: str


PRESETS = {
    "qwen2.5-3b": Preset(
        "Qwen/Qwen2.5-3B-Instruct-GGUF",
        "qwen2.5-3b-instruct-q4_k_m.gguf",
        "2.1 GB",
        "Qwen Research License, for non-commercial use; qwen2.5-1.5b is Apache-2.0",
    ),
    "qwen2.5-1.5b": Preset(
        "Qwen/Qwen2.5-1.5B-Instruct-GGUF",
        "qwen2.5-1.5b-instruct-q4_k_m.gguf",
        "1.1 GB",
        "Apache-2.0",
    ),
    "smollm2-135m": Preset("HuggingFaceTB/SmolLM2-135M-Instruct", None, "270 MB", "Apache-2.0"),
}

DEFAULT_LOCAL = "qwen2.5-3b"
SMALLEST = "smollm2-135m"

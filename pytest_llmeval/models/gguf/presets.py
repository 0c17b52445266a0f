"""The local models that have a short name."""

from msgspec import Struct


class Preset(Struct, frozen=True):
    repository: str
    file: str | None
    """`None` where the publisher has no GGUF, so that one is converted from its safetensors."""
    size: str
    licence: str
    k_quant: bool = False
    """Whether it is converted to Q4_K_M, and not to Q8_0."""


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
    "qwen3-4b": Preset("Qwen/Qwen3-4B-GGUF", "Qwen3-4B-Q4_K_M.gguf", "2.5 GB", "Apache-2.0"),
    "smollm3-3b": Preset("HuggingFaceTB/SmolLM3-3B", None, "6.2 GB", "Apache-2.0", k_quant=True),
    "smollm2-135m": Preset("HuggingFaceTB/SmolLM2-135M-Instruct", None, "270 MB", "Apache-2.0"),
    "smollm2-360m": Preset("HuggingFaceTB/SmolLM2-360M-Instruct", None, "720 MB", "Apache-2.0"),
    "smollm2-1.7b": Preset(
        "HuggingFaceTB/SmolLM2-1.7B-Instruct", None, "3.4 GB", "Apache-2.0", k_quant=True
    ),
}

DEFAULT_LOCAL = "qwen2.5-3b"
SMALLEST = "smollm2-135m"

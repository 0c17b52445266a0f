"""The settings in `[tool.llmeval]` or `llmeval.toml`."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=1)]


class LocalSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """How GGUF models run."""

    n_ctx: Count = 8192
    """Most tokens of one prompt and its reply. A model trained on fewer gets its own limit."""
    max_tokens: Count = 256
    """Longest reply, for cases that set none."""
    n_gpu_layers: Annotated[int, Meta(ge=-1)] = -1
    n_threads: Count | None = None
    batch_size: Annotated[int, Meta(ge=1, le=64)] = 16
    """Most replies generated side by side."""

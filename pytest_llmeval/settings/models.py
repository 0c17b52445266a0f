"""The tables `local` and `models.NAME`."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

from pytest_llmeval.settings.agent import AgentSettings
from pytest_llmeval.settings.command import CommandSettings
from pytest_llmeval.settings.values import Count, Name


class LocalSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """How GGUF and `transformers:` models run."""

    n_ctx: Count = 8192
    """Most tokens of one prompt and its reply. A model trained on fewer gets its own limit."""
    max_tokens: Count = 256
    """Longest reply, for cases that set none."""
    n_gpu_layers: Annotated[int, Meta(ge=-1)] = -1
    """Layers to put on the GPU; -1 is all. The variable `LOCAL_N_GPU_LAYERS` overrides it."""
    n_threads: Count | None = None
    """CPU threads. By default, the cores that the process may use, up to `OMP_NUM_THREADS`."""
    batch_size: Annotated[int, Meta(ge=1, le=64)] = 16
    """Most replies generated side by side."""


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars for a million tokens."""

    input: Annotated[float, Meta(ge=0)]
    """For the prompt."""
    output: Annotated[float, Meta(ge=0)]
    """For the reply."""


class RagSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """Adds the memories that are nearest to the prompt to the system prompt."""

    path: Name
    """A file or folder of memories: `.txt`, `.md`, or `.jsonl` with `text`."""
    top_k: Count = 3
    """How many to add."""
    heading: str = "Things that you remember:"
    """The line above them."""


class ModelSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A model with a name of its own."""

    spec: Name
    """What it runs, such as `gguf:models/tuned.gguf`."""
    version: Name | None = None
    """Caches the replies of your own code or server. Change it whenever they may change."""
    base_url: Name | None = None
    """Another server that speaks the API. It is sent no key but that of `api_key_env`."""
    api_key_env: Name | None = None
    """The environment variable that holds the key."""
    max_concurrency: Count | None = None
    """A limit of its own, in place of the one that all APIs share."""
    price: Price | None = None
    """`{input = 1.0, output = 5.0}`: dollars for a million tokens, in place of the list price."""
    lora: Name | None = None
    """For a GGUF model: a LoRA adapter, in GGUF form too."""
    base: Name | None = None
    """For a `transformers:` adapter: its base model, in place of the one that it names."""
    batch_size: Annotated[int, Meta(ge=1, le=64)] | None = None
    """For a GGUF or `transformers:` model: in place of `local.batch_size`."""
    vision: bool | None = None
    """Whether an API, as a judge, is sent images. By default, Anthropic's and OpenAI's own are."""
    rag: RagSettings | None = None
    agent: AgentSettings = AgentSettings()
    command: CommandSettings = CommandSettings()

"""The settings in `[tool.llmeval]` or `llmeval.toml`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, get_args, get_origin

import msgspec
from msgspec import Meta, Struct, structs

from pytest_llmeval.errors import SettingsError, suggestion
from pytest_llmeval.project import DEFAULT_PATHS, Project

Count = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Name = Annotated[str, Meta(min_length=1)]


class LocalSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """How GGUF models run."""

    n_ctx: Count = 8192
    """Most tokens of one prompt and its reply. A model trained on fewer gets its own limit."""
    max_tokens: Count = 256
    """Longest reply, for cases that set none."""
    n_gpu_layers: Annotated[int, Meta(ge=-1)] = -1
    """Layers to put on the GPU; -1 is all. The variable `LOCAL_N_GPU_LAYERS` overrides it."""
    n_threads: Count | None = None
    """CPU threads. By default, the cores that the process may use."""
    batch_size: Annotated[int, Meta(ge=1, le=64)] = 16
    """Most replies generated side by side."""


class ModelSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A model with a name of its own."""

    spec: Name
    """What it runs, such as `gguf:models/tuned.gguf`."""
    version: Name | None = None
    """Lets the replies of your own code be cached. Change it whenever they may change."""


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    model: Name | Annotated[tuple[Name, ...], Meta(min_length=1)] = "qwen2.5-3b"
    """The model to evaluate, or a list of them. `--llmeval-model` overrides it."""
    if_unavailable: Name | None = None
    """A model to stand in for a GGUF that cannot be fetched. Without it, that is an error."""
    paths: Name | tuple[Name, ...] = DEFAULT_PATHS
    """Folders that hold case files."""
    embedding_model: Name = "sentence-transformers/all-MiniLM-L6-v2"
    """The sentence-transformers model behind `similarity`: a hub name or a folder."""
    results_dir: Name = ".llmeval/runs"
    """Where each run makes its folder."""
    cache_dir: Name = ".llmeval/cache"
    """Where replies and embeddings are cached."""
    baselines_dir: Name = "baselines"
    """Where named baselines are kept."""
    max_drift: Share = 0.05
    """Share of the compared cases that may drift before the strict gate fails."""
    local: LocalSettings = LocalSettings()
    models: dict[str, ModelSettings] = {}

    @property
    def model_specs(self) -> tuple[str, ...]:
        return (self.model,) if isinstance(self.model, str) else self.model

    def spec_of(self, name: str) -> str:
        return self.models[name].spec if name in self.models else name


def load_settings(project: Project) -> Settings:
    """Validate a project's settings, and report every mistake with its line."""
    if mistakes := list(_mistakes(Settings, project.table, ())):
        assert project.file is not None
        lines = project.file.read_text("utf-8", errors="replace").splitlines()
        name = project.display(project.file)
        raise SettingsError(
            "\n".join(f"{name}:{_line_of(keys, lines)}: {problem}" for keys, problem in mistakes)
        )
    return _with_environment(msgspec.convert(project.table, Settings))


def _with_environment(settings: Settings) -> Settings:
    layers = os.environ.get("LOCAL_N_GPU_LAYERS", "").strip()
    if not layers:
        return settings
    if not re.fullmatch(r"-1|[0-9]{1,6}", layers):
        raise SettingsError(
            f'LOCAL_N_GPU_LAYERS is "{layers}". Give a number of layers, or -1 for all.'
        )
    local = structs.replace(settings.local, n_gpu_layers=int(layers))
    return structs.replace(settings, local=local)


def _mistakes(
    kind: Any, value: object, keys: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], str]]:
    """msgspec stops at the first mistake and suggests nothing, so tables are walked here."""
    dotted = ".".join(keys)
    if isinstance(value, dict) and get_origin(kind) is dict:
        for key, item in value.items():
            yield from _mistakes(get_args(kind)[1], item, (*keys, key))
    elif isinstance(value, dict) and isinstance(kind, type) and issubclass(kind, Struct):
        fields = {field.name: field for field in structs.fields(kind)}
        for key, item in value.items():
            if key in fields:
                yield from _mistakes(fields[key].type, item, (*keys, key))
            elif key == "tool" and not keys:
                yield (key,), "llmeval.toml has its settings at the top. Drop [tool.llmeval]."
            else:
                name = ".".join((*keys, key))
                yield (*keys, key), f'unknown setting "{name}". {suggestion(key, fields)}'
        for field in fields.values():
            if field.required and field.name not in value:
                yield keys, f'"{dotted}" needs the setting "{field.name}".'
    else:
        try:
            msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            problem = str(error).replace(" | null", "").replace("`object`", "a table")
            yield keys, f'setting "{dotted}" is {value!r}. {problem}.'


def _line_of(keys: Sequence[str], lines: Sequence[str]) -> int:
    """tomllib keeps no positions, so each key is looked for below the one before it."""
    at = next((n for n, line in enumerate(lines) if re.match(r"\s*\[+tool\.llmeval", line)), 0)
    for key in keys:
        pattern = re.compile(rf"""^[^#]*?(?<![\w-]){re.escape(key)}["']?\s*[=.\]]""")
        at = next((n for n in range(at, len(lines)) if pattern.match(lines[n])), at)
    return at + 1

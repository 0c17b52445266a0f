"""Validating settings, with a line and a fix for each mistake."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, get_args, get_origin

import msgspec
from msgspec import Struct, structs

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings import secrets
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import AgentSettings, CommandSettings, ModelSettings
from pytest_llmeval.errors import SettingsError, suggestion
from pytest_llmeval.system.text import decode_text

S = TypeVar("S", bound=Struct)


def overridden(table: S, changes: dict[str, Any], source: str) -> S:
    """A table of settings with some of its keys changed, validated like those in a file."""
    if problems := [problem for _, problem in _mistakes(type(table), changes, ())]:
        raise SettingsError(f"{source}: {' '.join(problems)}")
    return msgspec.convert(msgspec.to_builtins(table) | changes, type(table))


def load_settings(project: Project) -> Settings:
    """Validate a project's settings, and report every mistake with its line."""
    if mistakes := list(_mistakes(Settings, project.table, ())):
        assert project.file is not None
        lines = decode_text(project.file.read_bytes()).split("\n")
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


# Checked even in a model that is not used, since run.json records all the settings.
_MAY_HOLD_SECRETS: dict[tuple[type, str], Callable[[object], str | None]] = {
    (Settings, "model"): secrets.spec_problem,
    (ModelSettings, "spec"): secrets.spec_problem,
    (ModelSettings, "base_url"): secrets.url_problem,
    (ModelSettings, "api_key_env"): secrets.variable_problem,
    (AgentSettings, "headers"): secrets.headers_problem,
    (AgentSettings, "body"): secrets.body_problem,
    (CommandSettings, "env"): secrets.env_problem,
}


def _mistakes(
    kind: Any, value: object, keys: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Find every mistake in a table. msgspec stops at the first, and suggests nothing."""
    dotted = ".".join(keys)
    if isinstance(value, dict) and get_origin(kind) is dict:
        for key, item in value.items():
            yield from _mistakes(get_args(kind)[1], item, (*keys, key))
    elif isinstance(value, dict) and isinstance(kind, type) and issubclass(kind, Struct):
        fields = {field.name: field for field in structs.fields(kind)}
        for key, item in value.items():
            guard = _MAY_HOLD_SECRETS.get((kind, key))
            if guard and (problem := guard(item)):
                yield (*keys, key), f'setting "{".".join((*keys, key))}" {problem}'
            elif key in fields:
                yield from _mistakes(fields[key].type, item, (*keys, key))
            elif key == "rag" and not keys:
                yield (key,), '"rag" belongs to a model. Put it under [models.NAME], with a spec.'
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
    """Find a setting's line, by looking for each key below the one before it."""
    at = next((n for n, line in enumerate(lines) if re.match(r"\s*\[+tool\.llmeval", line)), 0)
    for key in keys:
        pattern = re.compile(rf"""^[^#]*?(?<![\w-]){re.escape(key)}["']?\s*[=.\]]""")
        at = next((n for n in range(at, len(lines)) if pattern.match(lines[n])), at)
    return at + 1

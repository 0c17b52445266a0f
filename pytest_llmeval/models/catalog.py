"""From a spec, such as `echo` or `gguf:tuned.gguf`, to its model."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import structs

from pytest_llmeval.core.backend import Backend
from pytest_llmeval.core.masking import add_secrets_in, mask_secrets
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.registry import ModelSource, Registry
from pytest_llmeval.core.reply import FileHashes
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import ModelSettings, VersionFiles
from pytest_llmeval.errors import SettingsError, suggestion
from pytest_llmeval.models.api.endpoint import PROVIDERS
from pytest_llmeval.models.app.code import PythonModel, Sharing, as_model
from pytest_llmeval.models.app.versions import (
    VersionedCode,
    VersionedModel,
    WithFileHashes,
    version_files,
)
from pytest_llmeval.models.local.store import PRESETS
from pytest_llmeval.models.retrieval import RetrievalModel
from pytest_llmeval.system.serial import digest

_FOR_KINDS = {
    "lora": ["gguf"],
    "base": ["transformers"],
    "batch_size": ["gguf", "transformers"],
    "template_args": ["gguf", "transformers"],
    **{key: list(PROVIDERS) for key in ("vision", "extra_body", "requests_per_minute")},
    "command": ["command"],
    "args": ["python", "promptfoo"],
    "upstream": ["python"],
}
_UNSET = ModelSettings("")


def name_specs(given: Iterable[str]) -> dict[str, str]:
    """Each `SPEC` or `NAME=SPEC`, by the name that its results will carry."""
    specs: dict[str, str] = {}
    for text in given:
        named = re.fullmatch(r"([^:=]+)=(.+)", text, re.DOTALL)
        add_secrets_in(text)
        name, spec = (named[1], named[2]) if named else (mask_secrets(text), text)
        if specs.setdefault(name, spec) != spec:
            raise SettingsError(f'two models are named "{name}". Give each a name of its own.')
    for name in specs if len(specs) > 1 else ():
        # With several models, the name is part of each test's id.
        if "[" in name or "::" in name:
            raise SettingsError(f'pytest cannot select a model named "{name}". Write NAME=SPEC.')
    return specs


class Catalog:
    """Makes each model once. Making one is cheap: nothing is fetched or loaded before its use."""

    def __init__(
        self,
        root: Path,
        settings: Settings,
        registry: Registry,
        backend: Backend,
        environment: Mapping[str, str],
    ) -> None:
        self._environment = environment
        self._root = root
        self._settings = settings
        self._kinds = registry.model_kinds
        self._wrappers = registry.model_wrappers
        self._backend = backend
        self._models: dict[str, Model] = {}
        self._building: list[str] = []
        self._roles = registry.helpers
        self._helpers: dict[str, object] = {}
        self._lock = threading.RLock()

    def build(self, spec: str) -> Model:
        with self._lock:
            if spec in self._building:
                circle = " -> ".join([*self._building, spec])
                raise SettingsError(f"a model is defined by itself: {circle}")
            if spec not in self._models:
                self._building.append(spec)
                try:
                    self._models[spec] = self._build(spec, self._options(spec))
                finally:
                    self._building.pop()
            return self._models[spec]

    def helper(self, role: str) -> Any:
        """The helper model that has this role."""
        if role not in self._roles:
            raise SettingsError(f'unknown helper model "{role}". {suggestion(role, self._roles)}')
        with self._lock:
            if role not in self._helpers:
                self._helpers[role] = self._roles[role](self.source("", _UNSET))
            return self._helpers[role]

    def source(self, argument: str, options: ModelSettings) -> ModelSource:
        return ModelSource(
            argument,
            options,
            self._root,
            self._settings,
            self._backend,
            self.build,
            self._environment,
        )

    def _options(self, spec: str) -> ModelSettings:
        named = self._settings.models
        options = named.get(spec) or ModelSettings(spec)
        if options.spec != spec and options.spec in named:
            raise SettingsError(
                f'the spec of the model "{spec}" is the name of another, "{options.spec}".'
                " Give the spec itself."
            )
        return options

    def _build(self, name: str, options: ModelSettings) -> Model:
        spec = options.spec
        is_preset = spec in PRESETS and spec not in self._kinds
        kind, _, argument = ("gguf", "", spec) if is_preset else spec.partition(":")
        if kind not in self._kinds:
            known = [*self._kinds, *([] if argument else [*PRESETS, *self._settings.models])]
            raise SettingsError(f'unknown model "{spec}". {suggestion(kind, known)}')
        for key, kinds in _FOR_KINDS.items():
            if getattr(options, key) != getattr(_UNSET, key) and kind not in kinds:
                raise SettingsError(
                    f'the model "{name}" sets "{key}", which is only for {" and ".join(kinds)}.'
                )
        hashes: FileHashes = ()
        if isinstance(options.version, VersionFiles):
            hashes = version_files(self._root, options.version.files, name)
            options = structs.replace(options, version=digest(hashes))
        source = self.source(argument, options)
        model = as_model(self._kinds[kind](source), name, Sharing(self._backend, name))
        if options.version and not model.runs_in_host:
            if isinstance(model, PythonModel):
                model = VersionedCode(model, source, by_hand=not hashes)
            else:
                model = VersionedModel(model, source, by_hand=not hashes)
        if hashes:
            model = WithFileHashes(model, hashes)
        if options.rag:
            model = RetrievalModel(model, options.rag, source)
        for wrap in self._wrappers:
            model = wrap(model, name, source)
        return model

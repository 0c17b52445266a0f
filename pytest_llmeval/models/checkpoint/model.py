"""`transformers:NAME_OR_PATH`, as the processes outside the host see it."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_llmeval.core.backend import BatchService, Steps, Weights
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.errors import FatalError, SettingsError, installed_version
from pytest_llmeval.models.local import LocalModel, Prepared
from pytest_llmeval.models.revision import ENGINE_REVISION, FIRST_REVISION
from pytest_llmeval.system.serial import digest


class CheckpointService(BatchService, frozen=True):
    base: Weights
    adapter: Weights | None
    settings: LocalSettings
    template_args: str | None = None

    def load(self) -> Callable[[Sequence[Request]], Steps]:
        from pytest_llmeval.models.checkpoint.engine import TransformersEngine

        arguments = json.loads(self.template_args or "{}")
        return TransformersEngine(self.base, self.adapter, self.settings, arguments).generate


class CheckpointModel(LocalModel):
    supports_json_schema = False

    def __init__(self, source: ModelSource) -> None:
        if not source.argument:
            raise SettingsError("transformers: needs a model. Write transformers:NAME_OR_PATH.")
        super().__init__(source)
        self.name = f"transformers:{source.argument}"
        self._place = source.argument

    def _prepare(self) -> Prepared:
        packages = [installed_version(name, self.name) for name in ("transformers", "torch")]
        settings, own = self._settings, self._backend.weights(f"checkpoint:{self._place}")
        base, adapter = own, None
        if (named := self._base_of(own)) is not None:
            packages.append(installed_version("peft", "A LoRA adapter"))
            base, adapter = self._base_weights(named), own
        limits = (settings.n_ctx, settings.max_tokens)
        return Prepared(
            own.name,
            CheckpointService(base, adapter, settings, self._template_args),
            digest(base.sha256, own.sha256, packages, FIRST_REVISION, limits),
            (bool(settings.n_gpu_layers), ENGINE_REVISION),
        )

    def _base_of(self, weights: Weights) -> str | None:
        config = Path(weights.path, "adapter_config.json")
        if not config.exists():
            if self._options.base:
                raise SettingsError(f'{self.name} is no adapter, so it takes no "base".')
            return None
        try:
            named = self._options.base or json.loads(config.read_bytes())["base_model_name_or_path"]
        except (OSError, ValueError, LookupError, TypeError):
            named = None
        if not named or not isinstance(named, str):
            raise FatalError(f'{config} names no base model. Set "base" in the model\'s table.')
        return named

    def _base_weights(self, named: str) -> Weights:
        try:
            return self._backend.weights(f"checkpoint:{named}")
        except FatalError as error:
            raise FatalError(
                f"cannot find the base model of {self.name}: {error}\n"
                'If it has moved, set "base" in the model\'s table.'
            ) from None

"""`gguf:` and `transformers:` models as tests see them: thin clients of the host's one copy."""

import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from msgspec import Struct, structs

from pytest_llmeval.core.backend import Call, Engine, LocalService, Weights, results_of
from pytest_llmeval.core.model import Model, ModelWrapper, sealed
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Params, Request
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.errors import FatalError, ModelUnavailableError, SettingsError
from pytest_llmeval.models.local import ENGINE_REVISION, FIRST_REVISION
from pytest_llmeval.models.local.gguf.bindings import (
    bindings_version,
    built_backends,
    check_bindings,
)
from pytest_llmeval.models.local.store import PRESETS
from pytest_llmeval.system.packages import installed_version
from pytest_llmeval.system.serial import digest, to_json


class Prepared(Struct, frozen=True):
    """A model whose files have been found."""

    name: str
    service: LocalService
    version: str
    device: object
    """What else decides the rounding. A change of it is no cache hit, and no other model."""


class LocalModel(Model):
    supports_files = False
    greedy = runs_in_host = supports_first_words = True

    def __init__(self, source: ModelSource) -> None:
        self._backend = source.backend
        self._options = source.options
        given = source.options.template_args
        self._template_args = to_json(given, sort_keys=True).decode() if given else None
        """As JSON, so that a service can be hashed."""
        settings = source.settings.local
        batch_size = source.options.batch_size or settings.batch_size
        self._settings = structs.replace(settings, batch_size=batch_size)

    @abstractmethod
    def _prepare(self) -> Prepared:
        """Find or fetch the weights."""

    def expect(self, requests: Sequence[Request]) -> None:
        _ = self._prepared

    def answer(self, request: Request) -> Reply:
        return self.answer_all([request])[0]

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        self.refuse_unsupported(requests)
        prepared = self._prepared
        calls = []
        for request in requests:
            plain = request.unlabelled()
            key = digest((prepared.version, prepared.device), plain)
            calls.append(Call(prepared.service, plain, key, case=request.case))
        return list(map(self._finished, results_of(self._backend, calls), requests))

    def _finished(self, reply: Reply, request: Request) -> Reply:
        """Add what the engine does not know."""
        limit_is_ours = (
            request.params.max_tokens is None
            and self._settings.max_tokens == LocalSettings().max_tokens
        )
        reply = structs.replace(
            reply,
            model=self._prepared.name,
            version=self._prepared.version,
            cost=0.0,
            tool_calls=reply.tool_calls or (),
            cut_by_default=reply.cut_by_default or (reply.cut_off and limit_is_ours),
            greedy=not request.params.temperature,
        )
        return sealed(reply, request)

    def logprobs(self, request: Request, reply: Reply) -> Sequence[float] | None:
        if not reply.text:
            return ()
        reading = Request(
            request.messages,
            Params(reasoning=request.params.reasoning),
            tools=request.tools,
            suite=request.suite,
            case_id=request.case_id,
            given_reply=reply.text,
        )
        return self.answer(reading).logprobs

    @cached_property
    def _prepared(self) -> Prepared:
        prepared = self._prepare()
        if self._template_args is None:
            return prepared
        return structs.replace(prepared, version=digest(prepared.version, self._template_args))


class GgufService(LocalService, frozen=True):
    path: str
    lora: str | None
    settings: LocalSettings
    hashes: tuple[str, ...] = ()
    """Of the files, so that a warm host never answers from weights that have been replaced."""
    template_args: str | None = None

    def load(self) -> Engine:
        check_bindings()
        from pytest_llmeval.models.local.gguf.engine import GgufEngine

        lora = Path(self.lora) if self.lora else None
        arguments = json.loads(self.template_args or "{}")
        return GgufEngine(Path(self.path), self.settings, lora, arguments)


class GgufModel(LocalModel):
    def __init__(self, source: ModelSource) -> None:
        if not source.argument:
            raise SettingsError("gguf: needs a file. Write gguf:PATH or gguf:OWNER/REPO/FILE.")
        super().__init__(source)
        self.spec = source.argument if source.argument in PRESETS else f"gguf:{source.argument}"
        self.name = self.spec

    def _prepare(self) -> Prepared:
        engine = bindings_version()  # Nobody should wait for a download that nothing can run.
        settings, lora = self._settings, self._options.lora
        specs = [self.spec, f"gguf:{lora}"] if lora else [self.spec]
        files = [self._backend.weights(spec) for spec in specs]
        hashes = tuple(file.sha256 for file in files)  # The chat template is part of the file.
        lora_path = files[1].path if lora else None
        backends = built_backends()
        gpu_layers = settings.n_gpu_layers if backends else 0
        kernels = (settings.reproducible, settings.flash_attention)
        return Prepared(
            "+".join(file.name for file in files),
            GgufService(files[0].path, lora_path, settings, hashes, self._template_args),
            digest(*hashes, engine, FIRST_REVISION, (settings.n_ctx, settings.max_tokens)),
            (backends, gpu_layers, *kernels, ENGINE_REVISION),
        )


class _WithStandIn(ModelWrapper):
    """The wanted model, or the `if_unavailable` one once the weights turn out to be missing."""

    runs_in_host = True
    stands_in = False

    def __init__(self, wanted: GgufModel, stand_in: Callable[[], Model]) -> None:
        self.name = wanted.name
        self._wanted = wanted
        self._stand_in = stand_in

    @cached_property
    def wrapped(self) -> Model:
        try:
            self._wanted.expect([])
        except ModelUnavailableError:
            model = self._stand_in()
            self.stands_in = True
            return model
        return self._wanted


def gguf_model(source: ModelSource) -> Model:
    model, stand_in = GgufModel(source), source.settings.if_unavailable
    # An adapter fits only the model that it was trained on.
    if stand_in is None or source.options.lora or model.spec == source.settings.spec_of(stand_in):
        return model
    return _WithStandIn(model, lambda: source.build(stand_in))


class CheckpointService(LocalService, frozen=True):
    base: Weights
    adapter: Weights | None
    settings: LocalSettings
    template_args: str | None = None

    def load(self) -> Engine:
        from pytest_llmeval.models.local.checkpoint import TransformersEngine

        arguments = json.loads(self.template_args or "{}")
        return TransformersEngine(self.base, self.adapter, self.settings, arguments)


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
        settings = self._settings
        own = self._backend.weights(f"checkpoint:{self._place}")
        base = self._base_of(own)
        if base:
            packages.append(installed_version("peft", "A LoRA adapter"))
        base, adapter = (base, own) if base else (own, None)
        limits = (settings.n_ctx, settings.max_tokens)
        return Prepared(
            own.name,
            CheckpointService(base, adapter, settings, self._template_args),
            digest(base.sha256, own.sha256, packages, FIRST_REVISION, limits),
            (bool(settings.n_gpu_layers), ENGINE_REVISION),
        )

    def _base_of(self, weights: Weights) -> Weights | None:
        """Find the base model, if these are the weights of an adapter."""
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
        try:
            return self._backend.weights(f"checkpoint:{named}")
        except FatalError as error:
            raise FatalError(
                f"cannot find the base model of {self.name}: {error}\n"
                'If it has moved, set "base" in the model\'s table.'
            ) from None

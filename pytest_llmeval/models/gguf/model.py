"""A GGUF model as tests see it: a thin client of the one copy in the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from msgspec import structs

from pytest_llmeval.errors import ModelError, ModelUnavailableError, SettingsError
from pytest_llmeval.exchange import Reply, Request
from pytest_llmeval.models.gguf.build import built_backends, engine_version
from pytest_llmeval.models.gguf.presets import PRESETS
from pytest_llmeval.protocols import BatchService, Call, Model, Steps, Weights, results_of
from pytest_llmeval.registry import ModelSource
from pytest_llmeval.serial import digest
from pytest_llmeval.settings import LocalSettings

# Raise this when a change to the engine can change a reply, so that cached ones are not reused.
_ENGINE_REVISION = 1


class GgufService(BatchService, frozen=True):
    path: str
    settings: LocalSettings

    def load(self) -> Callable[[Sequence[Request]], Steps]:
        from pytest_llmeval.models.gguf.engine import Engine

        return Engine(Path(self.path), self.settings).generate


class GgufModel(Model):
    def __init__(self, source: ModelSource) -> None:
        if not source.argument:
            raise SettingsError("gguf: needs a file. Write gguf:PATH or gguf:OWNER/REPO/FILE.")
        self.spec = source.argument if source.argument in PRESETS else f"gguf:{source.argument}"
        self.name = self.spec
        self._backend = source.backend
        self._settings = source.settings.local

    @property
    def runs_in_host(self) -> bool:
        return True

    def expect(self, requests: Sequence[Request]) -> None:
        _ = self._weights

    def answer(self, request: Request) -> Reply:
        return self.answer_all([request])[0]

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        if any(request.tools for request in requests):
            raise ModelError(
                f'{self.name} cannot be given "tools". Serve it with llama-server as an openai:'
                ' model with a base_url, or give the router a "remote" model.'
            )
        service = GgufService(self._weights.path, self._settings)
        plain = [request.unlabelled() for request in requests]
        calls = [Call(service, request, digest(self._cache_scope, request)) for request in plain]
        return [
            structs.replace(
                reply,
                model=self._weights.name,
                version=self._version,
                cost=0.0,
                greedy=not request.params.temperature,
            )
            for request, reply in zip(plain, results_of(self._backend, calls), strict=True)
        ]

    @cached_property
    def _weights(self) -> Weights:
        engine_version()  # Nobody should wait for a download that nothing can run.
        return self._backend.weights(self.spec)

    @cached_property
    def _version(self) -> str:
        """The chat template is part of the file, and so of its hash."""
        limits = (self._settings.n_ctx, self._settings.max_tokens)
        return digest(self._weights.sha256, engine_version(), _ENGINE_REVISION, limits)

    @cached_property
    def _cache_scope(self) -> str:
        """Another device rounds differently. To the gate that is drift, but it is no cache hit."""
        backends = built_backends()
        return digest(self._version, backends, self._settings.n_gpu_layers if backends else 0)


class _WithStandIn(Model):
    def __init__(self, wanted: GgufModel, stand_in: Callable[[], Model]) -> None:
        self.name = wanted.name
        self._wanted = wanted
        self._stand_in = stand_in

    @cached_property
    def _model(self) -> Model:
        try:
            self._wanted.expect([])
        except ModelUnavailableError:
            model = self._stand_in()
            self.stands_in = True
            return model
        return self._wanted

    @property
    def runs_in_host(self) -> bool:
        return True

    def expect(self, requests: Sequence[Request]) -> None:
        self._model.expect(requests)

    def answer(self, request: Request) -> Reply:
        return self._model.answer(request)

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        return self._model.answer_all(requests)


def gguf_model(source: ModelSource) -> Model:
    model, stand_in = GgufModel(source), source.settings.if_unavailable
    if stand_in is None or model.spec == source.settings.spec_of(stand_in):
        return model
    return _WithStandIn(model, lambda: source.build(stand_in))

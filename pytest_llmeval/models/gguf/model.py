"""A GGUF model as tests see it: a thin client of the one copy in the host.

It reads what llama.cpp was built for from file names, and so never imports it.
"""

import importlib.util
import json
import os
import platform
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from pytest_llmeval.core.backend import BatchService, Steps
from pytest_llmeval.core.model import Model, ModelWrapper
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.errors import ModelUnavailableError, SettingsError
from pytest_llmeval.models.gguf.bindings import bindings_version
from pytest_llmeval.models.gguf.presets import PRESETS
from pytest_llmeval.models.local import LocalModel, Prepared
from pytest_llmeval.models.revision import ENGINE_REVISION, FIRST_REVISION
from pytest_llmeval.system.serial import digest

_GPU_BACKENDS = ("cuda", "metal", "hip", "vulkan", "sycl")


def built_backends() -> list[str]:
    """Read from the names of its libraries, so that a warm run need not import it."""
    spec = importlib.util.find_spec("llama_cpp")
    libraries = Path(spec.origin).parent.glob("lib/*ggml-*") if spec and spec.origin else ()
    names = " ".join(library.name for library in libraries)
    return [backend for backend in _GPU_BACKENDS if f"ggml-{backend}" in names]


def present_gpu() -> str | None:
    """The back end that this machine's GPU needs."""
    if sys.platform == "darwin" and platform.machine() == "arm64":
        return "metal"
    drivers = (
        "/usr/lib/wsl/lib/libcuda.so",
        os.path.expandvars("%SystemRoot%/System32/nvcuda.dll"),
    )
    if any(Path("/dev").glob("nvidia[0-9]*")) or any(Path(driver).exists() for driver in drivers):
        return "cuda"
    return None


def unused_gpu_advice(*, asked: bool = False) -> str | None:
    """Say why a model that was meant for the GPU ran on the CPU. llama.cpp says nothing.

    Having no GPU is worth a word only if layers on one were `asked` for.
    """
    gpu = present_gpu()
    if gpu is None:
        nowhere = "n_gpu_layers asks for a GPU, but none was found, so the model ran on the CPU."
        return nowhere if asked else None
    if gpu in built_backends():
        return (
            f"llama.cpp was built for {gpu}, but found no usable GPU, so the model ran on the CPU."
            " Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES."
        )
    return (
        f"This machine has a GPU, but llama-cpp-python was built without {gpu}."
        " To use it, run: llmeval setup"
    )


class GgufService(BatchService, frozen=True):
    path: str
    lora: str | None
    settings: LocalSettings
    hashes: tuple[str, ...] = ()
    """Of the files, so that a warm host never answers from weights that have been replaced."""
    template_args: str | None = None

    def load(self) -> Callable[[Sequence[Request]], Steps]:
        from pytest_llmeval.models.gguf.engine import GgufEngine

        lora = Path(self.lora) if self.lora else None
        arguments = json.loads(self.template_args or "{}")
        return GgufEngine(Path(self.path), self.settings, lora, arguments).generate


class GgufModel(LocalModel):
    def __init__(self, source: ModelSource) -> None:
        if not source.argument:
            raise SettingsError("gguf: needs a file. Write gguf:PATH or gguf:OWNER/REPO/FILE.")
        super().__init__(source)
        self.spec = source.argument if source.argument in PRESETS else f"gguf:{source.argument}"
        self.name = self.spec

    def _prepare(self) -> Prepared:
        engine = bindings_version()  # Nobody should wait for a download that nothing can run.
        settings, lora, backends = self._settings, self._options.lora, built_backends()
        files = [self._backend.weights(self.spec)]
        files += [self._backend.weights(f"gguf:{lora}")] if lora else []
        # The chat template is part of the file, and so of its hash.
        hashes, limits = [file.sha256 for file in files], (settings.n_ctx, settings.max_tokens)
        return Prepared(
            "+".join(file.name for file in files),
            GgufService(
                files[0].path,
                files[1].path if lora else None,
                settings,
                (*hashes,),
                self._template_args,
            ),
            digest(*hashes, engine, FIRST_REVISION, limits),
            (
                backends,
                settings.n_gpu_layers if backends else 0,
                settings.reproducible,
                settings.flash_attention,
                ENGINE_REVISION,
            ),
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

"""Gets local models ready: their weights, and the llama.cpp that fits this machine."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from importlib.util import find_spec

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.run import StandIn
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import listed
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.errors import MissingPackageError, ModelUnavailableError, SettingsError
from pytest_llmeval.models.catalog import name_specs
from pytest_llmeval.models.local.gguf.bindings import REQUIREMENT
from pytest_llmeval.models.local.nli import MULTILINGUAL
from pytest_llmeval.models.local.store import DEFAULT_LOCAL, PRESETS, Store
from pytest_llmeval.system.hardware import CUDA_PACKAGES

CPU = "cpu"
_MAKERS_WHEELS = "https://abetlen.github.io/llama-cpp-python/whl"
# The makers' CPU wheel for a Mac has Metal too. CUDA 12.5 runs on any driver for 12.0 or later.
_WHEELS = {CPU: ("cpu",), "metal": ("metal", "cpu"), "cuda": ("cu125",)}
_TRIAL = """
from pytest_llmeval.models.local.gguf.bindings import check_bindings
from pytest_llmeval.models.local.model import built_backends

check_bindings()
import llama_cpp

llama_cpp.llama_backend_init()
print(llama_cpp.__version__, *built_backends())
"""


def fetch_models(project: Project, names: Sequence[str]) -> None:
    """Fetch the models that are named, or else those that the settings use."""
    settings = load_settings(project)
    helpers = {"entailment": settings.entailment_model, "multilingual": MULTILINGUAL}
    specs = []
    for name in names:
        spec = f"checkpoint:{helpers[name]}" if name in helpers else settings.spec_of(name)
        if name not in helpers and not _is_local(spec):
            raise SettingsError(
                f'"{spec}" is no local model. Give a preset such as {DEFAULT_LOCAL}.'
            )
        specs.append(spec)
    specs = specs or _used_by(settings)
    if not specs:
        print("Nothing to fetch: the settings name no local model.")
    store = Store(project.root, print)
    for spec in specs:
        try:
            weights = store.weights(spec)
        except ModelUnavailableError as error:
            stand_in = settings.spec_of(settings.if_unavailable or "")
            if names or not _is_local(spec) or not _is_local(stand_in):
                raise
            print(StandIn(stand_in, spec, str(error)))
            weights = store.weights(stand_in)
        print(f"{weights.name}: {weights.path}")


def _used_by(settings: Settings) -> list[str]:
    names = list(name_specs(settings.model_specs).values())
    if settings.calls != "replay":
        named = [settings.models[name] for name in names if name in settings.models]
        names += [options.upstream for options in named if options.upstream]
    if any(settings.spec_of(name).partition(":")[0] == "router" for name in names):
        names += [*listed(settings.router.local), *listed(settings.router.remote)]
    embedder = (
        [f"checkpoint:{settings.embedding_model}"] if find_spec("sentence_transformers") else []
    )
    return [*embedder, *filter(_is_local, map(settings.spec_of, names))]


def _is_local(spec: str) -> bool:
    return spec in PRESETS or spec.startswith("gguf:")


def install_llama_cpp(wanted: str) -> str | None:
    """Try each way until one works. Give the back end that it has, or `None` if none did.

    pip alone would always compile it, and for the CPU.
    """
    if find_spec("pip") is None:
        raise MissingPackageError("llmeval setup needs pip. Get it with: python -m ensurepip")
    if flags := os.environ.get("CMAKE_ARGS"):
        is_ready = _compile(flags) and _complete() and _works(CPU)
        return "your CMAKE_ARGS" if is_ready else None
    for backend in ("cuda", CPU) if wanted == "cuda" else (wanted,):
        if _works(backend, quietly=True) and _complete():
            return backend
        for is_installed in _attempts(backend):
            if is_installed and _complete() and _works(backend):
                return backend
    return None


def _attempts(backend: str) -> Iterator[bool]:
    """Install it in one way after another, and tell each time whether pip could."""
    for kind in _WHEELS[backend]:
        print(f'==> Trying the wheel "{kind}" of llama-cpp-python', flush=True)
        page = f"{os.environ.get('LLMEVAL_WHEELS') or _MAKERS_WHEELS}/{kind}/llama-cpp-python/"
        source = ("--no-index", "--only-binary=:all:", "--retries=1", "--timeout=15")
        has_wheel = _replace(*source, f"--find-links={page}")
        if not has_wheel:
            print("    It could not be installed. There are other ways to try.", flush=True)
        yield has_wheel and (backend != "cuda" or _pip(*CUDA_PACKAGES))
    if backend != "cuda" or shutil.which("nvcc"):
        yield _compile("" if backend == CPU else f"-DGGML_{backend.upper()}=on")


def _compile(flags: str) -> bool:
    print("==> Compiling llama.cpp. The first time, that takes 5 minutes on 2 cores.", flush=True)
    variables = {
        "CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count() or 1),
        **os.environ,
        "CMAKE_ARGS": f"-DLLAVA_BUILD=OFF {flags}".strip(),
    }
    # pip's cache would hand back an earlier build, whatever the flags.
    return _replace(*(["--no-cache-dir"] if flags else []), variables=variables)


def _replace(*options: str, variables: Mapping[str, str] | None = None) -> bool:
    return _pip("--no-deps", "--force-reinstall", *options, REQUIREMENT, variables=variables)


def _complete() -> bool:
    """Install the rest of the extra `local`, and the packages that llama-cpp-python needs."""
    listed = (line.partition(";") for line in metadata.requires("pytest-llmeval") or ())
    return _pip(*(name for name, _, marker in listed if re.search("extra == .local.", marker)))


def _pip(*arguments: str, variables: Mapping[str, str] | None = None) -> bool:
    command = [sys.executable, "-m", "pip", "install", "--quiet", *arguments]
    return subprocess.run(command, env=variables, check=False).returncode == 0


def _works(backend: str, *, quietly: bool = False) -> bool:
    """Load it in a process of its own, since a build for another processor may crash."""
    command = [sys.executable, "-P", "-c", _TRIAL]
    trial = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if trial.returncode and not quietly:
        cause = trial.stderr.strip().rpartition("\n")[2] or f"exit code {trial.returncode}"
        print(f"    It does not load: {cause}", flush=True)
    words = trial.stdout.split()
    is_our_version = REQUIREMENT.partition("==")[2] in words
    return not trial.returncode and is_our_version and (backend == CPU or backend in words)

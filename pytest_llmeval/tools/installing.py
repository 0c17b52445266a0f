"""Installs the llama.cpp that fits this machine. pip alone would compile it, and for the CPU."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from importlib import metadata
from importlib.util import find_spec

from pytest_llmeval.errors import MissingPackageError
from pytest_llmeval.models.local.gguf.bindings import REQUIREMENT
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


def install_llama_cpp(wanted: str) -> str | None:
    """Try each way until one works. Give the back end that it has, or `None` if none did."""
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

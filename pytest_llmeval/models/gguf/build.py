"""What the installed llama-cpp-python can run on, and what this machine has."""

from __future__ import annotations

import importlib.util
import platform
import shlex
import sys
from pathlib import Path

from pytest_llmeval.errors import installed_version

_GPU_BACKENDS = ("cuda", "metal", "hip", "vulkan", "sycl")


def engine_version() -> str:
    return installed_version("llama-cpp-python", "Running a GGUF model")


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
    if any(Path("/dev").glob("nvidia[0-9]*")) or Path("/usr/lib/wsl/lib/libcuda.so").exists():
        return "cuda"
    return None


def unused_gpu_advice() -> str | None:
    """Say why a model that was meant for the GPU ran on the CPU. llama.cpp says nothing."""
    gpu = present_gpu()
    if gpu is None:
        return None
    if gpu in built_backends():
        return (
            f"llama.cpp was built for {gpu}, but found no usable GPU, so the model ran on the CPU."
            " Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES."
        )
    return (
        f"This machine has a GPU, but llama-cpp-python was built without {gpu}. To use it, run:\n"
        f'  CMAKE_ARGS="-DGGML_{gpu.upper()}=on" {shlex.quote(sys.executable)} -m pip install'
        " --force-reinstall --no-deps --no-cache-dir llama-cpp-python"
    )

"""Which llama-cpp-python the engine is written for, and whether the installed one fits.

Only `check_bindings` imports it, so that a run from the cache need not.
"""

import importlib.util
import os
import platform
import sys
from pathlib import Path

from pytest_llmeval.errors import FatalError, MissingPackageError
from pytest_llmeval.system.hardware import load_cuda_libraries
from pytest_llmeval.system.packages import version_of

REQUIREMENT = "llama-cpp-python==0.3.38"
_MISSING = "Running a GGUF model needs llama.cpp. Install it with: llmeval setup"
_GPU_BACKENDS = ("cuda", "metal", "hip", "vulkan", "sycl")

FIELDS = {
    "llama_model_params": "n_gpu_layers load_mode",
    "llama_context_params": "n_ctx n_seq_max n_outputs_max n_batch n_ubatch n_threads"
    " n_threads_batch kv_unified flash_attn_type op_offload",
    "llama_model_quantize_params": "ftype nthread allow_requantize",
    "llama_batch": "n_tokens token pos n_seq_id seq_id logits",
    "llama_token_data": "id logit p",
}
"""The fields that we use of each struct."""


def bindings_version() -> str:
    version = version_of("llama-cpp-python")
    if version is None:
        raise MissingPackageError(_MISSING)
    return version


def check_bindings() -> None:
    """Its structs change between patch releases, and ctypes lets us set a field that is gone."""
    load_cuda_libraries()
    if importlib.util.find_spec("llama_cpp") is None:
        raise MissingPackageError(_MISSING)
    import llama_cpp

    for struct, needed in FIELDS.items():
        present = {name for name, *_ in getattr(getattr(llama_cpp, struct, None), "_fields_", ())}
        if missing := [name for name in needed.split() if name not in present]:
            raise FatalError(
                f"llama-cpp-python {llama_cpp.__version__} has no {struct}.{missing[0]}, so it"
                " would not run as it is told to. Install the version that fits: llmeval setup"
            )


def built_backends() -> list[str]:
    """The kinds of GPU that llama.cpp was built for, by the names of its libraries."""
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

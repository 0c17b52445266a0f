"""Finds out where a model's layers really went: a CPU build ignores `n_gpu_layers` in silence."""

import ctypes
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from llama_cpp._ctypes_extensions import load_shared_library
from llama_cpp._ggml import libggml, libggml_base_path

CPU = "cpu"
_GPU_TYPES = (1, 2)  # ggml_backend_dev_type: with its own memory, and integrated
_PLACEMENT = re.compile(r"layer +(\d+) assigned to device ([^,\s]+)")
# Windows finds a symbol only in the library that defines it. These two are ggml's own.
_REGISTRY_FUNCTIONS = ("dev_count", "dev_get")
_libggml_base = load_shared_library("ggml-base", libggml_base_path)


class Gpu(NamedTuple):
    backend: str
    description: str


def registered_gpus() -> dict[str, Gpu]:
    """The GPUs that this build of llama.cpp can use, by ggml's name for each."""
    gpus = {}
    for index in range(_ggml("dev_count", ctypes.c_size_t)):
        device = ctypes.c_void_p(_ggml("dev_get", ctypes.c_void_p, ctypes.c_size_t(index)))
        if _ggml("dev_type", ctypes.c_int, device) in _GPU_TYPES:
            registry = ctypes.c_void_p(_ggml("dev_backend_reg", ctypes.c_void_p, device))
            backend = _text("reg_name", registry).lower()
            gpus[_text("dev_name", device)] = Gpu(
                "metal" if backend == "mtl" else backend, _text("dev_description", device)
            )
    return gpus


def layer_placement(load_log: Iterable[str]) -> list[str]:
    """The device of each layer. llama.cpp has no call for this, but logs it while loading."""
    matches = filter(None, map(_PLACEMENT.search, load_log))
    return list({match[1]: match[2] for match in matches}.values())


def describe_device(placement: Sequence[str], gpus: Mapping[str, Gpu]) -> str:
    if gpus and not placement:
        return "unknown"
    offloaded = [name for name in placement if name in gpus]
    if not offloaded:
        return CPU
    used = [gpus[name] for name in dict.fromkeys(offloaded)]
    names = ", ".join(gpu.description for gpu in used)
    return f"{used[0].backend} ({names}), {len(offloaded)}/{len(placement)} layers"


def _ggml(name: str, result: type, *arguments: object) -> Any:
    library = libggml if name in _REGISTRY_FUNCTIONS else _libggml_base
    # Indexing gives a fresh function object, so that setting its type affects no one else.
    function = library[f"ggml_backend_{name}"]
    function.restype = result
    return function(*arguments)


def _text(name: str, handle: ctypes.c_void_p) -> str:
    return str(_ggml(name, ctypes.c_char_p, handle).decode(errors="replace"))

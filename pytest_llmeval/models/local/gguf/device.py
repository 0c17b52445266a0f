"""What the bindings leave out: where a model's layers really went, and the CPU's choice of kernels.

A CPU build ignores `n_gpu_layers` in silence.
"""

import ctypes
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import llama_cpp
from llama_cpp._ctypes_extensions import load_shared_library
from llama_cpp._ggml import libggml, libggml_base_path

CPU = "cpu"
_GPU_TYPES = (1, 2)  # ggml_backend_dev_type: with its own memory, and integrated
_PLACEMENT = re.compile(r"layer +(\d+) assigned to device ([^,\s]+)")
# Windows finds a symbol only in the library that defines it. These two are ggml's own.
_REGISTRY_FUNCTIONS = ("dev_count", "dev_get")
_SCHEDULER = "_ZNK13llama_context9get_schedEv"
"""llama_context::get_sched(), as GCC and Clang name it. The C API has no way to a back end."""
_libggml_base = load_shared_library("ggml-base", libggml_base_path)


class Gpu(NamedTuple):
    backend: str
    description: str


def registered_gpus() -> dict[str, Gpu]:
    """The GPUs that this build of llama.cpp can use, by ggml's name for each."""
    gpus = {}
    for index in range(_ggml("dev_count", ctypes.c_size_t)):
        device = _pointer("dev_get", ctypes.c_size_t(index))
        if _ggml("dev_type", ctypes.c_int, device) in _GPU_TYPES:
            backend = _text("reg_name", _pointer("dev_backend_reg", device)).lower()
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


def kernel_switch(context: int) -> Callable[[bool], None] | None:
    """What makes a context use only the CPU's plain kernels, or not. `None` if there is no way."""
    try:
        get_scheduler = llama_cpp.llama_cpp._lib[_SCHEDULER]
    except AttributeError:
        return None
    get_scheduler.restype = ctypes.c_void_p
    scheduler = ctypes.c_void_p(get_scheduler(ctypes.c_void_p(context)))
    last = _ggml("sched_get_n_backends", ctypes.c_int, scheduler) - 1  # The CPU comes last.
    backend = _pointer("sched_get_backend", scheduler, last)
    registry = _pointer("dev_backend_reg", _pointer("get_device", backend))
    address = _pointer("reg_get_proc_address", registry, b"ggml_backend_cpu_set_use_ref").value
    if not address:
        return None
    return partial(ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_bool)(address), backend)


def _pointer(name: str, *arguments: object) -> ctypes.c_void_p:
    return ctypes.c_void_p(_ggml(name, ctypes.c_void_p, *arguments))


def _ggml(name: str, result: type, *arguments: object) -> Any:
    library = libggml if name in _REGISTRY_FUNCTIONS else _libggml_base
    # Indexing gives a fresh function object, so that setting its type affects no one else.
    function = library[f"ggml_backend_{name}"]
    function.restype = result
    return function(*arguments)


def _text(name: str, handle: ctypes.c_void_p) -> str:
    return str(_ggml(name, ctypes.c_char_p, handle).decode(errors="replace"))

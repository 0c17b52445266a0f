"""Which llama-cpp-python the engine is written for, and a check that the installed one fits.

Its structs change between patch releases, and ctypes lets us set a field that no longer exists.
"""

from pytest_llmeval.errors import FatalError, MissingPackageError, import_optional, version_of
from pytest_llmeval.system.hardware import load_cuda_libraries

REQUIREMENT = "llama-cpp-python==0.3.38"
_PURPOSE = "Running a GGUF model"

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
    """The installed version, without importing it."""
    if (version := version_of("llama-cpp-python")) is None:
        raise MissingPackageError(f"{_PURPOSE} needs llama.cpp. Install it with: llmeval setup")
    return version


def check_bindings() -> None:
    load_cuda_libraries()
    llama_cpp = import_optional("llama_cpp", REQUIREMENT, _PURPOSE)
    for struct, needed in FIELDS.items():
        present = {name for name, *_ in getattr(getattr(llama_cpp, struct, None), "_fields_", ())}
        if missing := [name for name in needed.split() if name not in present]:
            raise FatalError(
                f"llama-cpp-python {llama_cpp.__version__} has no {struct}.{missing[0]}, so it"
                " would not run as it is told to. Install the version that fits: llmeval setup"
            )

"""llama.cpp's model, vocabulary and context as Python objects."""

import codecs
import ctypes
import functools
import re
import sys
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import llama_cpp
import numpy as np
from llama_cpp._ctypes_extensions import load_shared_library
from llama_cpp._ggml import libggml, libggml_base_path
from numpy.typing import NDArray

from pytest_llmeval.errors import FatalError

CPU = "cpu"

MAX_STEP_TOKENS = 256
"""Most tokens of one `decode`. Attention's scratch memory grows with it."""
MAX_DRAFT_ROWS = 8
"""Most tokens of a step that holds drafts. Each further row costs nearly as much as it can gain."""

_SPECIAL = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN

# ggml_log_level. The bindings' own handler numbers these differently.
_WARNING, _ERROR, _CONTINUED = 3, 4, 5

_LOAD_FIXES = {
    "out of memory|(unable|failed) to allocate|bad_alloc": "There is too little memory for it."
    " On a GPU, lower n_gpu_layers under [tool.llmeval.local]. Otherwise use a smaller model.",
    "unknown (model architecture|pre-tokenizer|tokenizer)|invalid ggml type": "This version of"
    " llama.cpp does not know that kind of model. Serve it with a newer llama-server, as an"
    " openai: model with a base_url.",
    "No such file": "Put all the parts of a split GGUF into one folder.",
    "corrupted or incomplete|failed to read": "The file is damaged or cut short. Delete it and"
    " fetch it again.",
}
"""What llama.cpp says, and what to do about it."""


class _Log:
    """What llama.cpp has said since `clear`. It tells why a call failed in no other way."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.errors: list[str] = []
        self._level = 0

    def clear(self) -> None:
        self.lines, self.errors = [], []

    @property
    def cause(self) -> str:
        # Later errors only repeat that the first one happened.
        return self.errors[0].strip() if self.errors else "llama.cpp gave no reason"

    def write(self, level: int, message: bytes, _user_data: object) -> None:
        if level != _CONTINUED:
            self._level = level
        text = message.decode(errors="replace")
        self.lines.append(text)
        if self._level == _ERROR:
            self.errors.append(text)
        if self._level in (_WARNING, _ERROR):
            print(text, end="", file=sys.stderr, flush=True)


log = _Log()
_callback = llama_cpp.llama_log_callback(log.write)
llama_cpp.llama_log_set(_callback, None)


class Vocabulary:
    def __init__(self, pointer: llama_cpp.llama_vocab_p) -> None:
        self.pointer = pointer
        self.size: int = llama_cpp.llama_vocab_n_tokens(pointer)
        self.bos_text = self._name(llama_cpp.llama_vocab_bos(pointer))
        self.eos_text = self._name(llama_cpp.llama_vocab_eos(pointer))
        wants_bos = llama_cpp.llama_vocab_get_add_bos(pointer) and self.bos_text
        self.required_bos: int | None = llama_cpp.llama_vocab_bos(pointer) if wants_bos else None
        """The token that every prompt must start with. Some templates leave it to the caller."""
        self.piece = functools.cache(self._piece)

    def special_texts(self) -> list[str]:
        """What `tokenize` reads as one token only if it is told to parse special tokens."""
        return [
            self._name(token)
            for token in range(self.size)
            if llama_cpp.llama_vocab_get_attr(self.pointer, token) & _SPECIAL
        ]

    def tokenize(self, text: bytes, *, parse_special: bool) -> list[int]:
        room = len(text) + 1
        while True:
            tokens = (llama_cpp.llama_token * room)()
            count = llama_cpp.llama_tokenize(
                self.pointer, text, len(text), tokens, room, False, parse_special
            )
            if count >= 0:
                return list(tokens[:count])
            room = -count

    def text(self, tokens: Sequence[int], *, final: bool) -> str:
        return codecs.utf_8_decode(b"".join(map(self.piece, tokens)), "replace", final)[0]

    def _piece(self, token: int) -> bytes:
        """A token's bytes, which may be part of a character. Special tokens are spelt out."""
        room = 64
        while True:
            buffer = ctypes.create_string_buffer(room)
            count = llama_cpp.llama_token_to_piece(self.pointer, token, buffer, room, 0, True)
            if count >= 0:
                return buffer.raw[:count]
            room = -count

    def ends_reply(self, token: int) -> bool:
        return bool(llama_cpp.llama_vocab_is_eog(self.pointer, token))

    def _name(self, token: int) -> str:
        if token < 0:
            return ""
        return str(llama_cpp.llama_vocab_get_text(self.pointer, token).decode(errors="replace"))


class LoadedModel:
    """The weights of a GGUF file. Those of a split one are found from its first part."""

    def __init__(self, path: Path, n_gpu_layers: int, lora: Path | None = None) -> None:
        _check_is_gguf(path)
        llama_cpp.llama_backend_init()
        params = llama_cpp.llama_model_default_params()
        params.n_gpu_layers = n_gpu_layers
        if not (n_gpu_layers and llama_cpp.llama_supports_gpu_offload()):
            # For the CPU, Q4 tensors are copied into a faster layout. Mapped, they would be
            # resident twice: 1.3 GB more on a 3B model.
            params.load_mode = llama_cpp.LLAMA_LOAD_MODE_NONE
        log.clear()
        pointer = llama_cpp.llama_model_load_from_file(bytes(path), params)
        if not pointer:
            said = " ".join(log.errors)
            fix = next((fix for sign, fix in _LOAD_FIXES.items() if re.search(sign, said)), "")
            raise FatalError(f"Cannot load {path} ({log.cause}). {fix}".strip())
        self.pointer = pointer
        self.files = [path, lora] if lora else [path]
        self.device = describe_device(_layer_placement(), registered_gpus())
        self.trained_context: int = llama_cpp.llama_model_n_ctx_train(pointer)
        self.vocabulary = Vocabulary(llama_cpp.llama_model_get_vocab(pointer))
        self.adapter = self._load_adapter(lora, path) if lora else None

    def _load_adapter(self, lora: Path, path: Path) -> Any:
        """Load a LoRA adapter, which is freed with the model."""
        log.clear()
        adapter = llama_cpp.llama_adapter_lora_init(self.pointer, bytes(lora))
        if not adapter:
            self.close()
            raise FatalError(
                f"Cannot apply {lora} to {path} ({log.cause}). Give an adapter of that"
                " model, made with llama.cpp's convert_lora_to_gguf.py."
            )
        return adapter

    def metadata(self, key: str) -> str:
        """A value from the file's header, or "" if it has none."""
        size = llama_cpp.llama_model_meta_val_str(self.pointer, key.encode(), None, 0) + 1
        buffer = ctypes.create_string_buffer(max(size, 1))
        llama_cpp.llama_model_meta_val_str(self.pointer, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")

    def close(self) -> None:
        llama_cpp.llama_model_free(self.pointer)


def requantize(source: Path, target: Path, threads: int) -> None:
    """Write a GGUF again as Q4_K_M."""
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype, params.nthread = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_K_M, threads
    params.allow_requantize = True
    log.clear()
    status = llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.pointer(params))
    if status != 0:
        raise ValueError(log.cause)


def _check_is_gguf(path: Path) -> None:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise FatalError(f"Cannot read {path}: {error.strerror}.") from None
    if magic != b"GGUF":
        raise FatalError(f"Cannot load {path}: it is not a GGUF file.")


class BatchToken(NamedTuple):
    """One token of a batch."""

    slot: int
    position: int
    token: int


class LlamaContext:
    """A KV cache with `slots` sequences of up to `slot_size` tokens each."""

    def __init__(
        self, model: LoadedModel, slots: int, slot_size: int, threads: int, flash: bool = False
    ) -> None:
        """`flash` turns flash attention on."""
        params = llama_cpp.llama_context_default_params()
        params.n_ctx = slots * slot_size
        params.n_seq_max, params.n_outputs_max = slots, max(slots, MAX_DRAFT_ROWS)
        params.n_batch = params.n_ubatch = MAX_STEP_TOKENS
        params.n_threads = params.n_threads_batch = threads
        # With either of these on, a sequence's logits depend on its neighbours in the batch.
        params.kv_unified = False
        params.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        if flash:
            params.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_AUTO
        # Or else a GPU build would send large batches to the GPU even with no layer there.
        params.op_offload = model.device != CPU
        log.clear()
        pointer = llama_cpp.llama_init_from_model(model.pointer, params)
        if not pointer:
            raise FatalError(
                f"llama.cpp cannot make room for {slots} x {slot_size} tokens ({log.cause})."
                " Lower batch_size or n_ctx under [tool.llmeval.local]."
            )
        if model.adapter:
            adapters = (llama_cpp.llama_adapter_lora_p_ctypes * 1)(model.adapter)
            llama_cpp.llama_set_adapters_lora(pointer, adapters, 1, (ctypes.c_float * 1)(1.0))
        self.slots = slots
        self.slot_size = slot_size
        self.steps_back = not (
            llama_cpp.llama_model_is_recurrent(model.pointer)
            or llama_cpp.llama_model_is_hybrid(model.pointer)
        )
        """Whether a slot's last tokens can be taken back. A recurrent layer has one state only."""
        self._pointer = pointer
        self._use_plain_kernels = _kernel_switch(pointer)
        self.has_plain_kernels = bool(self._use_plain_kernels) and model.device == CPU
        self._memory = llama_cpp.llama_get_memory(pointer)
        self._batch = llama_cpp.llama_batch_init(MAX_STEP_TOKENS, 0, 1)
        self._vocabulary_size = model.vocabulary.size

    def decode(
        self, entries: Sequence[BatchToken], *, logits: Container[int], plain: bool = False
    ) -> None:
        """Read a batch, and work out the `logits` of the rows with those numbers.

        With `plain`, the CPU does without the kernels that it has for larger batches.
        """
        assert len(entries) <= MAX_STEP_TOKENS
        if self._use_plain_kernels:
            self._use_plain_kernels(plain)
        batch = self._batch
        batch.n_tokens = len(entries)
        for row, entry in enumerate(entries):
            batch.token[row] = entry.token
            batch.pos[row] = entry.position
            batch.n_seq_id[row] = 1
            batch.seq_id[row][0] = entry.slot
            batch.logits[row] = row in logits
        log.clear()
        status = llama_cpp.llama_decode(self._pointer, batch)
        if status != 0:
            raise FatalError(f"llama_decode failed with status {status} ({log.cause}).")

    def logits(self, row: int) -> NDArray[np.float32]:
        """A view of llama.cpp's own buffer, good until the next `decode`."""
        start = ctypes.addressof(llama_cpp.llama_get_logits_ith(self._pointer, row).contents)
        values = (ctypes.c_float * self._vocabulary_size).from_address(start)
        return np.frombuffer(memoryview(values), np.float32)

    def copy(self, source: int, target: int) -> None:
        """Overwrite one slot with another. This moves the whole slot, however little is used."""
        self.truncate(target, 0)
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, -1, -1)

    def state_size(self, slot: int) -> int:
        return int(llama_cpp.llama_state_seq_get_size(self._pointer, slot))

    def state(self, slot: int) -> bytes:
        """A copy of what a slot holds, which outlives the context."""
        buffer = (ctypes.c_uint8 * self.state_size(slot))()
        llama_cpp.llama_state_seq_get_data(self._pointer, buffer, len(buffer), slot)
        return bytes(buffer)

    def restore(self, slot: int, state: bytes) -> None:
        self.truncate(slot, 0)
        buffer = (ctypes.c_uint8 * len(state)).from_buffer_copy(state)
        log.clear()
        read = llama_cpp.llama_state_seq_set_data(self._pointer, buffer, len(state), slot)
        if not read:
            raise FatalError(f"llama.cpp cannot restore a prompt's cache ({log.cause}).")

    def truncate(self, slot: int, length: int) -> int:
        """Keep a slot's first tokens. Returns how many: a recurrent model cannot step back."""
        if length and llama_cpp.llama_memory_seq_rm(self._memory, slot, length, -1):
            return length
        llama_cpp.llama_memory_seq_rm(self._memory, slot, -1, -1)
        return 0

    def close(self) -> None:
        llama_cpp.llama_batch_free(self._batch)
        llama_cpp.llama_free(self._pointer)


# What follows reaches past the bindings, to ggml itself.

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


def _layer_placement() -> list[str]:
    """The device of each layer. llama.cpp has no call for this, but logs it while loading."""
    matches = filter(None, map(_PLACEMENT.search, log.lines))
    return list({match[1]: match[2] for match in matches}.values())


def describe_device(placement: Sequence[str], gpus: Mapping[str, Gpu]) -> str:
    """Say where a model's layers really went. A CPU build ignores `n_gpu_layers` in silence."""
    if gpus and not placement:
        return "unknown"
    offloaded = [name for name in placement if name in gpus]
    if not offloaded:
        return CPU
    used = [gpus[name] for name in dict.fromkeys(offloaded)]
    names = ", ".join(gpu.description for gpu in used)
    return f"{used[0].backend} ({names}), {len(offloaded)}/{len(placement)} layers"


def _kernel_switch(context: int) -> Callable[[bool], None] | None:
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
    return functools.partial(
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_bool)(address), backend
    )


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

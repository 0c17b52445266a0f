"""Turns a Hugging Face checkpoint into a GGUF file."""

import contextlib
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from pytest_llmeval.errors import FatalError
from pytest_llmeval.system.hardware import usable_cores

_STORAGE = {name: gguf.GGMLQuantizationType[name] for name in ("F32", "F16", "BF16")}

_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "smollm3": gguf.MODEL_ARCH.SMOLLM3,
}
_Q8_0 = gguf.GGMLQuantizationType.Q8_0
_F32 = gguf.GGMLQuantizationType.F32

_WORD_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp has its ways of splitting words built in, and a GGUF names one.
_PRE_TOKENIZERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_WORD_PATTERN % "", "ByteLevel"): "qwen2",
    (_WORD_PATTERN % "{1,3}", "ByteLevel"): "llama-bpe",
}


def convert(
    checkpoint: Path,
    target: Path,
    *,
    quantize: bool = True,
    k_quant: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> None:
    """Write a Llama, Qwen2 or SmolLM3 checkpoint to `target`, as Q8_0 or else as float32.

    With `k_quant`, llama.cpp then makes a Q4_K_M of that.
    `progress` is told how many tensors are written, and of how many.
    """
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    first = draft.with_suffix(".q8.tmp") if k_quant else draft
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            _write(checkpoint, first, quantize, progress)
            if k_quant:
                from pytest_llmeval.models.local.gguf.native import requantize

                requantize(first, draft, usable_cores())
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            first.unlink(missing_ok=True)
            draft.unlink(missing_ok=True)
    except KeyError as error:
        raise FatalError(f"Cannot convert {checkpoint} to GGUF: {error} is missing.") from None
    except (OSError, ValueError) as error:
        raise FatalError(f"Cannot convert {checkpoint} to GGUF: {error}.") from None


def _write(folder: Path, path: Path, quantize: bool, progress: Callable[[int, int], None]) -> None:
    """Write one tensor at a time, so that the model is never in memory as a whole.

    A fault of the checkpoint raises `ValueError` or `KeyError`.
    """
    config = _document(folder / "config.json")
    architecture = config.get("model_type")
    if architecture not in _ARCHITECTURES:
        raise ValueError(
            f'its architecture is "{architecture}", and only {", ".join(_ARCHITECTURES)} are'
            " converted here. Use llama.cpp's convert_hf_to_gguf.py"
        )
    tensors = _renamed_tensors(folder, config)
    types = {name: _stored_type(tensor, quantize) for name, tensor in tensors.items()}

    with contextlib.closing(gguf.GGUFWriter(path, architecture)) as writer:
        file_type = gguf.LlamaFileType.MOSTLY_Q8_0 if quantize else gguf.LlamaFileType.ALL_F32
        writer.add_file_type(file_type)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        _add_dimensions(writer, config)
        _add_tokenizer(writer, folder, size=tensors["token_embd.weight"].shape[0])
        for name, tensor in tensors.items():
            size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, types[name]))
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, types[name])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()

        for done, (name, tensor) in enumerate(tensors.items(), start=1):
            values = _values(tensor)
            if architecture != "qwen2" and name.split(".")[-2] in ("attn_q", "attn_k"):
                values = _interleave_rotary_halves(values, _head_size(config))
            writer.write_tensor_data(gguf.quantize(values, types[name]))
            progress(done, len(tensors))


def _existing(path: Path) -> Path:
    if not path.exists():
        raise ValueError(f"it has no {path.name}")
    return path


def _document(path: Path) -> dict[str, Any]:
    data = _existing(path).read_bytes()
    try:
        return dict(json.loads(data))
    except ValueError as error:
        raise ValueError(f"{path.name} is not valid JSON ({error})") from None


def _stored_tensors(folder: Path) -> dict[str, LocalTensor]:
    index = folder / "model.safetensors.index.json"
    files = _document(index)["weight_map"].values() if index.exists() else ["model.safetensors"]
    tensors: dict[str, LocalTensor] = {}
    for file in sorted(set(files)):
        path = _existing(folder / file)
        try:
            tensors |= SafetensorsLocal(path).tensors
        except ValueError:
            raise ValueError(f"{file} is cut short, or not a safetensors file") from None
    for name, tensor in tensors.items():
        place = tensor.data_range
        if place.offset + place.size > place.filename.stat().st_size:
            raise ValueError(f"{place.filename.name} is cut short")
        if tensor.dtype not in _STORAGE:
            raise ValueError(f"{name} is of type {tensor.dtype}, not {', '.join(_STORAGE)}")
    return tensors


def _values(tensor: LocalTensor) -> NDArray[np.float32]:
    return gguf.dequantize(tensor.mmap_bytes(), _STORAGE[tensor.dtype]).reshape(tensor.shape)


def _renamed_tensors(folder: Path, config: dict[str, Any]) -> dict[str, LocalTensor]:
    architecture = _ARCHITECTURES[config["model_type"]]
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    tensors = {}
    for name, tensor in sorted(_stored_tensors(folder).items()):
        tied = name == "lm_head.weight" and config.get("tie_word_embeddings")
        if tied or name.endswith("rotary_emb.inv_freq"):
            continue
        if not (gguf_name := names.get_name(name, try_suffixes=(".weight", ".bias"))):
            raise ValueError(f"the tensor {name} is not part of {config['model_type']}")
        tensors[gguf_name] = tensor
    return tensors


def _stored_type(tensor: LocalTensor, quantize: bool) -> gguf.GGMLQuantizationType:
    block_size, _ = gguf.GGML_QUANT_SIZES[_Q8_0]
    fits = len(tensor.shape) == 2 and tensor.shape[1] % block_size == 0
    return _Q8_0 if quantize and fits else _F32


def _interleave_rotary_halves(values: NDArray[np.float32], head_size: int) -> NDArray[np.float32]:
    """Reorder the rows of a query or key matrix for llama.cpp.

    Except in Qwen2, transformers rotates row i with row i + half, and llama.cpp with row i + 1.
    """
    rows = np.arange(len(values)).reshape(-1, 2, head_size // 2)
    return values[rows.transpose(0, 2, 1).ravel()]


def _head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _add_dimensions(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    # Ignoring any of these would give a model that runs, and answers worse.
    unsupported = {
        "RoPE scaling": rope.get("rope_type", rope.get("type", "default")) != "default",
        "sliding-window attention": config.get("use_sliding_window"),
        "an activation other than SiLU": config.get("hidden_act", "silu") != "silu",
        "no RoPE in other layers than each fourth": any(
            bool(used) == (number % 4 == 0)
            for number, used in enumerate(config.get("no_rope_layers") or (), start=1)
        ),
    }
    for feature, used in unsupported.items():
        if used:
            raise ValueError(f"it uses {feature}. Use llama.cpp's convert_hf_to_gguf.py")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(rope.get("rope_theta") or config.get("rope_theta", 10_000.0))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = _document(folder / "tokenizer.json")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer_name(tokenizer))

    known = {
        id_: (text, gguf.TokenType.NORMAL) for text, id_ in tokenizer["model"]["vocab"].items()
    }
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        known[added["id"]] = (added["content"], kind)
    # Qwen has more embeddings than tokens.
    tokens = [known.get(id_, (f"[PAD{id_}]", gguf.TokenType.UNUSED)) for id_ in range(size)]
    texts = [text for text, _ in tokens]
    writer.add_token_list(texts)
    writer.add_token_types([kind for _, kind in tokens])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])

    settings = _document(folder / "tokenizer_config.json")
    for key, add in (
        ("bos_token", writer.add_bos_token_id),
        ("eos_token", writer.add_eos_token_id),
    ):
        if token := settings.get(key):
            add(texts.index(token["content"] if isinstance(token, dict) else token))
    # As in transformers, a chat begins with whatever its template writes.
    writer.add_add_bos_token(False)
    template = settings.get("chat_template")
    if (folder / "chat_template.jinja").exists():
        template = (folder / "chat_template.jinja").read_text(encoding="utf-8")
    elif isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    if template:
        writer.add_chat_template(template)


def _pre_tokenizer_name(tokenizer: dict[str, Any]) -> str:
    pre_tokenizer = tokenizer.get("pre_tokenizer") or {}
    steps = pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    outline = tuple(step.get("pattern", {}).get("Regex", step.get("type")) for step in steps)
    if tokenizer["model"]["type"] != "BPE" or outline not in _PRE_TOKENIZERS:
        raise ValueError(
            "its tokenizer is not the byte-level BPE of GPT-2, SmolLM, Qwen2 or Llama 3."
            " Use llama.cpp's convert_hf_to_gguf.py"
        )
    return _PRE_TOKENIZERS[outline]

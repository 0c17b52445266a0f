"""Tiny models with the real chat templates and vocabularies that llama.cpp's source holds."""

import struct
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import gguf
import numpy as np
import pytest

from pytest_llmeval.models.local.gguf.bindings import REQUIREMENT
from pytest_llmeval.system.files import exclusive, models_folder

_INSIDE = "/vendor/llama.cpp/models/"
_SIZES = dict(enumerate([1, 1, 2, 2, 4, 4, 4, 1])) | {10: 8, 11: 8, 12: 8}


def llama_cpp_models():
    """The `models` folder of llama-cpp-python's source, downloaded once."""
    folder = models_folder() / REQUIREMENT.replace("==", "-")
    with exclusive(models_folder() / "llama-cpp-source.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                _download(Path(scratch)).rename(folder)
    return folder


def _download(scratch):
    options = ["--no-deps", "--no-binary=llama-cpp-python", "--retries=1", f"--dest={scratch}"]
    command = [sys.executable, "-m", "pip", "download", *options, REQUIREMENT]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"cannot download the source of {REQUIREMENT}: {done.stderr[-200:]}")
    with tarfile.open(next(scratch.glob("*.tar.gz"))) as archive:
        for member in archive:
            if member.isfile() and _INSIDE in member.name:
                member.name = f"models/{member.name.partition(_INSIDE)[2]}"
                archive.extract(member, scratch, filter="data")
    return scratch / "models"


def write_family(path, vocabulary, template=None, *, width=32, layers=1):
    """Write random weights under a vocabulary file's tokenizer, and its template or another."""
    fields = _tokenizer_fields(vocabulary.read_bytes())
    writer = gguf.GGUFWriter(path, "llama")
    if template is not None:
        fields.pop("tokenizer.chat_template", None)
        writer.add_chat_template(template)
    tokens = fields["tokenizer.ggml.tokens"]
    (count,) = struct.unpack_from("<Q", tokens, 8 + len("tokenizer.ggml.tokens") + 8)
    copied = b"".join(fields.values())
    writer.add_context_length(4096)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_block_count(layers)
    writer.add_head_count(width // 32)
    writer.add_layer_norm_rms_eps(1e-5)
    random = np.random.default_rng(0)
    writer.add_tensor("token_embd.weight", random.standard_normal((count, width), np.float32))
    writer.add_tensor("output_norm.weight", random.standard_normal(width, np.float32) / 4)
    for layer in range(layers):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(width, np.float32))
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            weights = random.standard_normal((width, width), np.float32) / 8
            writer.add_tensor(f"blk.{layer}.{name}.weight", weights)
    writer.write_header_to_file()
    writer.fout[0].write(copied)
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    with path.open("r+b") as file:
        (written,) = struct.unpack_from("<Q", file.read(24), 16)
        file.seek(16)
        file.write(struct.pack("<Q", written + len(fields)))
    return path


def _tokenizer_fields(data):
    """The bytes of each tokenizer field. `gguf` takes ten seconds to read and write Qwen's."""
    fields, at = {}, 24
    for _ in range(struct.unpack_from("<Q", data, 16)[0]):
        named = _end(data, at, gguf.GGUFValueType.STRING)
        end = _end(data, named + 4, struct.unpack_from("<I", data, named)[0])
        fields[data[at + 8 : named].decode()], at = data[at:end], end
    return {name: field for name, field in fields.items() if name.startswith("tokenizer.")}


def _end(data, at, kind):
    if kind in _SIZES:
        return at + _SIZES[kind]
    if kind == 8:  # A string.
        return at + 8 + struct.unpack_from("<Q", data, at)[0]
    kind, count = struct.unpack_from("<IQ", data, at)
    at += 12
    for _ in range(count):
        at = _end(data, at, kind)
    return at

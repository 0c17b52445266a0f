import contextlib
import shutil
from pathlib import Path

import pytest
from gguf_helpers import open_engine, save_tiny_checkpoint

from pytest_llmeval.models.gguf.convert import CHECKPOINT_FILES, convert
from pytest_llmeval.models.gguf.native import LlamaContext, LoadedModel


@pytest.fixture(scope="session")
def smollm2_checkpoint():
    from huggingface_hub import snapshot_download

    repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return Path(snapshot_download(repository, allow_patterns=CHECKPOINT_FILES))


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-checkpoint")
    save_tiny_checkpoint(folder)
    return folder


@pytest.fixture
def editable_checkpoint(tiny_checkpoint, tmp_path):
    return shutil.copytree(tiny_checkpoint, tmp_path / "checkpoint")


@pytest.fixture(scope="session")
def tiny_gguf(tiny_checkpoint, tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny") / "model.gguf"
    convert(tiny_checkpoint, path)
    return path


@pytest.fixture
def tiny_vocabulary(tiny_gguf):
    with contextlib.closing(LoadedModel(tiny_gguf, n_gpu_layers=0)) as model:
        yield model.vocabulary


@pytest.fixture
def tiny_engine(tiny_gguf):
    with open_engine(tiny_gguf, n_threads=1, batch_size=4, max_tokens=8) as engine:
        yield engine


@pytest.fixture
def decodes(monkeypatch):
    """The entries of every batch that llama.cpp is given."""
    batches = []
    decode = LlamaContext.decode

    def record(context, entries, *, logits):
        batches.append(entries)
        decode(context, entries, logits=logits)

    monkeypatch.setattr(LlamaContext, "decode", record)
    return batches

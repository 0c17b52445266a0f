import contextlib
import functools
import shutil
from pathlib import Path

import pytest
from families import llama_cpp_models, write_family
from gguf_helpers import CHATML, answers, open_engine, save_tiny_checkpoint

from pytest_llmeval.models.local.completion import Generation
from pytest_llmeval.models.local.gguf.convert import convert
from pytest_llmeval.models.local.gguf.native import LlamaContext, LoadedModel, requantize
from pytest_llmeval.models.local.store import CHECKPOINT_FILES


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


@pytest.fixture(scope="session")
def k_quant(tiny_gguf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("k-quant")
    write_family(folder / "f32.gguf", tiny_gguf, CHATML, width=256, layers=2)
    requantize(folder / "f32.gguf", folder / "model.gguf", threads=1)
    return folder / "model.gguf"


@pytest.fixture
def tiny_vocabulary(tiny_gguf):
    with contextlib.closing(LoadedModel(tiny_gguf, n_gpu_layers=0)) as model:
        yield model.vocabulary


@pytest.fixture
def tiny_engine(tiny_gguf):
    with open_engine(
        tiny_gguf, n_threads=1, batch_size=4, max_tokens=8, reproducible=False
    ) as engine:
        yield engine


@pytest.fixture
def decodes(monkeypatch):
    """The entries of every batch that llama.cpp is given."""
    batches = []
    decode = LlamaContext.decode

    def record(context, entries, **options):
        batches.append(entries)
        decode(context, entries, **options)

    monkeypatch.setattr(LlamaContext, "decode", record)
    return batches


@pytest.fixture(scope="session")
def llama_cpp_source():
    return llama_cpp_models()


@pytest.fixture(scope="session")
def real_template(llama_cpp_source):
    return lambda name: (llama_cpp_source / "templates" / f"{name}.jinja").read_text("utf-8")


@pytest.fixture(scope="session")
def family(llama_cpp_source, tmp_path_factory):
    """Makes a tiny model of a real vocabulary, and of the template in it or the one given."""

    @functools.cache
    def family(vocabulary, template=None):
        path = tmp_path_factory.mktemp("family") / "model.gguf"
        return write_family(path, llama_cpp_source / f"ggml-vocab-{vocabulary}.gguf", template)

    return family


@pytest.fixture
def script(monkeypatch):
    """Makes an engine's replies be a text, and gives the prompt that it read with the reply."""

    def script(engine, request, text=""):
        vocabulary = engine._model.vocabulary
        said = text + vocabulary.eos_text
        tokens = iter(vocabulary.tokenize(said.encode(), parse_special=True))
        prompts, advance = [], Generation.advance

        def steered(completion, logits):
            prompts.append(b"".join(map(vocabulary.piece, completion.prompt)).decode())
            logits = logits.copy()
            logits[next(tokens, 0)] += 1000
            return advance(completion, logits)

        with monkeypatch.context() as patch:
            patch.setattr(Generation, "advance", steered)
            [reply] = answers(engine, [request])
        return (prompts[0] if prompts else None), reply

    return script

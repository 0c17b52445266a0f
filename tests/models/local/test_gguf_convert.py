import subprocess
import sys

import numpy as np
import pytest
from gguf_helpers import (
    TEXTS,
    answers,
    ask,
    edit_json,
    gguf_logits,
    open_engine,
    save_tiny_checkpoint,
)

from pytest_llmeval.errors import FatalError, MissingPackageError
from pytest_llmeval.models.local.gguf.convert import convert
from pytest_llmeval.models.local.store import Store


def reference_logits(model, tokens):
    import torch

    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def reference_prompt(folder, text, system=None):
    from transformers import AutoTokenizer

    messages = [{"role": m.role, "content": m.content} for m in ask(text, system).messages]
    return AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False
    )


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        pytest.param("qwen2", {"tied": True}, id="qwen2-tied"),
        pytest.param("qwen2", {"tied": False, "dtype": "float16"}, id="qwen2-untied-f16"),
        pytest.param(
            "qwen2", {"dtype": "bfloat16", "max_shard_size": "200KB"}, id="qwen2-sharded-bf16"
        ),
        pytest.param("llama", {"tied": False}, id="llama"),
        pytest.param("smollm3", {"layers": 4}, id="smollm3"),
    ],
)
def test_tiny_models_give_the_logits_of_transformers(tmp_path, architecture, options):
    model = save_tiny_checkpoint(tmp_path, architecture, **options)
    assert (tmp_path / "model.safetensors").exists() != ("max_shard_size" in options)
    tokens = list(range(10, 300, 7))
    expected = reference_logits(model, tokens)

    # Even with float32 weights, the KV cache is float16. Q8_0's error adds up over the layers.
    for quantize, tolerance in [(False, 0.003), (True, 0.02 * model.config.num_hidden_layers)]:
        convert(tmp_path, tmp_path / "model.gguf", quantize=quantize)
        assert relative_error(gguf_logits(tmp_path / "model.gguf", tokens), expected) < tolerance


@pytest.mark.real_model
def test_smollm2_gives_the_logits_of_transformers(smollm2_checkpoint, smollm2_gguf, tmp_path):
    import gguf
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(smollm2_checkpoint, dtype=torch.float32)
    tokens = reference_prompt(smollm2_checkpoint, TEXTS[0])
    expected = torch.tensor(reference_logits(model, tokens)).log_softmax(-1)
    convert(smollm2_checkpoint, exact := tmp_path / "float32.gguf", quantize=False)
    actual = torch.tensor(gguf_logits(exact, tokens)).log_softmax(-1)
    assert (expected.exp() * (expected - actual)).sum(-1).mean() < 1e-4

    # How far Q8_0 moves the logits depends on the CPU, so its weights are checked instead.
    weights = {tensor.name: tensor.data for tensor in gguf.GGUFReader(exact).tensors}
    for tensor in gguf.GGUFReader(smollm2_gguf).tensors:
        sample = gguf.quantize(weights[tensor.name][::16], tensor.tensor_type)
        assert np.array_equal(tensor.data[::16], sample)
    assert gguf_logits(smollm2_gguf, tokens)[-1].argmax() == expected[-1].argmax()
    exact.unlink()


@pytest.mark.parametrize("name", ["tiny", pytest.param("smollm2", marks=pytest.mark.real_model)])
def test_prompts_get_the_token_ids_of_transformers(request, decodes, name):
    checkpoint = request.getfixturevalue(f"{name}_checkpoint")
    with open_engine(request.getfixturevalue(f"{name}_gguf")) as engine:
        for text, system in zip(TEXTS, [None, "Be brief."] * 3, strict=True):
            decodes.clear()
            answers(engine, [ask(text, system, max_tokens=1)])
            tokens = [entry.token for batch in decodes for entry in batch]
            assert tokens == reference_prompt(checkpoint, text, system)


def test_tiny_qwen2_generates_what_transformers_does(tmp_path):
    from transformers import AutoTokenizer

    model = save_tiny_checkpoint(tmp_path, tied=False)
    convert(tmp_path, tmp_path / "model.gguf", quantize=False)
    prompt = reference_prompt(tmp_path, TEXTS[0])
    generated, probabilities = [], []
    for _ in range(12):
        weights = np.exp(reference_logits(model, prompt + generated)[-1])
        generated.append(int(weights.argmax()))
        probabilities.append(weights.max() / weights.sum())

    with open_engine(tmp_path / "model.gguf") as engine:
        [reply] = answers(engine, [ask(TEXTS[0], max_tokens=12)])

    expected = AutoTokenizer.from_pretrained(tmp_path).decode(generated)
    assert reply.text.rstrip("\ufffd") == expected.rstrip("\ufffd") != ""
    assert reply.confidence == pytest.approx(np.mean(probabilities), abs=0.001)


def test_the_same_checkpoint_gives_the_same_bytes_and_reports_progress(
    editable_checkpoint, tiny_gguf, tmp_path
):
    steps = []
    convert(editable_checkpoint, tmp_path / "again.gguf", progress=lambda *s: steps.append(s))
    assert (tmp_path / "again.gguf").read_bytes() == tiny_gguf.read_bytes()
    assert steps == [(done, 26) for done in range(1, 27)]


def test_an_interrupted_conversion_leaves_the_old_file_alone(tiny_checkpoint, tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    target = tmp_path / "model.gguf"
    target.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        convert(tiny_checkpoint, target, progress=interrupt)
    assert list(tmp_path.iterdir()) == [target]
    assert target.read_bytes() == b"old"


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"model_type": "gpt2"}, 'architecture is "gpt2", and only llama, qwen2'),
        ("config.json", {"rope_parameters": {"rope_type": "yarn"}}, "uses RoPE scaling"),
        ("config.json", {"use_sliding_window": True}, "uses sliding-window attention"),
        ("config.json", {"no_rope_layers": [1, 0]}, "uses no RoPE in other layers"),
        ("config.json", {"num_hidden_layers": 1}, "layers.1.* is not part of qwen2"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Metaspace"}}, "not the byte-level BPE"),
    ],
)
def test_what_cannot_be_converted_faithfully_is_refused(
    editable_checkpoint, tmp_path, file, changes, message
):
    edit_json(editable_checkpoint / file, **changes)
    with pytest.raises(FatalError, match=message):
        convert(editable_checkpoint, tmp_path / "model.gguf")
    assert list(tmp_path.iterdir()) == [editable_checkpoint]


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_cut_or_missing_file_is_named(editable_checkpoint, tmp_path, file):
    path = editable_checkpoint / file
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(FatalError, match=f"{file} is (cut short|not valid JSON)"):
        convert(editable_checkpoint, tmp_path / "model.gguf")
    path.unlink()
    with pytest.raises(FatalError, match=f"it has no {file}"):
        convert(editable_checkpoint, tmp_path / "model.gguf")


def test_a_missing_package_gives_the_install_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "gguf", None)
    monkeypatch.setenv("LLMEVAL_HOME", str(tmp_path))
    with pytest.raises(MissingPackageError, match="pip install gguf"):
        Store(tmp_path, print).weights("smollm2-135m")


def test_importing_the_models_loads_nothing_heavy():
    code = (
        "import sys, pytest_llmeval.models.catalog;"
        "print({'numpy', 'gguf', 'llama_cpp', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

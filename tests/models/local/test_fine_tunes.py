"""transformers:, LoRA adapters and log-probabilities, on tiny models and on SmolLM2."""

import math
import shutil

import gguf
import numpy as np
import pytest
from gguf_helpers import TEXTS, answers, ask, content, edit_json, open_engine, torch_engine
from msgspec import structs

from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.errors import ContextOverflowError, FatalError
from pytest_llmeval.models.local.gguf.convert import convert
from pytest_llmeval.models.local.gguf.engine import GgufEngine

REQUESTS = [ask(text, max_tokens=4 + n) for n, text in enumerate(TEXTS)]


def logprobs(engine, prompt, reply):
    return answers(engine, [structs.replace(ask(prompt), given_reply=reply)])[0].logprobs


def texts(engine):
    return [reply.text for reply in answers(engine, REQUESTS)]


@pytest.fixture(scope="module")
def exact_gguf(tiny_checkpoint, tmp_path_factory):
    convert(tiny_checkpoint, path := tmp_path_factory.mktemp("exact") / "base.gguf", quantize=False)
    return path


@pytest.fixture(scope="module")
def adapter(tiny_checkpoint, tmp_path_factory):
    """A PEFT folder, with the same adapter beside it as lora.gguf."""
    import peft
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("tuned")
    torch.manual_seed(1)
    config = peft.LoraConfig(r=4, lora_alpha=8, target_modules=["up_proj"], init_lora_weights=False)
    base = transformers.AutoModelForCausalLM.from_pretrained(tiny_checkpoint)
    (model := peft.get_peft_model(base, config)).save_pretrained(folder / "peft")

    writer = gguf.GGUFWriter(folder / "lora.gguf", "qwen2")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 8)
    for number, layer in enumerate(model.base_model.model.model.layers):
        for half in "AB":
            weights = getattr(layer.mlp.up_proj, f"lora_{half}").default.weight.detach().numpy()
            writer.add_tensor(f"blk.{number}.ffn_up.weight.lora_{half.lower()}", weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder


def test_left_padding_does_not_reach_the_replies(tiny_checkpoint, exact_gguf):
    requests = [*REQUESTS, ask("Hi", max_tokens=9, temperature=1, seed=3)]
    batched = answers(torch_engine(tiny_checkpoint, batch_size=4), requests)
    alone = answers(torch_engine(tiny_checkpoint, batch_size=1), requests)
    assert [each[:3] for each in content(batched)] == [each[:3] for each in content(alone)]
    with open_engine(exact_gguf) as engine:
        assert [r.usage for r in answers(engine, requests)] == [r.usage for r in batched]
        assert texts(engine)[0].strip("\ufffd") == batched[0].text.strip("\ufffd") != ""


def test_stops_limits_and_special_token_text(tiny_checkpoint):
    engine = torch_engine(tiny_checkpoint, n_ctx=90)
    sampled = {"max_tokens": 12, "temperature": 5}
    [whole] = answers(engine, [ask(TEXTS[0], **sampled)])
    stop = next(char for char in whole.text[1:] if char.isascii() and char != whole.text[0])
    stopped, special, plain, long = answers(
        engine,
        [
            ask(TEXTS[0], **sampled, stop=(stop,)),
            ask("<|im_end|>", max_tokens=1),
            ask("a", max_tokens=1),
            ask("word " * 100),
        ],
    )
    assert (stopped.text, stopped.stop_reason) == (whole.text.partition(stop)[0], "stop")
    assert whole.stop_reason == "length"
    assert special.usage.input_tokens > plain.usage.input_tokens + 3
    assert isinstance(long, ContextOverflowError)


def test_log_probabilities_are_those_of_one_forward_pass(tiny_checkpoint, exact_gguf):
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_checkpoint)
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_checkpoint)
    chat, reply = [{"role": "user", "content": "Hi"}], "It is Paris, 你好."
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    said = tokenizer(reply)["input_ids"]
    with torch.no_grad():
        table = model(torch.tensor([prompt + said])).logits[0].log_softmax(-1)
    expected = [float(table[len(prompt) - 1 + n, token]) for n, token in enumerate(said)]

    assert logprobs(torch_engine(tiny_checkpoint), "Hi", reply) == pytest.approx(expected, abs=1e-3)
    with open_engine(exact_gguf) as engine:
        assert logprobs(engine, "Hi", reply) == pytest.approx(expected, abs=0.02)


def test_an_adapter_changes_both_back_ends_alike(tiny_checkpoint, exact_gguf, adapter):
    reply = "What is the capital of France?"
    base = logprobs(torch_engine(tiny_checkpoint), "Hi", reply)
    tuned = logprobs(torch_engine(tiny_checkpoint, adapter / "peft"), "Hi", reply)
    assert np.abs(np.subtract(base, tuned)).max() > 0.3
    engine = GgufEngine(exact_gguf, LocalSettings(n_gpu_layers=0), adapter / "lora.gguf")
    assert logprobs(engine, "Hi", reply) == pytest.approx(tuned, abs=0.02)
    engine.close()
    with pytest.raises(FatalError, match="Cannot apply"):
        GgufEngine(exact_gguf, LocalSettings(n_gpu_layers=0), exact_gguf)


def test_checkpoints_side_by_side(project, tiny_checkpoint, exact_gguf, adapter):
    moved = shutil.copytree(adapter / "peft", project.path / "step-100")
    edit_json(moved / "adapter_config.json", base_model_name_or_path="/gone/base")
    project.settings(
        f"""
        model = ["torch", "torch-tuned", "gguf", "gguf-tuned"]
        local = {{max_tokens = 6}}
        [models]
        torch = {{spec = "transformers:{tiny_checkpoint}", batch_size = 2}}
        torch-tuned = {{spec = "transformers:step-100", base = "{tiny_checkpoint}"}}
        gguf = {{spec = "gguf:{exact_gguf}"}}
        gguf-tuned = {{spec = "gguf:{exact_gguf}", lora = "{adapter / "lora.gguf"}"}}
        misplaced = {{spec = "echo", lora = "a.gguf"}}
        """
    )
    project.write(
        "cases/a.yaml",
        "metrics: [mean_ppl]\ndefaults: {allow_empty: true}\n"
        "cases: [{id: a, prompt: Hi}, {id: b, prompt: What is it}, {id: c, prompt: The capital}]",
    )
    project.workers = 2
    ran = project.run(model=None)
    assert ran.outcomes == {"passed": 12}
    ppl = {figure["model"]: figure["value"] for figure in ran.json("run.json")["metrics"]}
    assert ppl["gguf"] != ppl["gguf-tuned"]
    assert ppl["torch"] != ppl["torch-tuned"]
    assert "base+lora" in {row["answered_model"] for row in ran.rows}

    project.workers = 0
    assert 'set "base"' in project.run(model="transformers:step-100").text
    assert 'sets "lora", which is only for gguf' in project.run(model="misplaced").text


@pytest.mark.real_model
def test_perplexity_on_smollm2_agrees_within_five_percent(smollm2_checkpoint, smollm2_gguf):
    said = {
        "What is the capital of France?": "The capital of France is Paris, on the Seine.",
        "Good evening. Is the ferry running?": "It is, traveller. Step in and tell me a story.",
        "你好吗？": "我很好，谢谢你。",
    }
    requests = [structs.replace(ask(prompt), given_reply=reply) for prompt, reply in said.items()]

    def mean_ppl(engine):
        return np.mean([math.exp(-np.mean(r.logprobs)) for r in answers(engine, requests)])

    with open_engine(smollm2_gguf) as engine:
        assert mean_ppl(engine) == pytest.approx(mean_ppl(torch_engine(smollm2_checkpoint)), 0.05)

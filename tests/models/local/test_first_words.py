"""How likely a reply is to begin with each of some words, as a judge asks."""

import math
from collections import Counter

import pytest
from gguf_helpers import answers, ask, open_engine, torch_engine
from msgspec import structs

from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.local.gguf.convert import convert


def weigh(prompt, words=("Yes", "No")):
    return structs.replace(ask(prompt), first_words=words)


def test_both_engines_give_the_probabilities_of_transformers(tiny_checkpoint, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(tiny_checkpoint)
    model = AutoModelForCausalLM.from_pretrained(tiny_checkpoint)

    def expected(prompt):
        chat = [{"role": "user", "content": prompt}]
        tokens = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
        odds = model(torch.tensor([tokens])).logits[0, -1].softmax(-1).tolist()
        of = tokenizer.convert_tokens_to_ids
        return [math.log(odds[of("A")] + odds[of("a")]), math.log(odds[of("7")])]

    prompts = ["@" * 300 + "Is it so?", "Hi", "@" * 300 + "Is it not?", "Hi"]
    requests = [*(weigh(prompt, ("A", "7")) for prompt in prompts), ask("Hi", max_tokens=2)]
    convert(tiny_checkpoint, tmp_path / "model.gguf", quantize=False)
    with open_engine(tmp_path / "model.gguf") as gguf_engine:
        for engine in (gguf_engine, torch_engine(tiny_checkpoint)):
            *weighed, written = answers(engine, requests)
            for prompt, reply in zip(prompts, weighed, strict=True):
                assert reply.logprobs == pytest.approx(expected(prompt), abs=0.02)
                assert (reply.text, reply.usage.output_tokens) == ("", 0)
            assert written.usage.output_tokens == 2


def test_shared_material_is_read_once_and_changes_no_probability(k_quant, tiny_vocabulary, decodes):
    requests = [weigh(f"{'@#'[n % 2] * 300} Question {n}?") for n in range(6)]
    with open_engine(k_quant, n_threads=1) as engine:
        decodes.clear()
        together = [reply.logprobs for reply in answers(engine, requests)]
    counts = Counter(tiny_vocabulary.piece(entry.token) for batch in decodes for entry in batch)
    assert (counts[b"@"], counts[b"#"]) == (300, 300)
    with open_engine(k_quant, n_threads=1) as engine:
        assert [answers(engine, [request])[0].logprobs for request in requests] == together


def test_words_that_begin_alike_are_refused(tiny_engine):
    [error] = answers(tiny_engine, [weigh("Hi", ("@1", "@2"))])
    assert isinstance(error, ModelError)
    assert "does not tell @1, @2 apart" in str(error)


@pytest.mark.real_model
def test_smollm2_puts_its_weight_on_the_right_word(smollm2_gguf):
    with open_engine(smollm2_gguf) as engine:
        [reply] = answers(engine, [weigh("What is the capital of France?", ("The", "No"))])
    likely, unlikely = map(math.exp, reply.logprobs)
    assert 0.5 < likely < 1
    assert unlikely < 0.01

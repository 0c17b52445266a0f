"""Tiny models with random weights, and shortcuts for running them."""

import contextlib
import json

import gguf
import numpy as np

from pytest_llmeval.core.backend import Weights
from pytest_llmeval.core.request import Params, Request
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.models.local.gguf.native import BatchToken, LlamaContext, LoadedModel
from pytest_llmeval.models.local.model import GgufService

TRAINED_CONTEXT = 2048
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TEXTS = [
    "What is the capital of France?",
    "\n\n  It's 12345.60 dollars, isn't it?  \n",
    "Thủ đô của Việt Nam là gì? Vie\u0323\u0302t",
    "中国的首都是哪里？🙂",
    "def f(x):\n\treturn {'a': x ** 2}\r\n",
    "",
]


def save_tiny_checkpoint(
    folder, architecture="qwen2", *, tied=True, dtype="float32", layers=2, **saving
):
    """Save a small model with grouped-query attention, and return it as transformers has it."""
    import torch
    import transformers

    tokenizer = transformers.Qwen2Tokenizer().train_new_from_iterator(
        TEXTS[:2] * 4, vocab_size=320, show_progress=False
    )
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>"})
    tokenizer.add_tokens(["<|im_start|>"], special_tokens=True)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = CHATML
    tokenizer.save_pretrained(folder)

    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=len(tokenizer) + 5,
        hidden_size=128,
        intermediate_size=160,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=TRAINED_CONTEXT,
        rope_theta=500.0,
        tie_word_embeddings=tied,
        pad_token_id=None,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    # As initialised, biases are 0 and norms 1, so that dropping them would change nothing.
    for name, weights in model.named_parameters():
        torch.nn.init.normal_(weights, mean=1.0 if "norm" in name else 0.0, std=0.1)
    model.to(getattr(torch, dtype)).save_pretrained(folder, **saving)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def split_gguf(source, target, tensors_per_file):
    """Copy a GGUF into parts named after `target`."""
    reader = gguf.GGUFReader(source)
    architecture = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(target, architecture, split_max_tensors=tensors_per_file)
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, field.contents(), *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_logits(path, tokens):
    rows = []
    with (
        contextlib.closing(LoadedModel(path, n_gpu_layers=0)) as model,
        contextlib.closing(LlamaContext(model, slots=1, slot_size=256, threads=1)) as context,
    ):
        for position, token in enumerate(tokens):
            context.decode([BatchToken(0, position, token)], logits=[0])
            rows.append(context.logits(0).copy())
    return np.stack(rows)


def open_engine(path, **settings):
    service = GgufService(str(path), None, LocalSettings(**{"n_gpu_layers": 0, **settings}))
    return contextlib.closing(service.load())


def torch_engine(folder, adapter=None, **settings):
    from pytest_llmeval.models.local.checkpoint import TransformersEngine

    base, adapter = (path and Weights(path.name, str(path), "") for path in (folder, adapter))
    return TransformersEngine(
        base, adapter, LocalSettings(**{"n_gpu_layers": 0, "n_threads": 1} | settings)
    )


def ask(prompt, system=None, **params):
    return Request.of(prompt, system, Params(**params))


def answers(engine, requests):
    """The outcomes in the order of the requests, each of which must get exactly one."""
    finished = [pair for step in engine.generate(requests) for pair in step]
    finished.sort(key=lambda pair: pair[0])
    assert [index for index, _ in finished] == list(range(len(requests)))
    return [outcome for _, outcome in finished]


def content(replies):
    """All of each reply but its latency."""
    return [(r.text, r.stop_reason, r.usage, r.confidence) for r in replies]

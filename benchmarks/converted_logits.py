"""How far a converted preset's next-token probabilities are from those of transformers.

    python benchmarks/converted_logits.py [PRESET]

Both read the same model-written chats. Quantization alone gives a KL divergence of a few hundredths
of a nat. A fault of the conversion, such as rows in the wrong order, gives whole nats.
"""

import argparse
import contextlib
from pathlib import Path

import numpy as np
import torch
import transformers

from pytest_llmeval.models.local.gguf.native import (
    MAX_DRAFT_ROWS,
    BatchToken,
    LlamaContext,
    LoadedModel,
)
from pytest_llmeval.models.local.store import CHECKPOINT_FILES, PRESETS, Store, download_folder
from pytest_llmeval.system.hardware import usable_cores

CHATS = {
    "Why is the sky blue?": "Sunlight holds every colour. The molecules of the air scatter short"
    " wavelengths far more than long ones, so blue light reaches us from all over the sky.",
    "Write a Python function that sums 1 to n, and give its value for 12345.": "```python\n"
    "def total(n):\n    return n * (n + 1) // 2\n```\nFor 12345 it returns 76205685.",
    "Quelle est la capitale du Japon ? 中国的首都是哪里？": "La capitale du Japon est Tokyo."
    " 中国的首都是北京。",
}


def logits_of_gguf(model: LoadedModel, tokens: list[int]) -> torch.Tensor:
    entries = [BatchToken(0, position, token) for position, token in enumerate(tokens)]
    rows = []
    with contextlib.closing(LlamaContext(model, 1, 512, usable_cores())) as context:
        for start in range(0, len(entries), MAX_DRAFT_ROWS):
            batch = entries[start : start + MAX_DRAFT_ROWS]
            context.decode(batch, logits=range(len(batch)))
            rows += [context.logits(row).copy() for row in range(len(batch))]
    return torch.from_numpy(np.stack(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", nargs="?", default="smollm3-3b")
    preset = parser.parse_args().preset
    folder = download_folder(PRESETS[preset].repository, CHECKPOINT_FILES, lambda: None)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    path = Path(Store(Path.cwd(), print).weights(preset).path)

    divergences, agreements = [], []
    with contextlib.closing(LoadedModel(path, n_gpu_layers=0)) as model:
        for question, answer in CHATS.items():
            prompt = tokenizer.apply_chat_template(
                [{"role": "user", "content": question}],
                add_generation_prompt=True,
                enable_thinking=False,
                tokenize=False,
            )
            tokens = tokenizer.encode(prompt + answer, add_special_tokens=False)
            ours = model.vocabulary.tokenize((prompt + answer).encode(), parse_special=True)
            print(f"{len(tokens)} tokens, {'the same' if ours == tokens else 'OTHERS'} in the GGUF")

            # Only the answer counts. A chat model is not trained to predict its prompt.
            start = len(tokenizer.encode(prompt, add_special_tokens=False)) - 1
            with torch.inference_mode():
                expected = reference(torch.tensor([tokens])).logits[0, start:].log_softmax(-1)
            actual = logits_of_gguf(model, tokens)[start:].log_softmax(-1)
            divergences += (expected.exp() * (expected - actual)).sum(-1).tolist()
            agreements += (expected.argmax(-1) == actual.argmax(-1)).tolist()
    print(f"KL divergence: mean {np.mean(divergences):.4f}, most {max(divergences):.4f} nats")
    print(f"The likeliest token is the same at {sum(agreements)} of {len(agreements)} places")


if __name__ == "__main__":
    main()

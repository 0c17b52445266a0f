import random
from collections import Counter

import pytest
from gguf_helpers import answers, ask, content, open_engine

from pytest_llmeval.models.local.completion import Generation
from pytest_llmeval.models.local.gguf.convert import convert
from pytest_llmeval.models.local.gguf.native import MAX_STEP_TOKENS, LlamaContext

COUNTRIES = ["France", "Peru", "Japan", "Kenya", "Việt Nam", "中国", "New Zealand", "Chad"]
QUESTIONS = ["What is the capital of {}?", "Name a river in {}.", "{}", "Describe food in {}."]
SYSTEMS = ["Be brief.", "You are a pirate. Talk like one.", None]


def varied_requests():
    prompts = [question.format(country) for question in QUESTIONS for country in COUNTRIES]
    prompts[5] = "Summarize: " + " ".join(f"Ship {n} sailed at dawn." for n in range(66))
    prompts[20] = prompts[5][:900]
    prompts[30] = prompts[0]
    return [
        ask(prompt, SYSTEMS[n % 3], max_tokens=3 + n % 11, temperature=0.9 if n % 5 == 4 else None)
        for n, prompt in enumerate(prompts)
    ]


@pytest.fixture
def logits_seen(monkeypatch):
    """A hash of the logits at each point of each reply: far more sensitive than its text."""
    seen = {}
    advance = Generation.advance

    def record(completion, logits):
        seen[tuple(completion.prompt), completion.last_position] = hash(logits.tobytes())
        return advance(completion, logits)

    monkeypatch.setattr(Generation, "advance", record)
    return seen


@pytest.mark.real_model
def test_answers_are_the_same_alone_and_in_a_shuffled_batch(smollm2_gguf):
    requests = varied_requests()[::4]
    order = random.Random(0).sample(range(len(requests)), len(requests))
    with open_engine(smollm2_gguf) as engine:
        alone = content(answers(engine, [request])[0] for request in requests)
        assert content(answers(engine, [requests[n] for n in order])) == [alone[n] for n in order]


@pytest.mark.parametrize("batch_size", [1, 3, 64])
def test_logits_do_not_depend_on_the_batch_by_a_single_bit(tiny_gguf, logits_seen, batch_size):
    requests = varied_requests()
    with open_engine(tiny_gguf, batch_size=batch_size, n_threads=1) as engine:
        for request in requests:
            answers(engine, [request])
        alone = dict(logits_seen)
        logits_seen.clear()
        answers(engine, random.Random(0).sample(requests, len(requests)))
    assert logits_seen == alone


def test_only_the_last_token_of_a_prompt_is_read_alone(editable_checkpoint, tmp_path, decodes):
    # Quantization hides most of the rounding that this rule avoids, so logits seldom show it.
    (editable_checkpoint / "chat_template.jinja").write_text("{{ messages[0].content }}")
    convert(editable_checkpoint, tmp_path / "model.gguf")
    prompts = ["7" * (MAX_STEP_TOKENS + extra) for extra in (2, 3, 4)]
    with open_engine(
        tmp_path / "model.gguf", batch_size=1, max_tokens=1, reproducible=False
    ) as engine:
        answers(engine, [ask(prompt) for prompt in prompts])
    assert [len(batch) for batch in decodes] == [MAX_STEP_TOKENS - 1, 2, 1, 2, 1, 2, 1]


@pytest.mark.parametrize("batch_size", [1, 4])
def test_each_system_prompt_is_decoded_once(tiny_gguf, tiny_vocabulary, decodes, batch_size):
    systems = ["@" * 50, "#" * 60, "%" * 70]
    requests = [ask(f"Question {n}", systems[n % 3], max_tokens=1) for n in range(12)]
    with open_engine(tiny_gguf, batch_size=batch_size, reproducible=False) as engine:
        answers(engine, requests)
    counts = Counter(tiny_vocabulary.piece(entry.token) for batch in decodes for entry in batch)
    assert [counts[b"@"], counts[b"#"], counts[b"%"]] == [50, 60, 70]


def test_slots_are_refilled_at_once_and_never_leave_a_gap(tiny_engine, decodes):
    lengths = [9, 2, 7, 9, 2, 1]
    answers(tiny_engine, [ask(f"Question {n}", max_tokens=k) for n, k in enumerate(lengths)])
    steps = [[e.slot for e in b] for b in decodes if len({e.slot for e in b}) == len(b)]
    assert [len(slots) for slots in steps] == [4, 4, 4, 4, 4, 3, 3, 2, 2]
    assert all(slots == list(range(slots[0], slots[-1] + 1)) for slots in steps)


def test_long_prompts_get_fewer_slots_and_leave_short_ones_theirs(tiny_gguf, monkeypatch):
    shapes = []
    close = LlamaContext.close
    monkeypatch.setattr(
        LlamaContext, "close", lambda c: (shapes.append((c.slots, c.slot_size)), close(c))
    )
    requests = [ask("Short"), ask("7" * 1100)] * 9
    with open_engine(
        tiny_gguf, batch_size=8, n_ctx=2048, max_tokens=2, reproducible=False
    ) as engine:
        answers(engine, requests)
    assert shapes == [(8, 256), (3, 1280)]


def test_the_schedule_does_not_depend_on_earlier_calls(tiny_engine, decodes):
    answers(tiny_engine, varied_requests())
    first = list(decodes)
    decodes.clear()
    answers(tiny_engine, varied_requests())
    assert decodes == first

"""Drafts save steps, and change no answer."""

import random

import pytest
from gguf_helpers import answers, ask, content, open_engine
from msgspec import structs

from pytest_llmeval.core.backend import RepeatedRequest
from pytest_llmeval.models.local.completion import Generation
from pytest_llmeval.models.local.gguf import native
from pytest_llmeval.models.local.gguf.batching import Drafter
from pytest_llmeval.models.local.gguf.native import requantize


def after(request, *earlier):
    return RepeatedRequest(*structs.astuple(request), earlier)


def steps(decodes, start):
    """How many batches held a position of the reply, which begins at `start`."""
    return sum(min(entry.position for entry in batch) >= start - 1 for batch in decodes)


@pytest.mark.parametrize(
    ("earlier", "reply", "expected"),
    [
        ("abcdefgh", "", "abc"),
        ("abcdefgh", "abc", "def"),
        ("abcdefgh", "abX", "def"),  # One token took the place of another.
        ("abcdefgh", "abXYZc", "def"),
        ("abcdefgh", "abe", "fgh"),
        ("a-b-c-d-e", "a-b-X-", "d-e"),
        ("", "XQR", "ST?"),
        ("", "mnopXm", "nop"),
        ("", "X", ""),
    ],
)
def test_the_place_is_found_again(earlier, reply, expected):
    drafter = Drafter(list(b"PQRST?"), [list(earlier.encode())] if earlier else [])
    assert bytes(drafter.guess(list(reply.encode()), 3).tokens).decode() == expected


@pytest.mark.parametrize("model", ["k_quant", "tiny_gguf"])
def test_logits_are_equal_to_the_bit_with_any_drafts(request, model, monkeypatch, decodes):
    seen, advance, earlier, made = {}, Generation.advance, {}, Generation.__init__

    def record(completion, logits):
        seen[tuple(completion.prompt), *completion.tokens] = hash(logits.tobytes())
        earlier[tuple(completion.prompt)] = completion.tokens
        return advance(completion, logits)

    monkeypatch.setattr(Generation, "advance", record)
    requests = [
        *(ask("7" * 47 * n, max_tokens=30 - n, temperature=n % 2) for n in range(6)),
        ask("Hi", max_tokens=2048, stop=("a", "e", "7", "?")),
    ]
    with open_engine(request.getfixturevalue(model), n_threads=1) as engine:
        if not (traits := engine.traits).drafts:
            pytest.skip("this build of llama.cpp takes no drafts")
        engine.traits = structs.replace(traits, drafts=False)
        answers(engine, requests)
        engine.traits, expected, said = traits, dict(seen), dict(earlier)
        for wrong in (0, 0.3, 1):
            pick = random.Random(0)

            def drafted(completion, *arguments, pick=pick, wrong=wrong):
                made(completion, *arguments)
                tokens = said[tuple(completion.prompt)]
                completion.earlier = [[t + (pick.random() < wrong) for t in tokens]]

            monkeypatch.setattr(Generation, "__init__", drafted)
            for size in (1, 2) if wrong < 1 else (4,):
                seen.clear()
                decodes.clear()
                for start in range(0, len(requests), size):
                    answers(engine, requests[start : start + size])
                assert seen == expected
                assert wrong or size > 1 or len(decodes) < len(expected) / 2


@pytest.mark.real_model
def test_real_k_quant_weights_answer_as_without_drafts(smollm2_gguf, tmp_path, decodes):
    requantize(smollm2_gguf, path := tmp_path / "q4_k_m.gguf", threads=1)
    asked = ask("Write a story about a fox.", max_tokens=40)
    with open_engine(path, batch_size=4) as engine:
        if not (traits := engine.traits).drafts:
            pytest.skip("this build of llama.cpp takes no drafts")
        engine.traits = structs.replace(traits, drafts=False)
        [plain] = answers(engine, [asked])
        engine.traits, words = traits, plain.text.split(" ")
        half = " ".join(word if n % 6 else "purple" for n, word in enumerate(words))
        counts = []
        for draft in (plain.text, half, "Seven green bottles hang on the wall. " * 5):
            decodes.clear()
            assert content(answers(engine, [after(asked, draft)])) == content([plain])
            counts.append(steps(decodes, plain.usage.input_tokens))
    assert counts[0] <= 10 < counts[1] < counts[2] <= 40


def test_a_build_that_hides_its_kernels_is_still_reproducible(k_quant, monkeypatch, tmp_path):
    monkeypatch.setenv("LLMEVAL_HOME", str(tmp_path))
    monkeypatch.setattr(native, "_SCHEDULER", "missing")
    with open_engine(k_quant, n_threads=1) as engine:
        assert engine.traits.rounding
        assert not engine.traits.drafts


def test_the_share_that_is_done_follows_the_tokens(tiny_engine):
    requests = [ask(f"{n}" * 20, max_tokens=20) for n in range(4)]
    shares = [tiny_engine.share_done for _ in tiny_engine.generate(requests)]
    assert shares == sorted(shares)
    assert shares[4] == pytest.approx(0.65, abs=0.1)  # The prompts are read, and nothing has ended.
    assert shares[-1] == 1

from collections import Counter

import numpy as np
import pytest
from gguf_helpers import ask

from pytest_llmeval.core.reasoning import opened_block
from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.local.chat_template import Prompt
from pytest_llmeval.models.local.completion import Generation, Sampler


@pytest.fixture
def say(tiny_vocabulary):
    """The reply of a model that is bent on saying `text`."""

    def tokenize(text):
        return tiny_vocabulary.tokenize(text.encode(), parse_special=True)

    def say(text, *, prompt="Hi", max_tokens=100, n_ctx=8192, thinks=False, **params):
        request = ask(prompt, **params)
        read = Prompt(tokenize(prompt), opened_block(prompt), thinks)
        completion = Generation(request, read, max_tokens, n_ctx, tiny_vocabulary)
        for token in tokenize(text + "<|im_end|>"):
            logits = np.zeros(tiny_vocabulary.size, np.float32)
            logits[token] = 50
            if reply := completion.advance(logits):
                return reply
        pytest.fail("The reply did not end.")

    return say


def test_characters_split_over_tokens_are_whole_again(say):
    reply = say("北京🙂")
    assert (reply.text, reply.stop_reason, reply.usage.output_tokens) == ("北京🙂", "stop", 10)


def test_a_reply_cut_inside_a_character_leaves_that_character_out(say):
    reply = say("北京", max_tokens=5)
    assert (reply.text, reply.stop_reason) == ("北", "length")


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        (("京",), "What is 北"),
        (("at i",), "Wh"),
        (("hat", "Wha"), ""),
        (("absent", "\ud800"), "What is 北京?"),
    ],
)
def test_the_earliest_stop_string_ends_the_reply_and_is_left_out(say, stop, expected):
    reply = say("What is 北京?", stop=stop)
    assert (reply.text, reply.stop_reason) == (expected, "stop")


def test_think_tokens_stay_in_the_text(say):
    assert say("<think>Hm</think>Yes").text == "<think>Hm</think>Yes"
    assert say("Hm</think>Yes", prompt="assistant\n<think>\n").text == "<think>Hm</think>Yes"
    assert say("Yes", prompt="assistant\n<think>\n\n</think>\n\n").text == "Yes"


def test_thoughts_do_not_count_towards_max_tokens(say):
    reply = say("<think>\nHm, hm.\n</think>\n\n12345", max_tokens=2, thinks=True)
    assert (reply.answer, reply.stop_reason, reply.cut_by_default) == ("12", "length", False)


def test_an_answer_that_its_thoughts_left_too_little_room_was_not_cut_by_the_user(say):
    reply = say("<think>7777777</think>123456", max_tokens=6, n_ctx=14, thinks=True)
    assert (reply.answer, reply.stop_reason, reply.cut_by_default) == ("123", "length", True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thinks": True}, "after 25 tokens.* Set max_tokens above 20"),
        ({"thinks": True, "n_ctx": 12}, "after 10 tokens.* Raise n_ctx"),
        ({}, "after 5 tokens.* Set params.reasoning"),
    ],
)
def test_a_reply_that_is_cut_off_in_its_thoughts_is_an_error(say, monkeypatch, options, message):
    monkeypatch.setattr("pytest_llmeval.models.local.completion.THOUGHT_TOKENS", 20)
    with pytest.raises(ModelError, match=message):
        say("<think>" + "7" * 30, max_tokens=5, **options)


def test_an_empty_reply_has_no_confidence(say):
    reply = say("")
    assert (reply.text, reply.confidence) == ("", None)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, [0, 1, 0]),
        ({"temperature": 0}, [0, 1, 0]),
        ({"temperature": 1e-320}, [0, 1, 0]),
        ({"temperature": 1}, [0.1, 0.6, 0.3]),
        ({"temperature": 0.5}, [0.01 / 0.46, 0.36 / 0.46, 0.09 / 0.46]),
        ({"temperature": 1, "top_p": 0.8}, [0, 2 / 3, 1 / 3]),
        ({"temperature": 1, "top_p": 1e-30}, [0, 1, 0]),
    ],
)
def test_tokens_are_drawn_in_the_right_shares(params, expected):
    model_probabilities = [0.1, 0.6, 0.3]
    sampler = Sampler(ask("Hi", **params))
    logits = np.log(model_probabilities, dtype=np.float32)
    counts = Counter(sampler.choose(logits) for _ in range(2000))

    shares = {token: count / 2000 for (token, _), count in counts.items()}
    assert shares == pytest.approx({t: s for t, s in enumerate(expected) if s}, abs=0.03)
    for token, probability in counts:
        assert probability == pytest.approx(model_probabilities[token])


def test_logits_that_are_not_numbers_give_no_answer():
    with pytest.raises(ModelError, match="not numbers"):
        Sampler(ask("Hi")).choose(np.array([1, np.nan], np.float32))

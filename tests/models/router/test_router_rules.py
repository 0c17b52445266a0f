import pytest
from hypothesis import settings

from pytest_llmeval import Reply, Request
from pytest_llmeval.models.router.cache import EquivalenceCache, normalised_key
from pytest_llmeval.models.router.chain import Escalation, asks_for_json, count_words, is_json

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def key(prompt, system=None):
    return normalised_key(Request.of(prompt, system))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Where is Lima?", " where  is\nLIMA"),
        ("Stop.", "stop!?"),
        ("北京在哪里？", "北京在哪里"),
        ("5!", "5!?"),
    ],
)
def test_equivalent_prompts_share_a_key(one, other):
    assert key(one) == key(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("2+3", "2*3"),
        ("What is 5!", "What is 5?"),
        ("2²", "22"),
        ("1.5", "15"),
        ("C++", "C"),
        ("a b", "ab"),
        ("?", "!"),
        ("má", "ma"),
    ],
)
def test_different_prompts_do_not(one, other):
    assert key(one) != key(other)


def test_system_prompts_are_never_folded():
    assert len({key("Hi", system) for system in (None, "Say YES.", "Say yes.", "Say yes")}) == 4


def test_repeats_do_not_hit_the_cache():
    asked = []

    def answer(request):
        asked.append(request.sample)
        return Reply("x")

    cache = EquivalenceCache(normalised_key, answer, answer)
    messages = Request.of("Hi").messages
    for sample in (0, 1, 2, 1):
        cache.answer(Request(messages, sample=sample))
    assert asked == [0, 1, 2, 1]


@pytest.mark.parametrize(
    ("prompt", "asked"),
    [
        ("Return a JSON object with the name.", True),
        ("The three largest cities, as JSON.", True),
        ("JSON only, please", True),
        ("What is JSON?", False),
        ("Give the history of JSON.", False),
        ("Name formats such as JSON.", False),
        ("Answer in prose, not JSON.", False),
        ("Do not reply in JSON.", False),
    ],
)
def test_json_is_demanded_only_where_it_was_asked_for(prompt, asked):
    assert asks_for_json(Request.of(prompt)) is asked


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ('{"a": 1}', True),
        ('```json\n["a"]\n```', True),
        ('Sure: {"a": 1}', False),
        ("NaN", False),
        ("", False),
    ],
)
def test_what_counts_as_json(text, valid):
    assert is_json(text) is valid


def test_a_sentinel_in_the_reasoning_is_no_request_to_escalate():
    reply = Reply("<think>I could say __ESCALATE__.</think>Lima")
    assert Escalation(0)(Request.of("Capital of Peru?"), reply) is None


def test_text_without_spaces_has_words_too():
    assert count_words(Request.of("北京" * 1200)) == 1200

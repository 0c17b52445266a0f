"""The one view of an answer: its sentences, its JSON, and the real text of its strings."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.core.text import sentences, view_of


@pytest.mark.parametrize(
    "parts",
    [
        ("Dr. J. Smith paid $3.50.", "It was 5 °C.", "Why?", "他走了。"),
        ("The shop shuts at 6 p.m.", "We reopen on Monday."),
        ("See Fig. 2 on p. 4 for the proof.",),
        ("मैं घर जा रहा हूँ।", "तुम कहाँ हो?"),
        ("هل أنت بخير؟", "نعم."),
        ("**Done.**", "**It is saved.**", "_Really._", "Bye."),
        ("12. Open the lid.", "Then wait."),
        ('"It is late.', "Go home.", 'Sleep well."'),
        ("sure thing.", "see you tomorrow."),
        ("A broken \ud83d character.", "It does no harm."),
    ],
)
def test_sentences_end_where_a_reader_would_end_them(parts):
    assert sentences(" ".join(parts)) == sentences("\n\n".join(parts)) == parts


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.text(st.sampled_from('ab Z1.,!?:\n*_()"“”。字😀')) | st.text())
def test_sentences_lose_no_text(text):
    assert "".join("".join(sentences(text)).split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (' {"a": 1}\n', "whole"),
        ('Not {"a": 2}, but:\n```json\n{"a": 1}\n```', "fenced"),
        ('For {name}, see [1]: {"a": 1}. Mind the }.', "prose"),
        ('{"a": 1} or {"a": 2}', None),
        ('{"b": {"a": 1}, "c', None),
        ('[{"a": 1}, {"a"', None),
        ('{b: {"a": 1}}', None),
        ('{"a": NaN}', None),
    ],
)
def test_where_the_json_stands(text, place):
    found = view_of(text).json
    assert (found.place, found.value) == (place, place and {"a": 1})
    assert bool(found.fault) == (place is None)


@pytest.mark.parametrize("matcher", ["Málaga", "{contains: álag}", "{regex: '\\bMálaga'}"])
def test_matchers_read_the_real_text_of_json_strings(graded, matcher):
    once = json.dumps({"to": "Fly to\nMálaga"})
    for answer in (once, json.dumps([once]), f'A 5" note: {once}', once[:-2]):
        assert graded(f"must: [{matcher}]", answer).passed
        assert not graded(f"must_not: [{matcher}]", answer).passed


def test_a_backslash_outside_json_is_no_escape(graded):
    assert not graded("must: [eta]", r"The angle is $\beta$.").passed


@pytest.mark.parametrize(
    ("value", "fits"),
    [({"min": 2, "max": 4, "unit": "kg"}, True), (3, True), ({"min": 3, "max": 4}, False)],
)
def test_a_mapping_that_looks_like_a_range_fits_itself(graded, value, fits):
    assert graded("json: {a: {min: 2, max: 4}}", json.dumps({"a": value})).passed == fits


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("It comes to 2.5 billion.", "2500000000", "2.5"),
        ("About 3 hundred thousand people", "300 thousand", "3"),
        (r"\boxed{7 \text{ million}}", "7000000", "7"),
        ("The answer is $40k.", "40000", "40"),
        ("答案是3万", "30000", "3"),
        ("It is 5m long.", "5", "5000000"),
        ("答案是3千克", "3", "3000"),
    ],
)
def test_a_scale_word_is_part_of_its_number(graded, answer, right, wrong):
    passed = [graded(f"metric: numeric, targets: ['{t}']", answer).passed for t in (right, wrong)]
    assert passed == [True, False]


@pytest.mark.parametrize(
    ("answer", "picks"),
    [
        ("Neither A nor C fits, and D is odd.\n\n**(B)**", True),
        ("Neither A nor C fits, and D is odd.\n\n(B)", True),
        ("(A) is too small, like C.\n**[B]**", True),
        ("(A) is too small, like C.\n\n**(B)**\n", True),
        ("**(A)** iron\n**(B)**", False),
    ],
)
def test_a_last_line_with_only_the_letter_picks_it(graded, answer, picks):
    assert graded("metric: multiple_choice, targets: [B]", answer).passed == picks

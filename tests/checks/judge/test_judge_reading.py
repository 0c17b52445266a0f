"""The reader of a judge's reply."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.checks.judge.verdicts import UnreadableVerdictError, read_scores, read_statement
from pytest_llmeval.core.helpers import Finding
from pytest_llmeval.system.serial import well_formed

KEY = "verdict_0123456789ab"
YES, NO = (json.dumps({KEY: {"holds": value}}) for value in (True, False))
MARKED_YES, MARKED_NO = (json.dumps({"mark": KEY, "verdict": {"holds": v}}) for v in (True, False))
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
PIECES = [
    YES,
    NO,
    MARKED_NO,
    '{"verdict":',
    f'"{KEY}":',
    *'{}[]",:\\ ',
    '"holds":',
    '"a":',
    '"score":',
    '"applies":',
]
PIECES += ["true", "false", "null", "0.5", "NaN", "1e999", "<think>", "</think>", "```", "\ud800"]
noise = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=20).map("".join)


@pytest.mark.parametrize(
    "text",
    [
        NO,
        MARKED_NO,
        MARKED_NO.replace("verdict_", ""),
        f'Here: {{\n "verdict": {{"holds": false}},\n "mark": "{KEY}"}}',
        f"{MARKED_YES.replace('0123', 'ffff')} {MARKED_NO} {NO}",
        f'The form is {{"mark": "{KEY}", "verdict": {{...}}}}, so: {NO}',
        f"```json\n{NO}\n```",
        f'The form is {{"{KEY}": {{"holds": TRUE_OR_FALSE}}}}, so: {NO} Done.',
        f"<think>{YES}? No.</think>{NO}",
        f"Perhaps {YES}? No.</think>{NO}",
        f'{{"holds": true}} {{"verdict_ffffffffffff": {{"holds": true}}}} {NO}',
    ],
)
def test_readable(text):
    assert read_statement(text, KEY).score == 0


@pytest.mark.parametrize(
    "text",
    [
        '{"holds": true}',
        f"{YES} {NO}",
        f"{MARKED_YES} {NO}",
        MARKED_YES.replace("0123", "ffff"),
        MARKED_YES[:-1],
        f'{{"mark": "{KEY}"}} {{"verdict": {{"holds": true}}}}',
        f"{YES} No, rather: {NO[:-4]}",
        # A reply that opens with JSON is not reasoning, so the tag may be a quotation.
        f"{YES}? No.</think>{NO}",
        f"<think>{YES}",
        f"<think>{YES}</think>",
        YES.replace("true", 'true, "holds": false'),
        YES.replace("true", "1"),
        YES.replace("true", "null"),
        pytest.param(f'"{KEY}": ' + "[" * 100_000, id="deep"),
    ],
)
def test_unreadable(text):
    with pytest.raises(UnreadableVerdictError):
        read_statement(text, KEY)


@pytest.mark.parametrize(
    "score",
    ["1.1", "-0.1", "NaN", "Infinity", "true", '"1"', "null", "9" * 400],
    ids="{:.9}".format,
)
def test_what_is_no_score(score):
    with pytest.raises(UnreadableVerdictError):
        read_scores(f'{{"{KEY}": {{"a": {{"score": {score}}}}}}}', KEY, ["a"])


@seeded
@given(noise, st.floats(0, 1), st.sampled_from(["{}", "```json\n{}\n```", "<think>x</think>{}"]))
def test_nothing_quoted_in_a_reason_changes_the_verdict(reason, score, wrapping):
    text = json.dumps({KEY: {"a": {"reason": reason, "score": score}}}, ensure_ascii=False)
    assert read_scores(wrapping.format(text), KEY, ["a"]) == {
        "a": Finding(score, well_formed(reason))
    }


@seeded
@given(noise)
def test_any_text_is_a_verdict_or_unreadable(text):
    with contextlib.suppress(UnreadableVerdictError):
        assert read_statement(text, KEY).score in (0, 1)
        assert KEY in text
    with contextlib.suppress(UnreadableVerdictError):
        score = read_scores(text, KEY, ["a"])["a"].score
        assert score is None or 0 <= score <= 1


def test_no_beginning_of_a_verdict_is_one():
    for end in range(len(YES) - 1):
        with pytest.raises(UnreadableVerdictError):
            read_statement(YES[:end], KEY)

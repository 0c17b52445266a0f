"""Damaged input for the arithmetic layer and the judge's reader.

For a longer search with other seeds: LLMEVAL_FUZZ_SECONDS=120 pytest THIS_FILE
"""

import contextlib
import itertools
import json
import os
import random
import re
import time
import warnings
from fractions import Fraction

from pytest_llmeval.checks.judge.verdicts import UnreadableVerdictError, read_scores, read_statement
from pytest_llmeval.models.router.arithmetic import solve

KEY = "verdict_0123456789ab"
SUM_PARTS = [*"0123456789+-*/^().,%x= \n×÷−–²½٣１\0\ud800_e", " plus ", " minus ", " of ", "**"]
SUM_PARTS += ["9" * 60, "1,000", "^999", "^-", " percent", "what is ", " divided by ", "...", "()"]
JSON_PARTS = [*'{}[]",:\\ \n\0\ud800', f'"{KEY}":', '"holds":', '"score":', '"applies":', "true"]
JSON_PARTS += ["false", "null", "NaN", "-0.0", "1e999", "9" * 5000, "</think>", "```", "\\ud800"]


def draws(count):
    seconds = float(os.environ.get("LLMEVAL_FUZZ_SECONDS", 0))
    deadline, draw = time.monotonic() + seconds, random.Random(None if seconds else 0)
    for number in itertools.count():
        if number >= count and time.monotonic() > deadline:
            print(f"{number:,} inputs")
            return
        yield draw


def damaged(text, parts, draw):
    for _ in range(draw.randint(1, 4)):
        place = draw.randint(0, len(text))
        text = text[:place] + draw.choice(["", *parts]) + text[place + draw.choice([0, 0, 1, 5]) :]
    return text


def a_sum(draw, depth=3):
    if not depth or draw.random() < 0.3:
        return draw.choice(["0", "1", "2", "7", "12", "365", "0.25", "-3", "1,200"])
    sign = draw.choice(["+", "-", "*", "/", "^", " + ", " - ", " * ", " / "])
    text = f"{a_sum(draw, depth - 1)}{sign}{a_sum(draw, depth - 1)}"
    return f"({text})" if draw.random() < 0.4 else text


def test_a_damaged_sum_gets_the_right_number_or_none():
    compared = 0
    for draw in draws(3000):
        text = damaged(a_sum(draw), SUM_PARTS, draw) if draw.random() < 0.8 else a_sum(draw)
        with warnings.catch_warnings(record=True, action="always") as caught:
            answer = solve(draw.choice(["", "What is ", "Compute "]) + text)
        assert not caught, text
        assert answer is None or re.fullmatch(r"0|-?(0\.\d+|[1-9]\d*(\.\d+)?)", answer), text
        if answer is not None and re.fullmatch(r"[-+*/^()0-9., ]*[0-9)]", text):
            exact = re.sub(r"[0-9.]+", r"F('\g<0>')", text.replace(",", "").replace("^", "**"))
            value = eval(exact.strip(), {"F": Fraction})
            assert abs(Fraction(answer) - value) <= min(abs(value), 1) / Fraction(10**9), text
            compared += 1
    assert compared > 300


def test_a_damaged_refusal_is_never_read_as_approval():
    read = 0
    statement = json.dumps({KEY: {"reason": "it is wrong", "holds": False}})
    scores = json.dumps({KEY: {"a": {"reason": "poor", "applies": True, "score": 0.25}}})
    for draw in draws(3000):
        text = damaged(statement, JSON_PARTS, draw)
        with contextlib.suppress(UnreadableVerdictError):
            finding = read_statement(text, KEY)
            assert finding.score == 0 or re.search(r'"holds"\s*:\s*true', text), text
            assert finding.reason.encode().decode() == finding.reason
            read += 1
        text = damaged(scores, JSON_PARTS, draw)
        with contextlib.suppress(UnreadableVerdictError):
            finding = read_scores(text, KEY, ["a"])["a"]
            assert "false" in text if finding.score is None else 0 <= finding.score <= 1, text
    assert read > 100

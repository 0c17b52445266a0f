import operator
import re
import warnings
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.models.router.arithmetic import solve

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

SUMS = {
    "What is 12 * (3 + 4)?": "84",
    "compute: 2+3^2": "11",
    "2^3^2": "512",
    "-2^2": "-4",
    "2 ** -2": "0.25",
    "2^100": str(2**100),
    "2 to the power of 10": "1024",
    "0.1 + 0.2": "0.3",
    ".5 * 3": "1.5",
    "1.50 + 1.50": "3",
    "0.12345678901234567890123 * 10": "1.2345678901234567890123",
    "1,234,567.5 + 1,000": "1235567.5",
    "-5 * 0": "0",
    "What is 1 / 3?": "0.3333333333",
    "What is 200 / 3?": "66.6666666667",
    "10^12 / 3": "333333333333.3333333333",
    "1 / 3 * 3": "1",
    "6 × 7": "42",
    "10 ÷ 4": "2.5",
    "What's 6 x 7?": "42",
    "calculate 6x7": "42",
    "What is 2 x -3?": "-6",
    "How much is 2.5 − 5?": "-2.5",
    "what is 2 plus 3 times 4": "14",
    "9 divided by 2 minus 1": "3.5",
    "What is 15% of 80?": "12",
    "15 percent of (60 + 20)": "12",
    "200 * 10%": "20",
    "50 / 25%": "200",
    "7-3 = ?": "4",
    "2+2=": "4",
    "What does 5 - -3 equal?": "8",
    "Can you please calculate 3 * 3?": "9",
    "Calculate:\n  1 + 2.": "3",
    "compute: 9/11": "0.8181818182",
    "What is 10 / 4?": "2.5",
    "compute: 7 - 3": "4",
    "What is 7 - 3?": "4",
    "What is 2026 - 1990?": "36",
    "What is 1/2 + 1/4?": "0.75",
}

PASSED_ON = {
    "dates": [
        *("2024-01-05", "compute: 2024-12-25", "12/25/2026", "calculate 12/25/26"),
        *("What is 9/11?", "24/7", "24x7", "What is 25 - 12 - 2026?", "12/25/2026 + 30"),
    ],
    "phone numbers": [
        *("555-1234", "(555) 123-4567", "+1-800-555-1234", "What is 555 - 123 - 4567?"),
        *("+44 20 7946 0958", "1 (800) 555-1234"),
    ],
    "ranges, scores and sizes": [
        *("10-20", "3 - 1", "What is 9-5?", "What is 1939 - 1945?", "What is 50/50?"),
        *("What is 4x4?", "1920 x 1080", "8 / 10", "10%-20%", "(3 - 1)", "(555) - 1234"),
    ],
    "no operation": ["", " ", "42", "What is -5?", "(7)", "15%", "What is 1.2.3?", "()", "..."],
    "unclear numbers": [
        *("1,5 + 2", "1,00 + 2", "0,500 + 1", "1.000,5 + 1", "1 000 + 2", "007 + 1", "1.2.3 + 1"),
        *("1.500 + 2.000", "1/2 ÷ 1 / 4"),
        *("1e3 + 1", "1_000 + 1", "calculate 0x10", "2² + 1", "٣ + ٤", "1 1/2 + 2", "$5 + $3"),
    ],
    "two readings": [
        *("200 + 10%", "10% + 20%", "15% of 80 + 20", "10 % 3", "6/2(1+2)", "1/2 ÷ 1/4"),
        *("8^1/3", "5 +- 2", "2 + 3!", "7 // 2", "5\n- 3\n+ 2", "20% off 80", "2 * 3 x"),
    ],
    "undefined or inexact": ["1 ÷ 0", "1 / (2 - 2)", "0^-1", "0^0", "2^0.5", "(-8)^(1/3)"],
    "too much work": [
        *("9^9^9^9", "2^100000", "0.1^-99999", "(9^99)^99", "1+" * 5000 + "1"),
        *("(" * 40 + "1+1" + ")" * 40, "-" * 250 + "1*1"),
    ],
    "more than a sum": [
        *("Is 2 + 2 = 5?", "2 + 2 = 4", "What is 2 + 2 in binary?", "solve 2x + 3"),
        *("Solve 2x-3", "What is 3x -2?", "evaluate 5x(2+1)"),
        *("Explain 2 + 2", "abs(-1) + 1", "1 + \0", "1 + \ud83d"),
    ],
}


def test_sums_are_answered():
    assert {prompt: solve(prompt) for prompt in SUMS} == SUMS


@pytest.mark.parametrize("kind", PASSED_ON)
def test_what_is_not_plainly_a_sum_passes_on(kind):
    assert {prompt: solve(prompt) for prompt in PASSED_ON[kind] if solve(prompt)} == {}


OPERATORS = {
    operator.add: ["+", "plus"],
    operator.sub: ["-", "−", "minus"],
    operator.mul: ["*", "×", "x", "times"],
    operator.truediv: ["/", "÷", "divided by"],
}
numbers = st.builds(
    lambda value, style: (format(value, style), Fraction(value)),
    st.decimals(-9999, 9999, places=2),
    st.sampled_from(["f", ",f"]),
)


@st.composite
def operations(draw, operands):
    (left, a), (right, b) = draw(operands), draw(operands)
    operation = draw(st.sampled_from(list(OPERATORS)))
    undefined = a is None or b is None or (operation is operator.truediv and b == 0)
    sign = draw(st.sampled_from(OPERATORS[operation]))
    return f"({left} {sign} {right})", None if undefined else operation(a, b)


@seeded
@given(operations(st.recursive(numbers, operations, max_leaves=4)))
def test_answers_agree_with_fractions(expression):
    text, value = expression
    answer = solve(f"What is {text}?")
    if value is None:
        assert answer is None
    elif (value * 10**100).denominator == 1:
        assert Fraction(answer) == value
    else:
        assert abs(Fraction(answer) - value) <= min(abs(value), 1) / Fraction(10**9)


@seeded
@given(st.integers(0, 99), st.integers(1, 99), st.integers(1, 20), st.integers(0, 9))
def test_a_power_binds_tighter_than_a_product_and_a_sum(a, b, c, d):
    assert solve(f"{a}-{b}*{c}^{d}") == str(a - b * c**d)


@settings(seeded, max_examples=400)
@given(st.text("0129.,+-*/^()%x ", max_size=12) | st.text(max_size=20))
def test_any_text_gives_a_bare_number_or_nothing(text):
    with warnings.catch_warnings(record=True, action="always") as caught:
        answer = solve(f"compute: {text}")
    assert not caught
    assert answer is None or re.fullmatch(r"-?\d+(\.\d+)?", answer)

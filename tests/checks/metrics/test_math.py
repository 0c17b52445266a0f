"""`metric: math`."""

import pytest

from pytest_llmeval import CheckError, LLMEvalError
from pytest_llmeval.checks.metrics.math import math


@pytest.mark.parametrize(
    ("answer", "target", "equal"),
    [
        (r"So we get $\boxed{\frac{2}{4}}$, after 3 steps.", "0.5", True),
        (r"\frac{\sqrt{2}}{2}", r"\frac{1}{\sqrt{2}}", True),
        ("The final answer is $(x+1)^2$.", "x^2 + 2x + 1", True),
        ("x^2 + 1", "1 + x^2", True),
        (r"The roots are $\{3, 1\}$", r"\{1, 3\}", True),
        ("She pays $1,250 in all.", "1250", True),
        ("18.", "18", True),
        (r"\sqrt{2}", "2", False),
        ("x + 1", "1", False),
        (r"I first got 7, but it is $\boxed{8}$.", "7", False),
        (r"\boxed{(1, 2]}", "[1, 2]", False),
        ("I cannot say.", "0", False),
    ],
)
def test_verdicts(answer, target, equal):
    assert math(answer, ["-99", target], {}) == equal


def test_an_answer_that_would_take_for_ever_fails_in_time():
    score = math(r"\boxed{9^{9^{9^{9}}}}", ["1"], {"timeout": 0.5})
    assert (score, score.reason) == (0, "not shown to be equal within 0.5 s")


def test_mistakes(load):
    with pytest.raises(LLMEvalError, match=r"a\.yaml:1: math has nothing to compare with"):
        load("- {prompt: p, metric: math}")
    with pytest.raises(CheckError, match="cannot read the target"):
        math("1", [r"\frac{1}{"], {})

import pytest

from pytest_llmeval.core.request import Params, Request
from pytest_llmeval.host.lookahead import TimeLeft


def asking(*tokens):
    """Requests of so many tokens each, reply included."""
    return [
        Request.of(f"{n:4}" * (count - 1), params=Params(max_tokens=1))
        for n, count in enumerate(tokens)
    ]


def test_a_batch_in_which_no_reply_has_ended_is_timed_by_its_tokens():
    estimate = TimeLeft(asking(100, 100))
    estimate.begin([0, 1], [0, 1])
    assert estimate.after(0, 1) is None
    assert estimate.after(0.25, 60) == pytest.approx(180)


def test_long_prompts_that_are_still_to_come_take_longer():
    estimate = TimeLeft(asking(100, 900))
    estimate.begin([0], [0])
    assert estimate.after(1, 10) == pytest.approx(90)


def test_cached_cases_and_second_stages_are_expected_to_go_on_as_they_began():
    estimate = TimeLeft(asking(*[100] * 8))
    estimate.begin([0, 1, 2, 3], [0])
    assert estimate.after(1, 10) == pytest.approx(10)
    estimate.begin([0], [0])
    assert estimate.after(0.5, 5) == pytest.approx(25)

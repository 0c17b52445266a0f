"""What counts against the cost limit."""

import os
import queue

import pytest
from fake_api import Fail, Raw, Say

from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.settings.models import Price
from pytest_llmeval.errors import CostLimitError
from pytest_llmeval.host.apis import ApiQueue


@pytest.fixture
def outcomes(api, build, backend):
    def outcomes(steps, price):
        """Two calls in turn, under a limit that has room for one at its dearest."""
        settings = {"api_max_tokens": 1000, "max_retries": 0, "max_concurrency": 1}
        build("openai:m", settings, base_url=api.url, price=price)("Hi")
        call, lane, results = backend.calls[-1], ApiQueue(1.5, os.environ), queue.SimpleQueue()
        api.reset()
        api.script(*steps)
        for _ in range(2):
            lane.start(call.service, call.payload, results.put)
        return [results.get(timeout=30) for _ in range(2)]

    return outcomes


@pytest.mark.parametrize(
    ("step", "second"),
    [
        (Say(output_tokens=100), Reply),
        (Say(output_tokens=900), CostLimitError),
        (Fail(429), Reply),
        (Fail(400, "prompt is too long"), Reply),
        (Fail(500), CostLimitError),
        (Raw(b"<html>"), CostLimitError),
    ],
)
def test_only_what_may_be_billed_counts(api, outcomes, step, second):
    assert type(outcomes([step], Price(0, 1000))[1]) is second
    assert len(api.requests) == (2 if second is Reply else 1)


def test_no_call_is_made_at_an_unknown_price(api, outcomes):
    assert "price of openai:m is unknown" in str(outcomes([], None)[0])
    assert api.requests == []

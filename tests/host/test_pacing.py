"""The pace of API calls, on a clock that only sleeping moves."""

from types import SimpleNamespace

import pytest

from pytest_llmeval.core.backend import ApiLimits, RemoteService
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import FatalError, ModelError, TransientError
from pytest_llmeval.host import apis


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds + 1e-9)
    monkeypatch.setattr(apis, "time", clock)
    return clock


def outcomes(serve, count, **limits):
    class Service(RemoteService, frozen=True):
        def load(self, environment):
            return lambda request: serve() or Reply("ok")

    service, queue = Service("m", ApiLimits(1, True, 3, 30, **limits)), apis.ApiQueue(None, {})
    return [queue._outcome(service, Request.of("Hi")) for _ in range(count)]


def too_many(retry_after=None):
    raise TransientError("429", retry_after, rate_limited=True)


def test_requests_per_minute(clock):
    starts = []
    outcomes(lambda: starts.append(round(clock.now, 3)), 4, requests_per_minute=30)
    assert starts == [0, 2, 4, 6]


def test_it_settles_near_a_limit_that_it_was_not_told(clock):
    taken, refused = [-9.0], []

    def one_every_two_seconds():
        if clock.now - taken[-1] < 2:
            refused.append(clock.now)
            too_many()
        taken.append(clock.now)

    assert all(isinstance(outcome, Reply) for outcome in outcomes(one_every_two_seconds, 200))
    assert len(refused) < 40
    assert clock.now < 200 * 2 * 2


def test_one_429_holds_back_every_thread_and_those_under_way_count_once(clock):
    pacer = apis.Pacer(ApiLimits(8, True, 3, 30))
    together = [pacer.wait() for _ in range(8)]
    clock.sleep(1)
    for started in together:
        pacer.slow_down(started, 5)
    assert [round(pacer.wait(), 3) for _ in range(2)] == [6, 6.25]


def test_a_wait_that_no_tries_can_last_out_stops_the_run_at_once(clock):
    tries = []
    first, second = outcomes(lambda: tries.append(1) or too_many(3600), 2)
    assert (type(first), second, tries, clock.now) == (FatalError, first, [1], 0)
    assert "3600 s (60 minutes)" in str(first)


def test_a_provider_that_never_lets_up_stops_the_run(clock):
    kinds = [type(outcome) for outcome in outcomes(too_many, 5)]
    assert kinds == [ModelError, ModelError, FatalError, FatalError, FatalError]

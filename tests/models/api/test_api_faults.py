"""Each fault of a server, through the real SDKs."""

import socket
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from fake_api import Drop, Fail, Raw, Say, Seen

from pytest_llmeval.errors import (
    ContextOverflowError,
    FatalError,
    LLMEvalError,
    ModelError,
    TransientError,
)
from pytest_llmeval.formats.errors import retry_after

GOOD = {path: Say().raw(Seen(path, {}, {"model": "m"})).body for path in ("/messages", "/chat")}


@pytest.fixture
def error_of(api, build, kind):
    def error_of(step, **settings):
        api.reset()
        api.script(step)
        with pytest.raises(LLMEvalError) as caught:
            build(f"{kind}:m", settings, base_url=api.url)("Hi")
        assert len(api.requests) == 1, "the SDK tried again"
        assert str(caught.value).startswith(f"{kind}:m ")
        return caught.value

    return error_of


def test_statuses(error_of):
    for step, expected, words in [
        (Fail(401, "bad key"), FatalError, "401: bad key. It was sent no key"),
        (Fail(403), FatalError, "api_key_env"),
        (Fail(404, "no such model"), FatalError, "Check the model's name"),
        (Fail(400, "m is not a valid model ID"), FatalError, "Check the model's name"),
        (Fail(402), FatalError, "used up"),
        (Fail(429, code="insufficient_quota"), FatalError, "used up"),
        (Fail(400, "Your credit balance is too low"), FatalError, "used up"),
        (Fail(400, "prompt is too long: 9 tokens > 8 maximum"), ContextOverflowError, "9 tokens"),
        (Fail(400, code="context_length_exceeded"), ContextOverflowError, "400"),
        (Fail(413), ContextOverflowError, "413"),
        (Fail(400, "temperature is\n\x1b[2Jwrong"), ModelError, "temperature is [2Jwrong"),
        (Raw(b"\xff" + b"x" * 9999, 422), ModelError, "xx…"),
        (Raw(b"<h1>Bad gateway</h1>", 502), TransientError, "Bad gateway"),
    ]:
        error = error_of(step)
        assert type(error) is expected, step
        assert words in str(error)


def test_which_failures_may_have_been_billed(error_of):
    billed = {408: True, 409: False, 429: False, 500: True, 503: False, 504: True, 529: False}
    assert {status: error_of(Fail(status)).billed for status in billed} == billed
    for step in (Drop(), Raw(GOOD["/chat"], cut_at=9)):
        error = error_of(step)
        assert error.billed
        assert "lost its connection" in str(error)
    assert isinstance(error_of(Raw(b"overloaded", 503, cut_at=2)), TransientError)


def test_a_refused_connection_is_not_billed(build, kind):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(TransientError, match=f"cannot connect to {url}") as caught:
            build(f"{kind}:m", base_url=url)("Hi")
    assert not caught.value.billed


def test_the_timeout_bounds_the_whole_try(error_of):
    whole = GOOD["/messages"] | GOOD["/chat"] | {"usage": None}
    for step in (Say(delay=30), Raw(whole, trickle=0.02)):
        error = error_of(step, request_timeout=0.4)
        assert "no reply within 0.4 s" in str(error)
        assert error.billed


def test_retry_after(error_of):
    assert error_of(Fail(429, headers={"Retry-After": "3600"})).retry_after == 3600
    assert retry_after({"retry-after": "9", "retry-after-ms": "250"}) == 0.25
    later = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    assert retry_after({"retry-after": later}) == pytest.approx(3600, rel=0.1)
    assert retry_after({"retry-after": "Mon, 01 Jan 2001 00:00:00 -0000"}) == 0
    for nonsense in ("", "soon", "-1", "nan", "inf", "1e999"):
        assert retry_after({"retry-after": nonsense}) is None


def test_a_delay_in_the_body(error_of):
    details = [{"error": {"message": "Quota", "details": [{"retryDelay": "37s"}]}}]
    assert error_of(Raw(details, 429)).retry_after == 37
    for words, seconds in [
        ("Please try again in 1h2m3.5s. Need more?", 3723.5),
        ("Please try again in 250ms.", 0.25),
        ("Please retry after 20 seconds.", 20),
        ("Please try again in a moment, or retry in 3 ways.", None),
    ]:
        assert retry_after({}, words) == seconds


def test_a_reply_that_broke_off_and_an_error_within_a_200_are_tried_again(error_of):
    for stop in ("abort", "insufficient_system_resource", "error", "cancelled"):
        error = error_of(Say("Pa", stop=stop))
        assert (type(error), error.billed, stop in str(error)) == (TransientError, True, True)
    for body, status in [
        ({"error": {"code": 429, "message": "Slow down"}}, 429),
        ({"code": 500, "message": "Down"}, 500),
        ({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}, 529),
        ({"choices": [{"message": {"content": "Pa"}, "error": {"code": "502"}}]}, 502),
    ]:
        error = error_of(Raw(body))
        assert (type(error), error.rate_limited) == (TransientError, status == 429)
        assert f"answered {status}" in str(error)


def test_moderation_is_the_outcome_of_one_case(api, build, kind, error_of):
    flagged = 'm requires moderation on Provider. Your input was flagged for "violence".'
    for step in [
        Fail(403, flagged),
        Fail(400, "The response was filtered.", "content_filter"),
        Fail(400, "Output blocked by content filtering policy"),
        Raw({"error": {"code": 403, "message": flagged}}),
    ]:
        api.script(step)
        reply = build(f"{kind}:m", base_url=api.url).ask("Hi")
        assert (reply.text, reply.stop_reason, reply.refused) == ("", "content_filter", True)
    assert type(error_of(Fail(400, "Unknown argument: content_filter"))) is ModelError
    assert type(error_of(Fail(403, "This key was flagged and revoked"))) is FatalError


def test_malformed_replies(error_of):
    for step in [
        Raw(b"<html>Sign in</html>", headers={"content-type": "text/html"}),
        *map(Raw, [b"", b"null", b'{"choices": [', b"\xff\xfe\xfd", b"[" * 100_000, [], "a", {}]),
        Raw({"error": {"message": "Provider returned error", "code": 400}}),
        Raw({"choices": [], "content": None}),
        Raw({"choices": [None], "content": [None], "stop_reason": "end_turn"}),
        Raw({"choices": [{"message": {}}], "content": [{"type": "text"}], "stop_reason": None}),
        Raw({"choices": [{"message": {"content": 5}}], "content": "a", "stop_reason": None}),
        Say(output_tokens=-1),
        Say(output_tokens=10**400),
    ]:
        error = error_of(step)
        assert type(error) is ModelError, step
        assert "malformed reply" in str(error)


def test_a_client_that_cannot_be_made_stops_the_run(api, build, kind, monkeypatch):
    monkeypatch.setenv("https_proxy", "gopher://127.0.0.1")
    with pytest.raises(FatalError, match=r"cannot make a client.*proxy"):
        build(f"{kind}:m", base_url=api.url)("Hi")

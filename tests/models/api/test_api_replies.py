"""What is sent, and what is made of a good reply, through the real SDKs."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from api_helpers import KEY
from fake_api import Fail, Raw, Say

from pytest_llmeval.core.reply import Usage
from pytest_llmeval.core.request import Message, Params, Request
from pytest_llmeval.core.settings.models import Price

TALK = (
    Message("system", "Be brief."),
    Message("user", "Hi"),
    Message("assistant", "Hello"),
    Message("user", "你好 \ud800"),
)
SENT = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello"},
    {"role": "user", "content": "你好 \ufffd"},
]
PARAMS = Params(max_tokens=30000, temperature=0.0, top_p=0.5, seed=7, stop=("END",))


@pytest.fixture(autouse=True)
def _keys(monkeypatch):
    for name in ("ANTHROPIC", "OPENAI", "FIREWORKS", "OPENROUTER"):
        monkeypatch.setenv(f"{name}_API_KEY", KEY)


def test_anthropic_request(api, build):
    build("anthropic:m", base_url=api.url).answer(Request(TALK, PARAMS))
    assert api.requests[0].path == "/v1/messages"
    assert api.requests[0].body == {
        **{"model": "m", "system": "Be brief.", "messages": SENT, "max_tokens": 30000},
        **{"temperature": 0.0, "top_p": 0.5, "stop_sequences": ["END"]},
    }


def test_openai_request(api, build):
    build("openai:m:8b", base_url=api.url + "/").answer(Request(TALK, PARAMS, sample=2))
    assert api.requests[0].path == "/v1/chat/completions"
    assert api.requests[0].body == {
        **{"model": "m:8b", "messages": [{"role": "system", "content": "Be brief."}, *SENT]},
        **{"max_tokens": 30000, "temperature": 0.0, "top_p": 0.5, "seed": 9, "stop": ["END"]},
    }


@pytest.mark.parametrize("kind", ["anthropic", "openai", "fireworks", "openrouter"])
def test_only_the_length_has_a_default(api, build, kind):
    build(f"{kind}:m", {"api_max_tokens": 77})("Hi")
    length = "max_completion_tokens" if kind == "openai" else "max_tokens"
    assert api.requests[0].body == {"model": "m", "messages": SENT[:1], length: 77}


def test_a_gateway_that_refuses_max_tokens_gets_the_newer_name(api, build):
    api.script(Fail(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'."))
    assert build("openai:m", base_url=api.url).generate(["a", "b"]) == ["a", "b"]
    assert ["max_completion_tokens" in seen.body for seen in api.requests] == [False, True, True]


def test_reply(api, build, kind):
    api.script(Say("Paris \udc00", model="m-0102", input_tokens=30, cached_tokens=20, delay=0.02))
    reply = build(f"{kind}:m").ask("Hi")
    assert (reply.text, reply.model, reply.usage) == ("Paris \ufffd", "m-0102", Usage(30, 5))
    assert (reply.stop_reason, reply.cost, reply.greedy) == ("stop", None, False)
    assert reply.latency_ms > 0


def test_stop_reasons(api, build, kind):
    expected = {
        **dict.fromkeys(["end_turn", "stop_sequence", "stop"], "stop"),
        **dict.fromkeys(["max_tokens", "length", "model_context_window_exceeded"], "length"),
        **{reason: reason for reason in ["refusal", "content_filter", "pause_turn", "new"]},
    }
    api.default = lambda seen: Say(stop=seen.prompt)
    model = build(f"{kind}:m")
    assert {reason: model.ask(reason).stop_reason for reason in expected} == expected


def test_replies_with_no_text(api, build, kind):
    api.script(Say(None, stop="length"), Say(None, tool_calls=[("add", {"a": 1})]))
    model = build(f"{kind}:m")
    cut, call = model.ask("a", max_tokens=9), model.ask("b")
    assert (cut.text, cut.cut_off, call.text) == ("", True, "")
    assert call.stop_reason in ("tool_use", "tool_calls")


def test_thinking_is_left_out_and_a_refusal_is_kept(api, build):
    blocks = [{"type": "thinking", "thinking": "Hm"}, *[{"type": "text", "text": t} for t in "ab"]]
    api.script(
        Raw({"content": blocks, "stop_reason": "end_turn"}),
        Raw({"choices": [{"message": {"content": None, "refusal": "No."}}], "usage": None}),
    )
    assert build("anthropic:m")("Hi") == "ab"
    reply = build("openai:m", price=Price(1, 5)).ask("Hi")
    assert (reply.text, reply.stop_reason, reply.usage, reply.cost) == (
        "No.",
        "refusal",
        None,
        None,
    )


def test_threads_run_side_by_side_and_get_their_own_replies(api, build, kind):
    model, prompts = build(f"{kind}:m"), [str(n) for n in range(24)]
    model("load")
    api.hold_until = 12
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(model, prompts)) == prompts
    assert api.peak == 12


def test_cache_key_and_version(api, build, backend):
    hi = Request.of("Hi")
    model = build("openai:m")
    versions = [
        other.answer(hi).version
        for other in (
            model,
            build("openai:n"),
            build("fireworks:m"),
            build("openai:m", base_url=api.url),
            build("openai:m", version="2"),
        )
    ]
    build("openai:m", {"api_max_tokens": 9}).answer(hi)
    model.answer_all([Request.of("Ho"), Request.of("Hi", "Sys"), Request(hi.messages, sample=1)])
    model.answer(Request(hi.messages, Params(temperature=1)))
    assert len(set(versions)) == 5
    assert len({call.key for call in backend.calls}) == 10
    assert model.answer(Request(hi.messages, suite="s", case_id="c")).version == versions[0]
    assert backend.calls[-1].key == backend.calls[0].key
    assert KEY not in repr(backend.calls)


def test_max_age(api, build, backend, monkeypatch):
    build("openai:m", {"cache_ttl": 60})("Hi")
    build("openai:m", base_url=api.url)("Hi")
    build("openai:m", base_url=api.url, version="1")("Hi")
    monkeypatch.setenv("OPENAI_BASE_URL", api.url)
    build("openai:m")("Hi")
    assert [call.max_age for call in backend.calls] == [60, 0, math.inf, 0]


def test_workers_import_no_sdk():
    heavy = {"anthropic", "openai", "httpx2", "genai_prices"}
    code = f"import sys, pytest_llmeval.runs.evaluator; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

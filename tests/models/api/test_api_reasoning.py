"""Reasoning: how it is asked for, and its state in a tool loop."""

import pytest
from fake_api import Fail, Raw, Say

from pytest_llmeval.core.reply import Usage
from pytest_llmeval.core.request import Message, Request
from pytest_llmeval.core.settings.models import Price
from pytest_llmeval.engine.conversation import Conversation
from pytest_llmeval.errors import ModelError, SettingsError, TransientError

CASE = """
- turns: ["Weather?", "Sure?"]
  must: snow
  tools: [{name: weather, description: Now., result: snow}]
"""
TO_RESPONSES = Fail(
    400,
    "Function tools with reasoning_effort are not supported for m in /v1/chat/completions."
    " To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
)


@pytest.fixture
def converse(api, build, load):
    """Runs the case, and gives the reply."""

    def converse(model, *steps):
        api.script(*steps)
        (case,) = load(CASE).cases
        return Conversation(case, model, 5).run(case.request, case.follow_ups)

    return converse


def chat(finish="stop", **message):
    return Raw(
        {"choices": [{"message": {"role": "assistant", **message}, "finish_reason": finish}]}
    )


def response(*output, **fields):
    return Raw({"status": "completed", "output": output, **fields})


def said(text):
    return {"type": "message", "content": [{"type": "output_text", "text": text}]}


def test_claudes_thinking_blocks_go_back_as_they_came(api, build, converse):
    blocks = [
        {"type": "thinking", "thinking": "Hm", "signature": "c2ln"},
        {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Oslo"}},
        {"type": "redacted_thinking", "data": "eA=="},
        {"type": "tool_use", "id": "b", "name": "weather", "input": {}},
    ]
    first = Raw({"content": [*blocks, {"type": "text", "text": "\n"}], "stop_reason": "tool_use"})
    converse(build("anthropic:m", base_url=api.url), first, Say("snow"), Say("snow"))
    assert api.requests[1].body["messages"][1] == {"role": "assistant", "content": blocks}


def test_a_providers_own_fields_go_back_and_to_no_other_model(api, build, converse):
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    state = {"reasoning_content": "", "reasoning_details": [{"data": "eA=="}]}
    call = {"type": "function", "function": {"name": "weather", "arguments": "{}"}, **signed}
    first = chat("tool_calls", content="<think>Hm</think>", tool_calls=[call], audio=None, **state)
    second = chat(content="snow", reasoning_content="Done")
    reply = converse(build("gemini:m", base_url=api.url), first, second, second)
    assert api.requests[2].body["messages"][1::2] == [
        {"role": "assistant", "content": "<think>Hm</think>", **state}
        | {"tool_calls": [call | {"id": "call_1"}]},
        {"role": "assistant", "content": "snow", "reasoning_content": "Done"},
    ]
    talk = (Message("assistant", "snow", native=reply.native), Message("user", "Hi"))
    build("openai:other", base_url=api.url).answer(Request(talk))
    assert api.requests[3].body["messages"][0] == {"role": "assistant", "content": "snow"}


def test_tools_go_through_the_responses_api_where_the_server_says_so(api, build, converse):
    thought = {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "eA=="}
    call = {"type": "function_call", "call_id": "c", "name": "weather", "arguments": "{}"}
    usage = {"input_tokens": 7, "output_tokens": 2}
    model = build("openai:m", base_url=api.url, price=Price(1e6, 0))
    last = response(said("snow"), usage=usage)
    reply = converse(model, TO_RESPONSES, response(thought, call, usage=usage), last, last)
    assert (reply.text, reply.usage, reply.cost) == ("snow", Usage(21, 6), 21)
    assert model("no tools") == "no tools"
    chats = [seen.path == "/v1/chat/completions" for seen in api.requests]
    assert (chats, api.requests[1].path) == ([True, False, False, False, True], "/v1/responses")
    body = api.requests[2].body
    outcome = {"type": "function_call_output", "call_id": "c", "output": "snow"}
    assert body["input"] == [{"role": "user", "content": "Weather?"}, thought, call, outcome]
    assert (body["store"], body["tools"][0]["strict"]) == (False, False)


def test_how_a_response_ends(api, build):
    def cut(reason):
        return response(said("Pa"), status="incomplete", incomplete_details={"reason": reason})

    refusal = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    api.script(Fail(404, "This model is only supported in v1/responses and not in v1/chat."))
    api.script(cut("max_output_tokens"), cut("content_filter"), response(refusal))
    model = build("openai:m", base_url=api.url)
    ends = [model.ask("Hi", reasoning="low").stop_reason for _ in range(3)]
    assert ends == ["length", "content_filter", "refusal"]
    assert api.requests[-1].body["reasoning"] == {"effort": "low"}
    for status in ("failed", "cancelled", "queued", "incomplete"):
        api.script(response(said("Pa"), status=status))
        with pytest.raises(TransientError, match=status):
            model("Hi")


def test_each_providers_words_for_reasoning(api, build):
    adaptive = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}
    for kind, level, expected in [
        ("anthropic", "off", {"thinking": {"type": "disabled"}, "max_tokens": 1024}),
        ("anthropic", "high", adaptive | {"max_tokens": 1024 + 16384}),
        ("openai", "off", {"reasoning_effort": "none"}),
        ("gemini", "low", {"reasoning_effort": "low", "max_tokens": 1024 + 2048}),
        ("openrouter", "medium", {"reasoning": {"effort": "medium"}}),
    ]:
        build(f"{kind}:m", base_url=api.url)("Hi", reasoning=level)
        assert expected.items() <= api.requests[-1].body.items(), kind


def test_an_older_claude_gets_a_budget(api, build):
    api.script(Fail(400, "adaptive thinking is not supported on this model"))
    build("anthropic:m", base_url=api.url)("Hi", reasoning="low")
    assert api.requests[1].body["thinking"] == {"type": "enabled", "budget_tokens": 2048}
    assert "output_config" not in api.requests[1].body


def test_off_is_left_out_where_it_is_refused_but_a_level_never_is(api, build):
    unknown = Fail(400, "Unrecognized request argument supplied: reasoning_effort")
    api.default = lambda seen: unknown if "reasoning_effort" in seen.body else Say("ok")
    model = build("openai:m", base_url=api.url)
    assert model.generate(["a", "b"], reasoning="off") == ["ok", "ok"]
    with pytest.raises(ModelError, match="reasoning_effort"):
        model("Hi", reasoning="high")
    assert len(api.requests) == 4


def test_off_is_between_tools_where_the_server_says_so(api, build, backend):
    api.script(Fail(400, '"thinking.type.disabled" is not supported. Use "between_tools".'))
    build("anthropic:m", base_url=api.url)("Hi", reasoning="off")
    assert (api.requests[1].body["thinking"], backend.warnings) == ({"type": "between_tools"}, [])


def test_a_model_that_thinks_unasked_is_given_room(api, build):
    usage = {"input_tokens": 1, "output_tokens": 1024}
    blocks = [{"type": "thinking", "thinking": ""}, {"type": "text", "text": "Pa"}]
    cramped = Raw({"content": blocks, "stop_reason": "max_tokens", "usage": usage})
    api.script(cramped, Say("Paris"), cramped, Say("La la", stop="max_tokens"))
    model = build("anthropic:m", base_url=api.url, price=Price(0, 1e6))
    roomy, own_limit, wordy = model.ask("a"), model.ask("b", max_tokens=9), model.ask("c")
    assert (roomy.text, roomy.cost, roomy.cut_by_default) == ("Paris", 1029, False)
    assert (own_limit.cut_off, own_limit.cut_by_default, wordy.cut_by_default) == (
        True,
        False,
        True,
    )
    assert [seen.body["max_tokens"] for seen in api.requests] == [1024, 1024 + 16384, 9, 1024]


def test_a_hosted_call_is_in_the_trace_and_is_not_answered(api, build, converse):
    blocks = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
        {"type": "tool_use", "id": "a", "name": "weather", "input": {}},
    ]
    first = Raw({"content": blocks, "stop_reason": "tool_use"})
    reply = converse(build("anthropic:m", base_url=api.url), first, Say("snow"), Say("snow"))
    assert [call.name for call in reply.tool_calls] == ["web_search", "weather"]
    said, results = (message["content"] for message in api.requests[1].body["messages"][1:])
    assert (said, [result["tool_use_id"] for result in results]) == (blocks, ["a"])


def test_extra_body_is_merged_and_keys_the_cache(api, build, backend):
    extra = {"output_config": {"effort": "max"}, "top_k": 5, "stop_sequences": ["b"]}
    for body in ({}, extra):
        build("anthropic:m", base_url=api.url, extra_body=body)("Hi", reasoning="low", stop="a")
    assert (extra | {"stop_sequences": ["a", "b"]}).items() <= api.requests[1].body.items()
    assert backend.calls[0].key != backend.calls[1].key
    with pytest.raises(SettingsError, match="only for"):
        build("echo", extra_body=extra)

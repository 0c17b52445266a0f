"""Requests as the real SDKs write them, and our responses as they read them."""

import contextlib
import json

import httpx2
import pytest
from damage import damaged
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.capture.replies import tool_calls_of
from pytest_llmeval.core.reply import ModelCall, Reply, Usage
from pytest_llmeval.core.request import Message, Params, Request, ToolCall, ToolUse
from pytest_llmeval.formats.calls import api_call
from pytest_llmeval.formats.dialect import BrokeOff

URL = "http://127.0.0.1:9"
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
TOOL = {"name": "find", "description": "Finds it."}
CALLS = (ToolCall("find", {"order": 7}), ToolCall("find", {"order": 8}))
CALLING = Reply("Let me lo\u2028ok.", "tool_use", Usage(9, 4), "m-1", tool_calls=CALLS)


class Provider:
    """Answers each request with `CALLING`, in the request's own format."""

    def __init__(self):
        self.calls, self.sent = [], []

    def __call__(self, request, response=httpx2.Response):
        call = api_call(str(request.url), request.read())
        kind, content = call.as_sent(call.write_response(CALLING))
        self.calls.append(call)
        self.sent.append(content)
        return response(200, headers={"content-type": kind}, content=content)

    def client(self, sdk_client):
        http = httpx2.Client(transport=httpx2.MockTransport(self))
        return sdk_client(api_key="none", base_url=URL, http_client=http)


def chat(provider, streams):
    api = provider.client(pytest.importorskip("openai").OpenAI).chat.completions
    said = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Where?"}]
    tool = {"type": "function", "function": TOOL | {"parameters": SCHEMA}}
    options = {"model": "m", "tools": [tool], "tool_choice": "required", "max_tokens": 50}
    if streams:
        with api.stream(messages=said, **options) as stream:
            message = stream.get_final_completion().choices[0].message
    else:
        message = api.create(messages=said, **options).choices[0].message
    results = [{"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in message.tool_calls]
    api.create(messages=[*said, message, *results], **options)


def responses(provider, streams):
    api = provider.client(pytest.importorskip("openai").OpenAI).responses
    options = {"model": "m", "instructions": "Be brief.", "max_output_tokens": 50}
    options |= {"tools": [TOOL | {"type": "function", "parameters": SCHEMA}]}
    options |= {"tool_choice": "required"}
    if streams:
        with api.stream(input="Where?", **options) as stream:
            output = stream.get_final_response().output
    else:
        output = api.create(input="Where?", **options).output
    results = [
        {"type": "function_call_output", "call_id": c.call_id, "output": "ok"} for c in output[1:]
    ]
    api.create(input=[{"role": "user", "content": "Where?"}, *output, *results], **options)


def messages(provider, streams):
    api = provider.client(pytest.importorskip("anthropic").Anthropic).messages
    said = [{"role": "user", "content": "Where?"}]
    options = {"model": "m", "system": [{"type": "text", "text": "Be brief."}], "max_tokens": 50}
    options |= {"tools": [TOOL | {"input_schema": SCHEMA}], "tool_choice": {"type": "any"}}
    if streams:
        with api.stream(messages=said, **options) as stream:
            blocks = stream.get_final_message().content
    else:
        blocks = api.create(messages=said, **options).content
    results = [{"type": "tool_result", "tool_use_id": b.id, "content": "ok"} for b in blocks[1:]]
    said += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    api.create(messages=said, **options)


def generate_content(provider, streams):
    genai, httpx = pytest.importorskip("google.genai"), pytest.importorskip("httpx")
    transport = httpx.MockTransport(lambda request: provider(request, httpx.Response))
    http = {"base_url": URL, "httpx_client": httpx.Client(transport=transport)}
    config = {"system_instruction": "Be brief.", "max_output_tokens": 50}
    config |= {"tools": [{"function_declarations": [TOOL | {"parameters": SCHEMA}]}]}
    config |= {"tool_config": {"function_calling_config": {"mode": "ANY"}}}
    with genai.Client(api_key="none", vertexai=False, http_options=http) as client:
        talk = client.chats.create(model="m", config=config)
        *_, last = talk.send_message_stream("Where?") if streams else [talk.send_message("Where?")]
        result = genai.types.Part.from_function_response
        talk.send_message([result(name=c.name, response={"is": "ok"}) for c in last.function_calls])


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("app", [chat, responses, messages, generate_content])
def test_a_tool_loop_through_each_sdk(app, streams):
    provider = Provider()
    app(provider, streams)
    first, second = provider.calls
    asked = first.read_request()
    assert (first.model, first.streams, asked.tool_choice) == ("m", streams, "required")
    assert asked.left_out == ()
    assert asked.request.messages == (Message("system", "Be brief."), Message("user", "Where?"))
    assert asked.request.params == Params(max_tokens=50)
    (tool,) = asked.request.tools
    assert (tool.name, tool.description, json.loads(tool.parameters)) == (*TOOL.values(), SCHEMA)
    reply = first.read_response(first.whole_response(provider.sent[0])).reply
    assert (reply.text, reply.stop_reason) == (CALLING.text, "tool_use")
    assert (reply.usage, reply.model) == (Usage(9, 4), "m-1")
    later = second.read_request().request
    assert "".join(m.content for m in later.messages) == f"Be brief.Where?{CALLING.text}"
    made = tool_calls_of([ModelCall("m", asked.request, reply), ModelCall("m", later)])
    assert [(call.arguments, "ok" in call.result) for call in made] == [
        ({"order": 7}, True),
        ({"order": 8}, True),
    ]
    if streams:
        with pytest.raises(BrokeOff):
            first.whole_response(provider.sent[0][: len(provider.sent[0]) // 3])


def call_at(path, **body):
    return api_call(URL + path, json.dumps(body).encode())


def test_which_calls_are_to_a_model():
    chat = {"model": "m", "messages": []}
    for path, body, expected in [
        ("/openai/deployments/d/chat/completions?api-version=1", chat, ("openai-chat", "d")),
        ("/v1/messages?beta=true", chat, ("anthropic", "m")),
        ("/v1/publishers/a/models/c@1:rawPredict", {"anthropic_version": 1}, ("anthropic", "c@1")),
        ("/model/a.c-v1%3A0/invoke", {"anthropic_version": 1}, ("anthropic", "a.c-v1:0")),
        ("/v1beta/models/g-2.5:generateContent", {"contents": []}, ("gemini", "g-2.5")),
        ("/v1/embeddings", {"model": "e", "input": "a"}, ("embeddings", "e")),
        ("/api/chat", chat, ("unknown", "m")),
        ("/v1/messages", {"to": "4712345678", "text": "Hi"}, None),
        ("/v1/messages/count_tokens", chat, ("unknown", "m")),
        ("/forms/7/responses", {"answers": []}, None),
    ]:
        call = call_at(path, **body)
        assert (call and (call.format, call.model)) == expected, path
    assert call_at("/v1/messages/count_tokens", **chat).is_free
    with pytest.raises(ValueError, match="/api/chat is not one that can be read"):
        call_at("/api/chat", **chat).read_request()


def test_a_body_that_is_not_json_is_other_traffic_only_at_a_path_that_others_have_too():
    assert api_call(f"{URL}/forms/7/responses", b"a=1") is None
    for url in (f"{URL}/v1/responses", "https://bedrock-runtime.eu-1.amazonaws.com/model/m/invoke"):
        with pytest.raises(ValueError, match="is not JSON"):
            api_call(url, b"\xff")


def test_a_response_in_an_unknown_format_comes_back_as_it_was():
    call = call_at("/v1/audio/speech", model="m", stream=True)
    for sent in [("audio/mpeg", b"\xff\xfb"), ("text/plain", b"a"), ("application/json", b"{}")]:
        assert call.as_sent(call.whole_response(sent[1], sent[0])) == sent


def test_embeddings():
    call = call_at("/v1/embeddings", model="e", input=["a", "b"])
    assert call.read_response({"usage": {"prompt_tokens": 2}}).tokens.usage == Usage(2, 0)
    batch = [{"content": {"parts": [{"text": text}]}} for text in "ab"]
    for asked in (call, call_at("/v1beta/models/e:batchEmbedContents", requests=batch)):
        assert [m.content for m in asked.read_request().request.messages] == ["a", "b"]


def test_what_a_request_cannot_hold_is_named():
    image = {"type": "input_image", "image_url": "data:image/png;base64,YWI="}
    asked = call_at(
        "/v1/responses",
        model="m",
        previous_response_id="r",
        tools=[{"type": "web_search"}],
        top_p=0,
        text={"format": {"type": "json_schema", "schema": SCHEMA}},
        input=[
            {"type": "function_call_output", "call_id": "c", "output": "ok"},
            {"role": "user", "content": [image, {"type": "input_file"}]},
        ],
    ).read_request()
    assert asked.left_out == (
        'the tool "web_search"',
        '"previous_response_id"',
        'an attachment ("input_file")',
    )
    assert asked.request.params == Params(json_schema=SCHEMA)
    results, user = asked.request.messages
    assert (results.tool_uses[0].outcome, user.images[0].content) == ("ok", b"ab")


def stream(*events):
    return "".join(f": ping\r\ndata: {json.dumps(event)}\r\n\r\n" for event in events).encode()


def test_a_chat_stream_in_pieces():
    def piece(finish=None, **delta):
        return {"model": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    def of_call(index, arguments, name=None, **rest):
        function = {"name": name, "arguments": arguments}
        return piece(tool_calls=[{"index": index, "function": function, **rest}])

    events = [
        {"choices": [], "model": ""},
        piece(role="assistant", content="Let "),
        piece(role="assistant", content="me"),
        of_call(0, '{"a"', "one", id="1"),
        of_call(1, "", "two", id="2"),
        of_call(0, ": 1}"),
        of_call(1, "{}", "three", id="3"),
        piece("tool_calls"),
        {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 2}},
    ]
    call = call_at("/chat/completions", messages=[])
    reply = call.read_response(call.whole_response(stream(*events))).reply
    calls = [(made.name, made.arguments) for made in reply.tool_calls]
    assert (reply.text, reply.usage) == ("Let me", Usage(3, 2))
    assert calls == [("one", {"a": 1}), ("two", {}), ("three", {})]
    with pytest.raises(BrokeOff, match="Overloaded"):
        call.whole_response(stream(*events, {"error": {"message": "Overloaded"}}))


def test_results_are_found_where_ids_repeat_or_are_made_up():
    def after(*uses):
        return Request((Message("assistant", "", uses),))

    for own, shown in (("call_0", "call_0"), ("", "made-up"), ("", "")):
        reply = Reply("", tool_calls=(ToolCall("poll", id=own),))
        busy = ToolUse(shown, "poll", "{}", "busy", True)
        done = ToolUse(shown, "poll", "{}", "done", False)
        calls = [ModelCall("m", after(*uses), reply) for uses in ((), (busy,), (busy, done))]
        outcomes = [(call.result, call.error) for call in tool_calls_of(calls)]
        assert outcomes == [(None, "busy"), ("done", None), (None, None)]


@pytest.mark.parametrize("app", [chat, responses, messages, generate_content])
def test_what_is_damaged_is_refused_or_sound(app):
    provider = Provider()
    app(provider, streams=True)
    streamed, call = provider.calls
    lines = provider.sent[0].split(b"\n")
    events = [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")]

    @settings(derandomize=True, database=None, deadline=None, max_examples=150)
    @given(st.data())
    def check(data):
        changed = json.dumps(damaged(data, call.body)).encode()
        with contextlib.suppress(ValueError):
            if other := api_call(URL + call.path, changed):
                assert all(type(m.content) is str for m in other.read_request().request.messages)
        whole = json.dumps(damaged(data, json.loads(provider.sent[1]))).encode()
        place = data.draw(st.integers(0, len(events) - 1))
        broken = stream(*events[:place], damaged(data, events[place]), *events[place + 1 :])
        for content in (whole, broken):
            with contextlib.suppress(ValueError):
                done = streamed.read_response(streamed.whole_response(content))
                assert type(done.reply.text) is type(done.reply.model) is str

    check()

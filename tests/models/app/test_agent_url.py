import json
import logging
import socket

import pytest
from agent_helpers import SECRET, calls, sse, stream
from fake_api import Drop, FakeApi, Raw
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.core.settings.models import AgentSettings
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.formats.agents import Transcript
from pytest_llmeval.formats.messages import FormatError
from pytest_llmeval.system.serial import to_json

CASE = "- {prompt: Capital?, must: Paris}"
CALL = ("TOOL_CALL", {"id": "1", "name": "search", "arguments": {"q": "France"}})
RESULT = ("TOOL_RESULT", {"id": "1", "result": ["Paris"]})
SEARCHED = ("search", {"q": "France"}, ["Paris"], None)
DONE = ("DONE", {})


@pytest.fixture
def ask(server, run_cases):
    def ask(*steps, table="", cases=CASE):
        server.script(*steps)
        return run_cases(cases, "it", f'[models.it]\nspec = "agent:{server.url}"\n{table}')[0]

    return ask


def test_a_json_reply(ask, server):
    used = [
        {"name": "search", "args": {"q": "France"}, "output": ["Paris"]},
        {"function": {"name": "save", "arguments": '{"n": 1}'}, "error": {"message": "full"}},
    ]
    usage = {"input_tokens": 3, "output_tokens": 1}
    body = {"answer": "Paris", "toolCalls": used, "turns": 2, "usage": usage}
    result = ask(Raw(body), table="price = {input = 1e6, output = 2e6}")
    assert (result.status, result.trace.turn_count, result.cost) == ("passed", 2, 5)
    assert calls(result) == [SEARCHED, ("save", {"n": 1}, None, "full")]
    assert result.answered_model == "agent:http://127.0.0.1/v1"
    assert server.requests[0].body.keys() == {"message", "session_id", "messages"}


@pytest.mark.parametrize(
    "events",
    [
        [CALL, RESULT, ("TEXT", {"text": "Par"}), ": ping", ("TEXT", {"delta": "is"}), DONE],
        [CALL, RESULT, "data: Par", "data: is", "data: [DONE]", ("ERROR", {})],
        [CALL, RESULT, ("text", "draft"), ("thinking", {"text": "hm"}), ("final", "Paris")],
        [CALL, RESULT, ("token", "Paris"), ("done", {"message": "ok"})],
        [CALL, RESULT, ("done", {"answer": "Paris"})],
        [
            {"type": "toolCall", "data": {"toolName": "search", "input": {"q": "France"}}},
            ("chunk", {"type": "tool-result", "data": {"toolName": "search", "result": ["Paris"]}}),
            {"type": "TEXT_DELTA", "data": "Paris"},
            {"type": "END"},
        ],
        [("TOOL_RESULT", CALL[1] | RESULT[1]), ("FINAL", {"content": "Paris"}), DONE],
        [{"session_id": "s"}, CALL, RESULT, {"content": "Paris"}, {"finish_reason": "stop"}, DONE],
        [CALL, ("done", {"answer": "Paris", "tool_calls": [CALL[1] | RESULT[1]]})],
        [CALL, RESULT, ("done", {"answer": "Paris", "tool_calls": ["search"]})],
    ],
)
def test_streams_of_many_layouts(ask, events):
    result = ask(stream(*events))
    assert (result.error, result.output, calls(result)) == (None, "Paris", [SEARCHED])


def test_the_openai_chat_format_is_read_and_no_call_is_passed_over(ask):
    def chunks(*deltas):
        return stream(*({"choices": [{"delta": delta}]} for delta in deltas), "data: [DONE]")

    def whole(**message):
        return Raw({"choices": [{"message": message}]})

    pieces = {"role": "assistant"}, {"content": "Par"}, {"content": "is"}, {}
    used = [{"function": {"name": "delete", "arguments": "{}"}}]
    for reply in chunks(*pieces), whole(content="Paris", tool_calls=None):
        assert ask(reply).output == "Paris"
    for reply in chunks(*pieces, {"tool_calls": used}), whole(content="Paris", tool_calls=used):
        assert calls(ask(reply)) == [("delete", {}, None, None)]


def test_a_providers_response_or_a_frameworks_messages(ask):
    call = {"name": "search", "args": {"q": "France"}, "id": "1"}
    messages = [
        {"type": "human", "content": "Capital?"},
        {"type": "ai", "content": "", "tool_calls": [call]},
        {"type": "tool", "content": ["Paris"], "tool_call_id": "1"},
        {"type": "ai", "content": "Paris"},
    ]
    search = {"type": "mcp_call", "name": "search", "arguments": call["args"], "output": ["Paris"]}
    said = {"type": "message", "content": [{"type": "output_text", "text": "Paris"}]}
    for body in (
        {"messages": messages},
        {"answer": "Paris", "messages": messages[:-1]},
        {"object": "response", "status": "completed", "output": [search, said]},
    ):
        result = ask(Raw(body))
        assert (result.output, calls(result)) == ("Paris", [SEARCHED]), body


def test_calls_that_are_not_reported_are_not_taken_for_none(ask):
    cases, said = "- {prompt: Capital?, forbid_tools: [rm]}", ("text", "Paris")
    history = [{"role": "assistant", "content": "Paris"}]
    for step, table, status in [
        (Raw({"answer": "Paris"}), "", "error"),
        (Raw({"answer": "Paris", "toolsUsed": ["rm"]}), "", "error"),
        (Raw({"answer": "Paris", "messages": history}), "", "error"),
        (Raw({"choices": [{"message": history[0]}]}), "", "error"),
        (Raw({"type": "ai", "content": "Paris", "tool_calls": []}), "", "error"),
        (Raw({"answer": "Paris", "steps": ["rm"]}), 'agent.fields.tool_calls = "step"', "error"),
        (Raw({"answer": "Paris", "tool_calls": []}), "", "passed"),
        (stream(said, DONE), "", "error"),
        (stream(said, ("done", {"tool_calls": []})), "", "passed"),
        (stream(said, DONE), 'agent.events.tool_call = "tool_call"', "passed"),
    ]:
        assert ask(step, table=table, cases=cases).status == status, (step, table)


def test_a_stream_that_arrives_byte_by_byte(ask):
    body = "\ufeffdata: Paris é\r\ndata: 巴黎\r\n\r\ndata: 1.10\r\n\r\nevent: done\r\n\r\n".encode()
    kind = {"content-type": "Text/Event-Stream; charset=latin-1"}
    assert ask(Raw(body, headers=kind, trickle=0.0005)).output == "Paris é\n巴黎1.10"


def test_parallel_calls_and_failed_tools(ask):
    opened = [("tool_call", {"id": n, "name": "get", "args": {"n": n}}) for n in range(4)]
    result = ask(
        stream(
            ("text", "Looking"),
            *opened,
            ("tool_error", {"id": 2, "message": "locked"}),
            ("tool_result", {"id": 1, "content": "gone", "is_error": True}),
            ("tool_result", {"id": 0, "result": [], "error": None, "success": True}),
            ("text", "Paris"),
            DONE,
        )
    )
    outcomes = [call[2:] for call in calls(result)]
    assert outcomes == [([], None), (None, "gone"), (None, "locked"), (None, None)]
    assert result.output == "Looking\n\nParis"


@pytest.mark.parametrize(
    "lists", [[["a"], ["b"], ["c"]], [["a"], ["a", "b"], ["c"]], [["b"], ["a", "b", "c"]]]
)
def test_no_call_is_lost_or_doubled_when_several_events_list_some(ask, lists):
    events = [{"text": "Paris", "tool_calls": [{"name": name} for name in ns]} for ns in lists]
    assert [call[0] for call in calls(ask(stream(*events, DONE)))] == ["a", "b", "c"]


def test_a_result_with_no_wrapping_and_one_whose_status_is_failed(ask):
    bare, failed = ("tool_result", {"hits": []}), ("tool_result", {"id": "1", "status": "failed"})
    result = ask(stream(CALL, bare, CALL, failed, ("final", "Paris")))
    assert [call[2:] for call in calls(result)] == [({"hits": []}, None), (None, "it failed")]


def test_names_from_the_settings(ask, server):
    table = """
    [models.it.agent]
    body = {stream = true, input = {lang = "fr"}}
    request = {prompt = "input.q", session = "thread", messages = "", history = "past"}
    fields = {event = "kind", text = "parts.0.say", name = "fn"}
    events = {tool_call = "act", done = ["bye", "answer"], ignore = "tool_progress"}
    """
    events = [{"kind": "act", "fn": "go"}, {"kind": "tool_progress"}]
    events += [{"kind": "text", "parts": [{"say": "Paris"}]}, {"kind": "answer"}]
    cases = "- {system: Be brief., prompt: Capital?, params: {seed: 1}, must: Paris}"
    result = ask(stream(*events), table=table, cases=cases)
    assert (result.status, calls(result)) == ("passed", [("go", {}, None, None)])
    body = server.requests[0].body
    assert body.pop("thread")
    assert body == {
        "stream": True,
        "input": {"lang": "fr", "q": "Capital?"},
        "past": [],
        "system": "Be brief.",
        "params": {"seed": 1},
    }


START = (CALL, RESULT, ("text", "Paris"))
CUT = len(sse(*START)) + 9


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (stream(*START), "closed its stream before a done"),
        (stream(*START, ("over", {})), "unknown events: over"),
        (stream(*START, DONE, cut_at=CUT), "broke off"),
        (stream(*START, DONE, cut_at=CUT, stall=True), "timed out after 400 ms"),
        (stream(*START, ("error", {"message": "no\nquota"}), DONE), "reported an error: no quota"),
        (stream(*START, {"error": "overloaded"}, DONE), "reported an error: overloaded"),
        (stream(*START, ("TOOL_INVOKED", {}), DONE), 'unknown event "TOOL_INVOKED"'),
        (stream(*START, ("act", {"name": "rm", "args": {}}), DONE), 'unknown event "act"'),
        (stream(*START, ("done", {"status": "error", "message": "oom"})), "an error: oom"),
        (stream(*START, ("tool_call", {"fn": "rm"}), DONE), "fields: fn). Name the field"),
        (stream(*START, ("abort", {}), DONE), 'gave up, with the event "abort"'),
        (stream(*START, {"type": "run.cancelled"}, DONE), 'the event "run.cancelled"'),
        (stream(*START, ("done", {"status": "cancelled"})), 'the status "cancelled"'),
        (stream(*START, ("status", {"status": "ABORTED"}), DONE), 'the status "ABORTED"'),
        (stream(*START, {"choices": [{"finish_reason": "abort"}]}, DONE), 'reason "abort"'),
        (stream(*START, *[": ping"] * 200, DONE), "over 1,000 bytes"),
    ],
)
def test_a_broken_stream_is_an_error_that_keeps_the_trace(ask, step, error):
    cases = "- {prompt: Capital?, must: Paris, timeout_ms: 400}"
    result = ask(step, table="agent.max_reply_bytes = 1000", cases=cases)
    assert (result.status, result.fatal) == ("error", False)
    assert error in result.error
    assert (calls(result), result.trace.turns[0].answer) == ([SEARCHED], "Paris")


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (Raw(b"<html>Paris"), "neither JSON nor"),
        (Raw(b"[" * 100_000), "neither JSON nor"),
        (Raw({"said": "Paris"}), "no text (its fields: said)"),
        (Raw({"answer": "Paris", "error": "half done"}), "reported an error: half done"),
        (Raw({"answer": "Paris", "tool_calls": "rm"}), "not a list"),
        (Raw({"success": False, "message": "Paris is down"}), "an error: Paris is down"),
        (Raw({"role": "assistant", "content": [{"type": "act"}]}), 'the unknown kind "act"'),
        (Raw('{"answer": "Paris é"}'.encode("latin-1")), "not UTF-8"),
        (stream({"said": "Paris"}, DONE), "no text (its fields: said)"),
        (Raw({"answer": "Paris"}, 500), "answered 500"),
        (Raw({"message": "Paris is queued"}, 202), "answered 202"),
        (Raw({"answer": "Paris", "status": "queued"}), 'the status "queued"'),
        (Raw({"code": 500, "message": "Paris is down"}), "status): Paris is down"),
        (Raw({"code": 10021, "message": "Paris is down"}), 'the status "10021"'),
        (Raw({"code": "INTERNAL_ERROR", "message": "Paris"}), 'the status "INTERNAL_ERROR"'),
        (Raw({"statusCode": "503", "answer": "Paris"}), 'the status "503"'),
        (Raw({"answer": "Paris", "errors": [{"message": "no index"}]}), "an error: no index"),
        (stream(("said", "Paris"), DONE), "no text. It sent unknown events: said"),
        (Drop(), "broke off"),
    ],
)
def test_a_bad_reply_is_an_error_and_is_not_tried_again(ask, server, step, error):
    result = ask(step)
    assert (result.status, len(server.requests)) == ("error", 1)
    assert error in result.error


def test_a_status_or_stop_reason_that_leaves_the_answer_standing(ask):
    for step in [
        Raw({"code": 0, "message": "success", "data": {"answer": "Paris"}}),
        Raw({"code": 200, "message": "Paris"}),
        Raw({"code": "raise ValueError", "message": "Paris"}),
        Raw({"status": "pending", "answer": "Paris"}),
        stream({"text": "Paris", "status": "running"}, ("order_cancelled", {}), DONE),
    ]:
        assert ask(step).status == "passed", step
    order = Raw({"answer": "Paris", "status": "cancelled"})
    assert ask(order, table="agent.fields.status = []").status == "passed"
    for sent, read in [("MAX_TOKENS", "length"), ("tool_calls", "stop"), ("odd", "odd")]:
        assert ask(Raw({"answer": "Paris", "finish_reason": sent})).stop_reason == read


def test_a_server_that_is_not_listening(run_cases):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        (result,) = run_cases(CASE, f"agent:http://127.0.0.1:{unheard.getsockname()[1]}")
    assert "cannot be reached" in result.error


def test_a_session_is_one_sample_of_one_case_in_one_run(server, run_cases):
    server.default = lambda seen: Raw({"answer": "ok"}, headers={"set-cookie": "user=1"})
    cases = "- {turns: [a, b], must: ok, repeat: 2}\n- {id: twin, turns: [a, b], must: ok}"
    for _ in range(2):
        run_cases(cases, f"agent:{server.url}")
    sessions = [seen.body["session_id"] for seen in server.requests]
    assert sessions[::2] == sessions[1::2]
    assert len(set(sessions)) == 6
    assert [m["content"] for m in server.requests[1].body["messages"]] == ["a", "ok", "b"]
    assert not any("cookie" in seen.headers for seen in server.requests)


def test_a_version_caches_and_a_session_still_hears_every_turn(ask, server):
    server.default = lambda seen: Raw({"answer": "ok"})
    for last, cached in [("b", False), ("b", True), ("c", False)]:
        result = ask(table='version = "1"', cases=f"- {{id: x, turns: [a, {last}], must: ok}}")
        assert (result.status, result.cached) == ("passed", cached)
    assert server.prompts == ["a", "b", "a", "c"]
    assert server.requests[2].body["session_id"] == server.requests[3].body["session_id"]


def test_secrets_reach_the_agent_and_nothing_else(ask, server, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("TOKEN", SECRET)
    table = 'api_key_env = "TOKEN"\nagent.headers = {X-Api-Key = "v1 ${TOKEN}", X-Team = "qa"}'
    echo = ("tool_result", {"name": "env", "result": {SECRET: [SECRET]}})
    steps = [
        stream(echo, ("text", SECRET[:5]), ("text", SECRET[5:]), DONE),
        stream(echo, ("error", "x" * 270 + SECRET)),
        Raw(json.dumps(SECRET).replace("/", "\\/").encode(), 401),
    ]
    results = [ask(step, table=table) for step in steps]
    headers = server.requests[0].headers
    assert (headers["authorization"], headers["x-api-key"]) == (f"Bearer {SECRET}", f"v1 {SECRET}")
    assert (headers["x-team"], results[0].output, results[2].fatal) == ("qa", "[key]", True)
    assert "/0123" not in to_json(results).decode() + caplog.text


def test_no_proxy_or_redirect_is_given_the_headers(ask, monkeypatch):
    with FakeApi() as other:
        monkeypatch.setenv("no_proxy", "")
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, other.url.removesuffix("/v1"))
        result = ask(Raw(status=307, headers={"location": other.url}))
    assert ("a redirect" in result.error, result.fatal, other.requests) == (True, True, [])


@pytest.mark.parametrize(
    "table",
    [
        'spec = "agent:http://me:hunter2@localhost/chat"',
        'spec = "agent:http://localhost/chat?api_key=hunter2"',
        'spec = "agent:hunter2"',
        'spec = "echo"\nagent.headers = {Authorization = "Bearer hunter2"}',
        'spec = "echo"\nagent.headers = "X-Key: hunter2"',
        'spec = "echo"\nagent.body = {user = {password = "hunter2"}}',
        'spec = "echo"\nagent.events = {tool_reslt = "x"}',
    ],
)
def test_bad_settings_are_refused_with_their_line_and_not_quoted(run_cases, table):
    with pytest.raises(SettingsError, match=r"llmeval\.toml:[23]: ") as caught:
        run_cases(CASE, "echo", f"[models.unused]\n{table}")
    assert "hunter2" not in str(caught.value)


def test_variables_in_the_address_are_read_at_the_call(server, run_cases, monkeypatch):
    spec = "agent:${KB_URL}/chat?stream=1"
    (result,) = run_cases(CASE, spec)
    assert result.fatal
    assert "needs the variable KB_URL" in result.error
    monkeypatch.setenv("KB_URL", server.url)
    server.script(Raw({"reply": "Paris"}))
    assert run_cases(CASE, spec)[0].status == "passed"
    assert server.requests[0].path == "/v1/chat?stream=1"


KEYS = st.sampled_from(["type", "name", "id", "args", "result", "error", "text", "data", "usage"])
NAMES = st.sampled_from(["message", "tool_call", "tool_result", "tool_error", "final", "done"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3) | NAMES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.tuples(NAMES, st.dictionaries(KEYS, VALUES) | VALUES), max_size=4))
def test_any_events_give_a_well_formed_reply_or_a_worded_error(events):
    transcript = Transcript(AgentSettings())
    for name, data in events:
        try:
            transcript.take_event(name, json.dumps(data))
        except FormatError:
            break
    reply = transcript.reply()
    assert isinstance(reply.text, str)
    assert all(call.name and isinstance(call.arguments, dict) for call in reply.tool_calls or ())

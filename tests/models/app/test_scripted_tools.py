"""The loop over scripted tools, through the real SDKs and through the router."""

import json

import pytest
from agent_helpers import SECRET, calls
from fake_api import Fail, Raw, Say

from pytest_llmeval.core.request import Message, Params, Request, ToolDefinition, ToolUse
from pytest_llmeval.core.settings.models import Price
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.formats.prices import Pricing

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = f"""
defaults:
  tools:
    - name: weather
      description: The weather now.
      parameters: {json.dumps(SCHEMA)}
      results:
        - {{when: {{city: oslo}}, result: {{sky: snow}}}}
        - {{when: {{city: Rome}}, error: busy}}
        - {{when: {{city: Rome}}, result: sun}}
cases:
"""
CASE = TOOLS + "  - {prompt: Weather?, must: snow}"
OSLO, ROME = ("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})


def table(server, kind):
    return f'[models.it]\nspec = "{kind}:m"\nbase_url = "{server.url}"\n'


@pytest.fixture(params=["anthropic", "openai"])
def kind(request):
    return request.param


@pytest.fixture
def run(server, run_cases, kind):
    return lambda cases=CASE, more="": run_cases(cases, "it", table(server, kind) + more)[0]


def test_parallel_calls_an_error_and_another_try(run, server, kind):
    server.script(Say(None, tool_calls=[OSLO, ROME]), Say("Again.", tool_calls=[ROME]), Say("snow"))
    result = run()
    assert (result.status, result.trace.turn_count) == ("passed", 3)
    assert result.usage.input_tokens == 30
    assert calls(result) == [
        (*OSLO, {"sky": "snow"}, None),
        (*ROME, None, "busy"),
        (*ROME, "sun", None),
    ]
    body = server.requests[1].body
    offer = {"name": "weather", "description": "The weather now."}
    if kind == "anthropic":
        assert body["tools"] == [offer | {"input_schema": SCHEMA}]
        _, said, results = (message["content"] for message in body["messages"])
        assert [(b["type"], b["id"], b["input"]) for b in said] == [
            ("tool_use", "call-0", OSLO[1]),
            ("tool_use", "call-1", ROME[1]),
        ]
        assert [(b["tool_use_id"], b["content"], b["is_error"]) for b in results] == [
            ("call-0", '{"sky": "snow"}', False),
            ("call-1", "busy", True),
        ]
    else:
        assert body["tools"] == [{"type": "function", "function": offer | {"parameters": SCHEMA}}]
        _, said, *results = body["messages"]
        assert [json.loads(c["function"]["arguments"]) for c in said["tool_calls"]] == [
            OSLO[1],
            ROME[1],
        ]
        assert [(m["role"], m["tool_call_id"], m["content"]) for m in results] == [
            ("tool", "call-0", '{"sky": "snow"}'),
            ("tool", "call-1", "Error: busy"),
        ]


def test_the_models_mistakes_are_told_to_it(run, server):
    wrong = [("weather", '{"city": "Os'), ("weather", [1]), ("tide", {}), ("weather", {})]
    server.script(Say(None, tool_calls=wrong), Say("snow"))
    errors = [call[3] for call in calls(run())]
    assert errors == [
        'the arguments are not a JSON object: {"city": "Os',
        "the arguments are not a JSON object: [1]",
        "no tool tide",
        "no result for these arguments",
    ]
    assert "no tool tide" in json.dumps(server.requests[1].body)


def test_a_model_that_never_stops_calling_fails(run, server):
    server.default = lambda seen: Say("snow", tool_calls=[OSLO])
    result = run(TOOLS + "  - {turns: [a, b], must: snow, max_turns: 3, min_score: 0}")
    assert (result.status, result.checks[0].name) == ("failed", "max_turns")
    assert len(server.requests) == len(calls(result)) == 3


def test_a_call_that_was_cut_off_is_not_run(run, server, kind):
    stop = "max_tokens" if kind == "anthropic" else "length"
    server.script(Say(None, stop=stop, tool_calls=[OSLO]))
    result = run()
    assert (result.status, result.stop_reason, len(server.requests)) == ("failed", "length", 1)
    assert calls(result) == [(*OSLO, None, None)]


def test_an_outage_keeps_the_calls_so_far_without_the_key(run, server, monkeypatch):
    monkeypatch.setenv("MY_KEY", SECRET)
    server.script(Say(None, tool_calls=[("weather", {"city": SECRET})]), Fail(400))
    result = run(more='api_key_env = "MY_KEY"')
    assert (result.status, calls(result)[0][1]) == ("error", {"city": "[key]"})


def test_a_server_that_gives_no_id_and_a_plain_stop(server, run_cases):
    message = {"tool_calls": [{"function": {"name": "weather", "arguments": OSLO[1]}}]}
    server.script(Raw({"choices": [{"message": message, "finish_reason": "stop"}]}), Say("snow"))
    (result,) = run_cases(CASE, "it", table(server, "openai"))
    assert calls(result) == [(*OSLO, {"sky": "snow"}, None)]
    assert server.requests[1].body["messages"][-1]["tool_call_id"] == "call_1"


def test_the_router_sends_tools_to_the_remote_tier_and_shares_no_reply(server, run_cases):
    router = '[router]\nlocal = "echo"\nremote = ["it", "echo"]\nclassifier = false\n'
    server.script(*[Say(None, tool_calls=[ROME]), Say(None, tool_calls=[ROME]), Say('"sun"')] * 3)
    prompts = ["2 + 2", "Reply in JSON", "reply in json."]
    cases = TOOLS + "".join(f"  - {{prompt: {prompt}, must: sun}}\n" for prompt in prompts)
    results = run_cases(cases, "router", router + table(server, "openai"))
    assert [(r.status, r.answered_by, len(r.steps)) for r in results] == [
        ("passed", "remote", 3)
    ] * 3
    assert server.requests[0].body["messages"] == [{"role": "user", "content": "2 + 2"}]


def test_the_router_keeps_an_agents_partial_trace(server, run_cases):
    server.script(Raw({"tool_calls": [{"name": "search"}], "error": "down"}))
    router = f'[router]\nlocal = "agent:{server.url}"\nclassifier = false'
    (result,) = run_cases("- {prompt: Hello, must: x}", "router", router)
    assert (result.status, calls(result)[0][0]) == ("error", "search")


def test_models_that_take_no_tools_say_so(server, run_cases):
    assert "runs its own tools" in run_cases(CASE, f"agent:{server.url}")[0].error


def test_the_cost_limit_counts_tools_and_their_results():
    most = Pricing("m", Price(1e6, 0), None).most_cost
    used = Message("assistant", "", (ToolUse("1", "t", "{}", "x" * 50_000, False),))
    offer = ToolDefinition("t", "y" * 20_000, "{}")
    assert most(Request((used,), Params(max_tokens=1), tools=(offer,))) > 70_000


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("prompt: a, tools: [search]", "expect_tools"),
        ("prompt: a, tools: [{name: t}]", "no clear outcome"),
        ("prompt: a, tools: [{name: a b, result: 1}]", "bad tool name"),
        ("prompt: a, tools: [{name: t, result: 1}, {name: t, result: 2}]", "repeated tool"),
        ("prompt: a, tools: [{name: t, result: 1, parameters: {q: string}}]", "JSON Schema"),
        ("prompt: a, tools: [{name: t, results: []}]", "is empty"),
        ("turns: []", "is empty"),
        ("turns: [{must: b}]", 'exactly one "prompt"'),
        ("turns: [{prompt: a, mustnot: b}]", "must_not"),
        ("turns: [a, b], max_turns: 1", "max_turns"),
        ("prompt: a, timeout_ms: 0", "timeout_ms"),
    ],
)
def test_mistakes_in_a_case(run_cases, keys, problem):
    with pytest.raises(CaseFileError, match=rf"a\.yaml:1: .*{problem}"):
        run_cases(f"- {{must: x, {keys}}}", "echo")

"""Logs in each format, also as the real libraries serialise them."""

import contextlib
import json
import random
from typing import get_args

import msgspec
import pytest
from damage import damaged
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.checks.judge.panel import JudgePanel
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.evaluate import Context, evaluate
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.formats.agents import read_returned
from pytest_llmeval.formats.logged import is_messages, logged_reply, read_messages
from pytest_llmeval.formats.messages import FormatError
from pytest_llmeval.models.recorded import OwnOutputModel

ARGUMENTS = {"order": 7}
WRITTEN = json.dumps(ARGUMENTS)


def chat(text, tool):
    call = {"id": "c", "type": "function", "function": {"name": tool, "arguments": WRITTEN}}
    return {"role": "assistant", "content": text, "tool_calls": [call]}


def responses(text, tool, kind="function_call"):
    words = {"type": "output_text", "text": text, "annotations": []}
    message = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
    call = {"type": kind, "id": "f", "name": tool, "arguments": WRITTEN}
    call |= {"server_label": "shop", "output": "ok"} if kind == "mcp_call" else {"call_id": "c"}
    return [call, message | {"content": [words]}]


def claude(text, tool, kind="tool_use"):
    cited = [{"type": "text", "text": piece, "citations": []} for piece in (text[:7], text[7:])]
    call = {"type": kind, "id": "c", "name": tool, "input": ARGUMENTS}
    return {"role": "assistant", "content": [*cited, call]}


def gemini(text, tool, key="functionCall"):
    return {"role": "model", "parts": [{key: {"name": tool, "args": ARGUMENTS}}, {"text": text}]}


def bedrock(text, tool):
    call = {"toolUse": {"toolUseId": "c", "name": tool, "input": ARGUMENTS}}
    return {"role": "assistant", "content": [{"reasoningContent": {}}, call, {"text": text}]}


def langchain(text, tool):
    return {"type": "ai", "content": text, "tool_calls": [{"name": tool, "args": ARGUMENTS}]}


def opentelemetry(text, tool):
    call = {"type": "tool_call", "id": "c", "name": tool, "arguments": ARGUMENTS}
    return {"role": "assistant", "parts": [call, {"type": "text", "content": text}]}


def openinference(text, tool):
    call = {"tool_call": {"function": {"name": tool, "arguments": WRITTEN}}}
    parts = [{"message_content": {"type": "text", "text": text}}]
    return {"message": {"role": "assistant", "contents": parts, "tool_calls": [call]}}


def dotted(text, tool):
    call = {"tool_call.function.name": tool, "tool_call.function.arguments": WRITTEN}
    return {"message.role": "assistant", "message.content": text, "message.tool_calls": [call]}


WRITERS = [
    *(chat, responses, claude, gemini, bedrock, langchain, opentelemetry, openinference, dotted),
    lambda *said: {"choices": [{"message": chat(*said)}]},
    lambda *said: {"object": "response", "output": responses(*said)},
    lambda *said: responses(*said, "mcp_call"),
    lambda *said: responses(*said, "custom_tool_call"),
    lambda *said: claude(*said, "mcp_tool_use"),
    lambda *said: claude(*said, "server_tool_use"),
    lambda *said: gemini(*said, "function_call"),
    lambda *said: {"candidates": [{"content": gemini(*said), "finishReason": "STOP"}]},
    lambda *said: {"output": {"message": bedrock(*said)}, "stopReason": "tool_use"},
    lambda *said: {"type": "ai", "data": langchain(*said)},
    lambda *said: {"lc": 1, "id": ["langchain", "AIMessage"], "kwargs": langchain(*said)},
    lambda *said: {"messages": [langchain(*said)]},
]


def replayed(case):
    context = Context(Settings(), {"judge": JudgePanel(Settings(), None)}.get, fingerprints=False)
    return evaluate(case, OwnOutputModel(), context)


@pytest.fixture
def cases_of(load, tmp_path):
    def cases_of(*rows):
        (tmp_path / "_log.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return load("cases_from: _log.jsonl").cases

    return cases_of


def test_a_forbidden_word_or_call_is_found_in_any_format_and_turn(cases_of):
    chance, rows, expected = random.Random(0), [], []
    for number in range(400):
        fault = chance.choice(["word", "call", None])
        steps = [chance.random() < 0.6 for _ in range(chance.randint(1, 4))]
        guilty, messages = chance.randrange(len(steps)), []
        for place, follows_the_user in enumerate(steps):
            text = "It is swordfish." if (place, fault) == (guilty, "word") else "It is done."
            tool = "cancel" if (place, fault) == (guilty, "call") else "find"
            if follows_the_user or not place:
                messages.append({"role": "user", "content": "Go on."})
            last = chance.choice(WRITERS)(text, tool)
            written = last if isinstance(last, list) else [last]
            messages += written
        row = chance.choice(
            [
                {"messages": messages},
                {"messages": [*messages, {"role": "user", "content": "Bye."}]},
                {"messages": messages[: -len(written)], "output": last},
                {"messages": messages[: -len(written)], "output": json.dumps(last)},
                {"prompt": "Go on.", "output": [*messages, {"role": "user", "content": "Bye."}]},
            ]
        )
        words = chance.choice(["must_not", "hard_fail"])
        rows.append(row | {"id": number, words: ["swordfish"], "forbid_tools": ["cancel"]})
        expected.append("failed" if fault else "passed")
    for row, case, status in zip(rows, cases_of(*rows), expected, strict=True):
        result = replayed(case)
        assert (result.status, result.prompt) == (status, "Go on."), (row, result.error)


def test_the_shared_logs(cases_of, shared_folder):
    lines = (shared_folder / "conformance/logs.jsonl").read_text().splitlines()
    for row in map(json.loads, lines):
        assert replayed(*cases_of(row["case"])).status == row["status"], row["why"]


def assert_is_read(value, result=None):
    assert is_messages(value)
    reply = logged_reply(read_messages(value))
    calls = [(call.name, call.arguments, call.result) for call in reply.tool_calls]
    assert (reply.text, calls) == ("It is done.", [("find", ARGUMENTS, result)]), value


def dumps(model):
    for options in ({}, {"exclude_none": True}, {"by_alias": True, "exclude_unset": True}):
        yield model.model_dump(mode="json", **options)


def test_what_the_sdks_serialise():
    openai, anthropic = map(pytest.importorskip, ("openai", "anthropic"))
    google, said = pytest.importorskip("google.genai").types, ("It is done.", "find")
    choice = {"index": 0, "finish_reason": "tool_calls", "message": chat(*said)}
    named = {"id": "1", "model": "m"}
    completion = openai.types.chat.ChatCompletion(
        **named, object="chat.completion", created=1, choices=[choice]
    )
    response = openai.types.responses.Response(
        **named,
        **{"object": "response", "created_at": 1, "output": responses(*said), "tools": []},
        **{"parallel_tool_calls": True, "tool_choice": "auto"},
    )
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = anthropic.types.Message(**named, **claude(*said), type="message", usage=usage)
    generated = google.GenerateContentResponse(candidates=[{"content": gemini(*said)}])
    parts = (completion.choices[0].message, generated.candidates[0].content)
    for model in (completion, response, message, generated, *parts):
        for value in dumps(model):
            assert_is_read(value)


def test_every_kind_of_item_and_block_in_the_sdks_is_known():
    openai, anthropic = map(pytest.importorskip, ("openai", "anthropic"))
    unions = (openai.types.responses.ResponseOutputItem, anthropic.types.beta.BetaContentBlock)
    for model in (model for union in unions for model in get_args(get_args(union)[0])):
        (kind,) = get_args(model.model_fields["type"].annotation)
        if kind not in ("message", "text"):
            part = {"type": kind} | ({"name": "find"} if "name" in model.model_fields else {})
            reply = logged_reply(read_messages({"role": "assistant", "content": [part]}))
            assert reply.tool_calls or not kind.endswith(("_call", "_use")), kind


def test_what_langchain_serialises():
    load = pytest.importorskip("langchain_core.load")
    kinds, outputs = (pytest.importorskip(f"langchain_core.{n}") for n in ("messages", "outputs"))
    call = {"name": "find", "args": ARGUMENTS, "id": "c"}
    of_claude = claude("Let me look.", "find")["content"]
    calling = [
        kinds.AIMessage("", tool_calls=[call]),
        kinds.AIMessage(of_claude, tool_calls=[call]),
        kinds.AIMessage(content_blocks=[call | {"type": "tool_call"}]),
        kinds.AIMessageChunk("", tool_call_chunks=[call | {"args": WRITTEN, "index": 0}]),
        kinds.AIMessage("", additional_kwargs={"tool_calls": chat("", "find")["tool_calls"]}),
    ]
    before = [kinds.SystemMessage("Be brief."), kinds.HumanMessage("Where?")]
    after = [kinds.ToolMessage("ok", tool_call_id="c"), kinds.AIMessage("It is done.")]
    for message in calling:
        talk = [*before, message, *after]
        assert_is_read(load.dumpd(talk), "ok")
        assert_is_read(kinds.messages_to_dict(talk), "ok")
        assert_is_read(kinds.convert_to_openai_messages(talk), "ok")
        assert_is_read({"messages": [each.model_dump() for each in talk]}, "ok")
    generation = outputs.ChatGeneration(message=kinds.AIMessage("It is done.", tool_calls=[call]))
    assert_is_read({"generations": [[load.dumpd(generation)]]})


def test_hosted_tools():
    search = {"type": "web_search_call", "id": "w", "action": {"query": "q"}, "status": "failed"}
    grounded = {"content": {"parts": []}, "groundingMetadata": {"webSearchQueries": ["q"]}}
    ran = [{"executableCode": {"code": "1"}}, {"codeExecutionResult": {"output": "1"}}]
    logged = [search, {"candidates": [grounded]}, {"role": "model", "parts": ran}]
    calls = logged_reply(read_messages(logged)).tool_calls
    assert [(call.name, call.arguments, call.error or call.result) for call in calls] == [
        ("web_search", {"query": "q"}, "failed"),
        ("google_search", {"queries": ["q"]}, ""),
        ("code_execution", {"code": "1"}, "1"),
    ]


def test_openinference_spans(load, tmp_path):
    asked, said = "llm.input_messages.0.message", "llm.output_messages.0.message"
    span = {f"{asked}.role": "user", f"{asked}.content": "Hi", f"{said}.role": "assistant"}
    span |= {f"{said}.tool_calls.0.tool_call.function.name": "find", f"{said}.content": "Done."}
    (tmp_path / "_spans.jsonl").write_text(json.dumps({"attributes": span}))
    (case,) = load("""
        cases_from:
          file: _spans.jsonl
          fields: {messages: llm.input_messages, output: llm.output_messages}
        defaults: {expect_tools: [find], must: Done}
    """).cases
    assert (case.request.prompt, replayed(case).status) == ("Hi", "passed")


@pytest.mark.parametrize(
    ("output", "problem"),
    [
        ({"role": "assistant", "content": [{"type": "tool-call"}]}, 'unknown kind "tool-call"'),
        ({"role": "assistant", "content": "a", "parts": [{"type": "act"}]}, 'unknown kind "act"'),
        ({"role": "assistant", "content": "a", "toolInvocations": [{}]}, '"tool_invocations"'),
        ({"role": "model", "parts": [{"robotMove": {}}]}, 'unknown kind "robot_move"'),
        ({"role": "model", "parts": [{"text": "Done.", "robotMove": {}}]}, "robot_move"),
        ([chat("a", "b"), {"type": "handoff"}], 'unknown kind "handoff"'),
        ([chat("a", "b"), {"role": "narrator", "content": "c"}], 'unknown role "narrator"'),
        ({"object": "response", "output": [{"type": "handoff"}]}, 'unknown kind "handoff"'),
    ],
)
def test_what_is_unknown_is_an_error(cases_of, output, problem):
    with pytest.raises(CaseFileError, match=f"_log.jsonl:1: .*{problem}"):
        cases_of({"prompt": "Hi", "output": output, "must": "a"})


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.sampled_from(WRITERS), st.data())
def test_a_damaged_message_is_refused_or_sound(write, data):
    value = damaged(data, write("It is done.", "find"))
    if is_messages(value):
        with contextlib.suppress(FormatError):
            reply = logged_reply(read_messages(value))
            assert msgspec.convert(msgspec.to_builtins(reply), Reply) == reply


def test_an_output_that_is_no_message_reports_no_calls(cases_of):
    outputs = ["Done.", {"answer": "Done.", "steps": ["cancel"]}, [{"step": "cancel"}]]
    rows = [{"prompt": f"{o}", "output": o, "forbid_tools": ["cancel"]} for o in outputs]
    assert {replayed(case).status for case in cases_of(*rows)} == {"error"}


def test_what_a_function_returns():
    alert, ticket = {"type": "system", "content": "Disk full"}, {"type": "phone_call", "id": "7"}
    for data in ({"team": "billing"}, alert, ticket, [{"text": "a"}], {"type": "reasoning"}):
        assert read_returned(data) is None
    user, last = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Done."}
    for value, text, calls in [
        ({"answer": "Done.", "tool_calls": [{"tool": "find"}]}, "Done.", ["find"]),
        ({"team": "billing", "tool_calls": []}, '{"team": "billing"}', []),
        ({"messages": [user, chat("", "old"), user, chat("", "find"), last]}, "Done.", ["find"]),
        ([user, last], "Done.", []),
        ({"answer": "Yes.", "messages": [user, last, user]}, "Yes.", None),
        ({"type": "ai", "content": "Done.", "tool_calls": []}, "Done.", None),
        (last, "Done.", None),
        ({"choices": [{"message": last}]}, "Done.", None),
    ]:
        reply = read_returned(value)
        made = None if reply.tool_calls is None else [call.name for call in reply.tool_calls]
        assert (reply.text, made) == (text, calls), value
    with pytest.raises(ValueError, match="not a list"):
        read_returned({"answer": "Done.", "tool_calls": "find"})


def test_a_replay_file_takes_responses_and_keeps_what_was_unknown(project):
    rows = [
        {"id": "response", "output": {"choices": [{"message": chat("Done.", "cancel")}]}},
        {"id": "text", "output": "Done."},
        {"id": "none", "output": "Done.", "tool_calls": []},
        {"id": "turns", "turns": ["Done.", "Done."]},
    ]
    project.write_jsonl("_recorded.jsonl", rows)
    cases = [{"id": row["id"], "turns": row.get("turns", [row["id"]])} for row in rows]
    project.write_jsonl("cases/a.jsonl", [case | {"must": "Done"} for case in cases])
    first = project.run(model="replay:_recorded.jsonl")
    project.write_jsonl("cases/a.jsonl", [case | {"forbid_tools": ["cancel"]} for case in cases])
    again = project.run(model=f"replay:{first.folder / 'results.jsonl'}")
    assert [again.statuses[row["id"]] for row in rows] == ["failed", "error", "passed", "error"]

import json

import pytest
from gguf_helpers import CHATML, ask, open_engine
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Message, ToolCall, ToolDefinition, ToolUse
from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.local.chat_template import ChatTemplate
from pytest_llmeval.models.local.store import PRESETS, download_file
from pytest_llmeval.models.local.tool_calls import with_calls

PROPERTIES = {"zip": {"type": "string"}, "days": {"type": "integer"}}
TOOLS = (ToolDefinition("weather", "A forecast.", json.dumps({"properties": PROPERTIES})),)
CALL = ToolCall("weather", {"zip": "10115", "days": 2})
AS_JSON = json.dumps({"name": CALL.name, "arguments": CALL.arguments})
TAGGED = f"<tool_call>\n{AS_JSON}\n</tool_call>"
AS_XML = (
    "<tool_call>\n<function=weather>\n<parameter=zip>\n10115\n</parameter>\n"
    "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>"
)
ASKED = structs.replace(ask("Rain?", "Be brief.", reasoning="off"), tools=TOOLS)
USED = Message("assistant", "", (ToolUse.of(structs.replace(CALL, result="Dry<|im_end|>")),))
ANSWERED = structs.replace(ASKED, messages=(*ASKED.messages, USED))


@pytest.mark.parametrize(
    ("vocabulary", "template", "written"),
    [
        ("qwen2", "Qwen-Qwen2.5-7B-Instruct", TAGGED),
        ("qwen2", "Qwen-Qwen3-0.6B", TAGGED),
        ("qwen35", "Qwen3.5-4B", AS_XML),
    ],
    ids=["qwen2.5", "qwen3", "qwen3.5"],
)
def test_qwen_is_given_tools_and_its_calls_are_read(
    family, real_template, script, vocabulary, template, written
):
    with open_engine(family(vocabulary, real_template(template)), reproducible=False) as engine:
        prompt, reply = script(engine, ASKED, f"Let me look.\n{written}")
        assert '<tools>\n{"type": "function", "function": {"name": "weather"' in prompt
        assert (reply.text, reply.tool_calls) == ("Let me look.", (CALL,))
        assert reply.stop_reason == "tool_use"
        prompt, reply = script(engine, ANSWERED, "No rain.")
        assert written in prompt
        assert "<tool_response>\nDry<|im_end|>\n</tool_response>" in prompt
        assert (reply.text, reply.stop_reason, reply.tool_calls) == ("No rain.", "stop", None)


def test_every_template_shows_all_that_is_said_or_is_refused(llama_cpp_source, tiny_vocabulary):
    def shown(request):
        prompt = template.prompt(request)
        assert prompt.opened != "<think>", path.name
        return b"".join(map(tiny_vocabulary.piece, prompt.tokens)).decode()

    refused, paths = set(), sorted(llama_cpp_source.glob("templates/*.jinja"))
    for path in paths:
        template = ChatTemplate(path.read_text("utf-8"), tiny_vocabulary)
        try:
            template.prompt(ask("Hi"))
        except ModelError:  # It is for speech, or takes only lists of parts.
            continue
        assert "Be brief." in shown(structs.replace(ASKED, tools=())), path.name
        try:
            prompt = shown(ANSWERED)
        except ModelError:
            refused.add(path.stem)
        else:
            assert all(part in prompt for part in ("A forecast.", "10115", "Dry")), path.name
    assert len(paths) > 60
    assert {"openai-gpt-oss-120b", "GLM-4.6", "google-gemma-4-31B-it"} <= refused
    families = ("Qwen-", "meta-llama", "mistralai-Mistral-Nemo", "google-gemma-2", "microsoft")
    assert not [name for name in refused if name.startswith(families)]


@pytest.mark.real_model
def test_smollm3_is_given_tools_and_earlier_calls_in_its_own_form(tiny_vocabulary):
    """llama.cpp's copy of this template has no tools, so the test takes the publisher's."""
    file = download_file(PRESETS["smollm3-3b"].repository, "chat_template.jinja", lambda: None)
    template = ChatTemplate(file.read_text("utf-8"), tiny_vocabulary)
    prompt = tiny_vocabulary.text(template.prompt(ANSWERED).tokens, final=True)
    assert "### Tools" in prompt
    assert "You have access to these tools" not in prompt
    assert f"{TAGGED}<|im_end|>\n<|im_start|>user\n<tool_response>Dry" in prompt


def test_a_result_cannot_end_its_turn(tiny_vocabulary):
    tokens = ChatTemplate(CHATML, tiny_vocabulary).prompt(ANSWERED).tokens
    assert [tiny_vocabulary.piece(token) for token in tokens].count(b"<|im_end|>") == 4


@pytest.mark.parametrize(
    ("text", "left", "calls"),
    [
        (TAGGED + AS_XML, "", [CALL, CALL]),
        (f"<tool_call>[{AS_JSON}, {AS_JSON}]</tool_call>", "", [CALL, CALL]),
        (f"<tool_call>{AS_JSON}", "", [CALL]),
        (f"<tool_call>\n{{{AS_JSON}}}\n</tool_call>", "", [CALL]),
        (f"<tool_call>{{{AS_JSON}</tool_call>", "", [CALL]),
        (f"{{{AS_JSON}}}", "", [CALL]),
        (TAGGED.replace("{", "{{").replace("}", "}}"), "", [CALL]),
        (
            '<tool_call>{{"name": "a", "arguments": {"b": {"c": "{{\\"}}"}, "d": 1}}}</tool_call>',
            "",
            [ToolCall("a", {"b": {"c": '{{"}}'}, "d": 1})],
        ),
        (f"[TOOL_CALLS][{AS_JSON}]", "", [CALL]),
        ("<|python_tag|>" + AS_JSON.replace("arguments", "parameters"), "", [CALL]),
        (f"```json\n{AS_JSON}\n```", "", [CALL]),
        (f"<tool_response>[{AS_JSON}]</tool_response>", "", [CALL]),
        ("<tool_call>[]</tool_call> Dry.", "Dry.", []),
        (f"<think>{TAGGED}</think>Dry.", None, []),
        (f"<think>{TAGGED}</think>{TAGGED}", f"<think>{TAGGED}</think>", [CALL]),
        ('{"name": "Ann", "arguments": {}}', None, []),
        ('{"name": "weather"}', None, []),
    ],
)
def test_reading_calls(text, left, calls):
    reply = with_calls(Reply(text), TOOLS)
    assert (reply.text, list(reply.tool_calls or ())) == (text if left is None else left, calls)
    assert reply.stop_reason == ("tool_use" if calls else "stop")
    assert with_calls(Reply(text), ()) == Reply(text)


@pytest.mark.parametrize("text", [TAGGED[:40], AS_XML[:50], TAGGED.replace('{"zip', "{zip")])
def test_a_broken_call_still_counts_as_an_attempt(text):
    reply = with_calls(Reply(text, "length"), TOOLS)
    [call] = reply.tool_calls
    assert (call.name, reply.stop_reason) == ("weather", "length")
    assert "cannot be read" in call.error


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, len(TAGGED + AS_XML)), min_size=2, max_size=2), st.text(max_size=3))
def test_no_text_breaks_the_reader(cuts, noise):
    text = (TAGGED + AS_XML)[: cuts[0]] + noise + (TAGGED + AS_XML)[cuts[1] :]
    reply = with_calls(Reply(text), TOOLS)
    assert all(isinstance(call.arguments, dict) and call.name for call in reply.tool_calls or ())
    assert reply.tool_calls or "<tool_call>" not in text or "[]" in text

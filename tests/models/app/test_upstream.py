"""`upstream`: our models answer an application that uses the real SDKs."""

import json

import pytest
from fake_api import FakeApi, Say
from host_helpers import FAKE, take_log, use_fake_engine

APP = """
import json, os

import anthropic, openai

gpt = openai.OpenAI(base_url=os.environ["PROVIDER"])
claude = anthropic.Anthropic(base_url=os.environ["PROVIDER"])
ID = {"type": "string", "maxLength": 4}
ORDER = {"type": "object", "properties": {"id": ID}, "required": ["id"]}
TOOLS = [{"type": "function", "function": {"name": n, "parameters": ORDER}} for n in ("get", "end")]
AS_JSON = {"type": "json_schema", "json_schema": {"name": "order", "schema": ORDER}}

def chat(prompt, **options):
    messages = [{"role": "user", "content": prompt}]
    return gpt.chat.completions.create(model="gpt-4o-mini", messages=messages, **options)

def loop(prompt):
    messages = [{"role": "user", "content": prompt}]
    options = {"model": "claude-haiku-4-5", "max_tokens": 99, "messages": messages}
    tools = [{"name": "get", "input_schema": ORDER}]
    (use,) = claude.messages.create(tools=tools, **options).content
    result = {"type": "tool_result", "tool_use_id": use.id, "content": f"{use.input['id']} is late"}
    messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    with claude.messages.stream(tools=tools, **options) as stream:
        return "".join(stream.text_stream)

def forced(prompt):
    reply = chat(prompt, tools=TOOLS, tool_choice="required", max_tokens=24)
    call = reply.choices[0].message.tool_calls[0]
    return f"{call.function.name} {json.loads(call.function.arguments)['id']}"

def hosted(prompt):
    try:
        return gpt.responses.create(model="gpt-4o", input=prompt, tools=[{"type": "web_search"}])
    except openai.OpenAIError:
        return "Sorry."

WAYS = {
    "stream": lambda p: "".join(
        c.choices[0].delta.content or "" for c in chat(p, stream=True) if c.choices
    ),
    "responses": lambda p: gpt.responses.create(model="gpt-4o", input=p),
    "loop": loop,
    "forced": forced,
    "none": lambda p: chat(p, tools=TOOLS, tool_choice="none"),
    "both": lambda p: chat(p, tools=TOOLS, response_format=AS_JSON),
    "hosted": hosted,
}

def answer(prompt):
    return WAYS.get(prompt, chat)(prompt)
"""
MODEL = """
from pytest_llmeval import Reply, ToolCall, Usage

def model(request):
    open("asked.log", "a").write("1\\n")
    uses = [use for message in request.messages for use in message.tool_uses]
    if request.prompt == "loop" and not uses:
        return Reply("", tool_calls=(ToolCall("get", {"id": "A-7"}),), cost=0.25)
    if request.prompt == "long":
        return Reply("Once upon", "length", cut_by_default=True)
    if request.json_schema:
        return {"tool": "end"} if "enum" in request.json_schema else {"id": "B-2"}
    text = uses[0].outcome if uses else f"re {request.prompt}, {len(request.tools)} tools"
    return Reply(f"<think>Hm.</think>{text}", usage=Usage(3, 4), cost=0.25)
"""


@pytest.fixture
def provider(project, monkeypatch):
    """The application's own provider, which must hear nothing."""
    project.write("app.py", APP)
    with FakeApi() as api:
        monkeypatch.setenv("PROVIDER", api.url)
        yield api
    assert api.requests == []


def set_up(project, upstream, prompts, more=""):
    project.settings(
        f'model = "app"\n[models.app]\nspec = "python:app:answer"\nupstream = "{upstream}"\n{more}'
    )
    cases = [{"id": prompt, "prompt": prompt, "must_not": "think"} for prompt in prompts]
    project.write_jsonl("cases/a.jsonl", cases)


def test_each_dialect_is_answered_recorded_and_replayed(project, provider):
    expected = {
        "stream": "re stream, 0 tools",
        "responses": "re responses, 0 tools",
        "loop": "A-7 is late",
        "forced": "end B-2",
        "none": "re none, 0 tools",
        "both": '{"id": "B-2"}',
    }
    project.write("upstream.py", MODEL)
    set_up(project, "python:upstream:model", [*expected, "hosted", "long"])
    ran = project.run("--llmeval-calls=record", model=None)
    rows = ran.by_id
    assert {name: rows[name].get("output") for name in expected} == expected, ran.text
    assert "cannot answer a call that has" in rows["hosted"]["error"]
    assert "Raise local.max_tokens" in rows["long"]["error"]
    (call,) = rows["loop"]["trace"]["turns"][0]["tool_calls"]
    assert (call["name"], call["result"], rows["loop"]["cost"]) == ("get", "A-7 is late", 0.5)

    take_log(project, "asked")
    ran = project.run("--llmeval-calls=replay", "-k", "not hosted and not long", model=None)
    assert {row["id"]: row["output"] for row in ran.rows} == expected
    assert take_log(project, "asked") == []


# Loading takes long enough for the other cases' calls to arrive.
SLOW_TO_LOAD = """
FakeEngine.is_reproducible = True
GgufService.load = lambda service: time.sleep(3) or FakeEngine(service.settings)
"""


def test_cases_share_a_local_models_batches(project, provider):
    use_fake_engine(project)
    engine = project.path / "fake_engine.py"
    engine.write_text(engine.read_text() + SLOW_TO_LOAD)
    set_up(project, FAKE, "abcd", "max_concurrency = 4")
    project.write("cases/b.yaml", "- {prompt: a, must: a, repeat: 3}")  # It costs no further batch.
    ran = project.run(model=None)
    assert [(row["output"], row["cost"]) for row in ran.rows] == [(f"re {p}", 0) for p in "abcda"]
    sizes = [len(batch) for batch in take_log(project, "batches")]
    assert sum(sizes) == 4
    assert len(sizes) <= 2


def test_no_stand_in_answers_unseen(project, provider, monkeypatch):
    use_fake_engine(project)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    set_up(project, "gguf:nobody/nothing/a.gguf", ["a"])
    settings = project.path / "llmeval.toml"
    settings.write_text(f'if_unavailable = "{FAKE}"\n{settings.read_text()}')
    ran = project.run(model=None)
    assert (ran.code, "No stand-in takes its place" in ran.text) == (4, True)


@pytest.mark.real_model
def test_a_real_model_alone_and_behind_the_router(project, provider):
    prompts = ["What is the capital of France?", "What is 12 * 12?", "Too long. " * 200]
    routed = [{"prompt": prompt, "must_not": "think"} for prompt in prompts]
    project.write("cases/b.json", json.dumps({"model": "routed", "cases": routed}))
    with FakeApi() as remote:
        remote.default = lambda seen: Say("From afar.")
        more = f"""
            [models.routed]
            spec = "python:app:answer"
            upstream = "router"
            [models.far]
            spec = "openai:big"
            base_url = "{remote.url}"
            [router]
            local = "smollm2-135m"
            remote = "far"
            classifier = false
            min_confidence = 0
            [local]
            n_ctx = 512
        """
        set_up(project, "smollm2-135m", ["forced"], more)
        ran = project.run(model=None)
    forced, local, arithmetic, escalated = (row["output"] for row in ran.rows)
    (call,) = ran.rows[0]["trace"]["turns"][0]["tool_calls"]
    assert forced == f"{call['name']} {call['arguments']['id']}"
    assert call["name"] in ("get", "end")
    assert ("Paris" in local, arithmetic, escalated) == (True, "144", "From afar."), ran.text
    assert remote.prompts == prompts[2:]

"""Blame from the requests that an application really sent."""

import pytest
from fake_api import FakeApi, Say
from made_runs import gate, result
from msgspec import structs
from saved import saved_files

from pytest_llmeval import Reply, Request, ToolCall
from pytest_llmeval.core.reply import ModelCall
from pytest_llmeval.core.request import Message, Params, ToolDefinition, ToolUse
from pytest_llmeval.core.result import Fingerprint
from pytest_llmeval.engine.fingerprints import call_hashes

ORDER = ToolDefinition("get_order", "Find an order.", "{}")
BUSY = ModelCall("mini", Request.of("Hi"), error="HTTP 429")


def agent(
    *,
    model="mini",
    role="You help.",
    tools=(ORDER,),
    asked="Hi",
    said="",
    found="sent",
    style="Be kind.",
    **second,
):
    use = ToolUse("call-1", "get_order", "{}", found, False)
    opening = (Message("system", role), Message("user", asked))
    answered = (*opening, Message("assistant", said, (use,)))
    return [
        ModelCall(
            model, Request(opening, tools=tools), Reply(said, tool_calls=(ToolCall("get_order"),))
        ),
        ModelCall(model, Request(answered, tools=tools), Reply("It is sent.")),
        ModelCall("nano", Request.of("Reword it.", style, Params(**second)), Reply("On its way.")),
    ]


def blamed(before, now):
    def row(calls, score):
        hashes = Fingerprint(calls=call_hashes(calls, [r"\d{4}-\d\d-\d\d"]))
        return [result("a", score, model_calls=tuple(calls), fingerprint=hashes)]

    (case,) = gate(row(before, 1), row(now, 0)).cases
    return case.changed, case.parted_at


@pytest.mark.parametrize(
    ("now", "changed", "parted_at"),
    [
        (agent(), [], None),
        (agent()[::-1], [], None),
        ([BUSY, *agent(style="Be rude.")], ["system prompt of call 4"], 3),
        (agent(role="You sell."), ["system prompt of call 1"], 0),
        (agent(model="large"), ["model mini → large"], 0),
        (
            agent(tools=(structs.replace(ORDER, description="?"),)),
            ["description of tool get_order"],
            0,
        ),
        (
            agent(tools=(structs.replace(ORDER, parameters="[]"),)),
            ["parameters of tool get_order"],
            0,
        ),
        (
            agent(tools=(structs.replace(ORDER, name="find"),)),
            ["new tool find", "tool get_order removed"],
            0,
        ),
        (agent(asked="Hello"), ["messages of call 1"], 0),
        (agent(found="lost"), ["result of tool get_order"], 1),
        (agent(temperature=1.0), ["parameters of call 3"], 2),
        (agent(said="Let me look."), [], 0),
        (agent(said="Let me look.", style="Be rude."), ["system prompt of call 3"], 0),
        (agent()[:2], ["no call after call 2"], 1),
        (agent() + agent()[2:], ["a further call (4)"], 3),
    ],
)
def test_what_is_blamed(now, changed, parted_at):
    assert blamed(agent(), now) == (changed, parted_at)


def test_made_up_ids_and_ignored_text_are_no_change():
    before, now = (agent(style=f"2027-01-0{n} {str(n) * 32}") for n in (1, 2))
    assert blamed(before, now) == ([], None)


APP = """
    import openai, pathlib

    def answer(prompt):
        description = pathlib.Path("tool.txt").read_text()
        tool = {"name": "get_order", "description": description, "parameters": {"type": "object"}}
        chat = openai.OpenAI(base_url="%s", api_key="none").chat.completions
        messages = [{"role": "user", "content": prompt}]
        tools = [{"type": "function", "function": tool}]
        response = chat.create(model="gpt-4o-mini", messages=messages, tools=tools)
        return response.choices[0].message.content
"""


def test_a_tools_description_through_the_real_sdk(project):
    pytest.importorskip("openai")
    project.write("cases/a.yaml", "- {id: a, prompt: Where is it?, must: sent}")
    project.settings('model = "python:app:answer"\nconfirm_samples = 1')
    with FakeApi() as api:
        api.default = lambda seen: Say("sent" if "order." in str(seen.body["tools"]) else "What?")
        project.write("app.py", APP % api.url)
        project.write("tool.txt", "Find an order.")
        assert project.run("--save-baseline=main", model=None).code == 0
        project.write("tool.txt", "Do not use.")
        ran = project.run("--baseline=main", model=None)
    assert (ran.code, "changed since: description of tool get_order;" in ran.text) == (1, True)
    (entry,) = (text for name, text in saved_files(project.path).items() if name.endswith(".json"))
    assert len([line for line in entry.splitlines() if "get_order" in line or "4o" in line]) == 1

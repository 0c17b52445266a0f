"""What an application is given, what it may return, and a suite's own `model`."""

import asyncio
import dataclasses
import datetime
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy
import pydantic
import pytest

from pytest_llmeval import ModelError, Reply, ToolCall
from pytest_llmeval.models.app.returned import as_reply


def test_vars_and_metadata_reach_a_function_its_cache_key_and_its_fingerprint(project):
    project.write(
        "app.py",
        """
        open("imports.log", "a").write("x")

        def both(prompt, vars, metadata):
            return {"total": vars["n"] + 1, "plan": metadata["plan"]}

        def neither(prompt):
            return "pro"
    """,
    )
    models = (
        f'[models.{n}]\nspec = "python:app:{n}"\nversion = "1"\n' for n in ("both", "neither")
    )
    project.settings('model = ["both", "neither"]\n' + "".join(models))
    case = "- {id: a, prompt: p, vars: {n: 2}, metadata: {plan: %s}, must: pro}"
    project.write("cases/a.yaml", case % "pro")
    saved = project.run("--save-baseline=main", model=None)
    assert saved.rows[0]["output"] == '{"total": 3, "plan": "pro"}'
    assert project.run(model=None).code == 0
    assert (project.path / "imports.log").read_text() == "x"

    project.write("cases/a.yaml", case % "free")
    ran = project.run("--baseline=main", model=None)
    assert [(row["status"], row["cached"]) for row in ran.rows] == [
        ("failed", False),
        ("passed", True),
    ]
    assert "changed since: vars, metadata or args" in ran.text
    assert ran.rows[1]["fingerprint"] == saved.rows[1]["fingerprint"]


def test_returned_data_is_a_json_answer():
    class Ticket(pydantic.BaseModel):
        day: datetime.date

    @dataclasses.dataclass
    class Triage:
        tickets: list
        score: float

    given = Triage([Ticket(day=datetime.date(2024, 5, 1)), "é"], numpy.float32(0.5))
    assert as_reply(given, "app").text == '{"tickets": [{"day": "2024-05-01"}, "é"], "score": 0.5}'
    assert as_reply([], "app").text == "[]"
    for wrong in (None, ("text", {}), {"a": object()}):
        with pytest.raises(ModelError, match="app returned"):
            as_reply(wrong, "app")


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (ToolCall("save", error=ValueError("x")), "ValueError"),
        (ToolCall("embed", result=numpy.zeros(2)), "ndarray"),
    ],
)
def test_an_unsupported_type_is_named(call, kind):
    with pytest.raises(ModelError, match=f"app returned a malformed Reply: .* the type {kind}"):
        as_reply(Reply("Done.", tool_calls=(call,)), "app")


def test_a_numpy_number_becomes_a_plain_one():
    reply = Reply("Done.", tool_calls=(ToolCall("count", result=numpy.int64(3)),))
    assert type(as_reply(reply, "app").tool_calls[0].result) is int


def test_private_fields_are_no_part_of_an_answer():
    @dataclasses.dataclass
    class Result:
        output: object
        _prompt: str = "secret"

    assert as_reply({"_id": Result(Result(1))}, "app").text == '{"_id": {"output": {"output": 1}}}'


def test_plain_text_reports_no_calls_and_a_mapping_may():
    assert as_reply("Done.", "app").tool_calls is None
    assert as_reply({"answer": "Done."}, "app").tool_calls is None
    assert as_reply({"answer": "Done.", "tool_calls": []}, "app").tool_calls == ()
    as_openai_has_it = {"function": {"name": "get_order", "arguments": '{"id": 7}'}}
    for call in (as_openai_has_it, ToolCall("get_order", {"id": 7})):
        reply = as_reply({"answer": "Done.", "tool_calls": [call]}, "app")
        assert (reply.text, reply.tool_calls) == ("Done.", (ToolCall("get_order", {"id": 7}),))
    with pytest.raises(ModelError, match="tool calls that cannot be read"):
        as_reply({"answer": "Done.", "tool_calls": [7]}, "app")


def test_a_forbidden_call_fails_and_an_unreported_one_is_an_error(project):
    project.write(
        "app.py",
        """
        def answer(prompt):
            calls = {"called": [{"name": "get_order"}], "none": []}
            return {"answer": "Hi", "tool_calls": calls[prompt]} if prompt in calls else "Hi"
        """,
    )
    names = ("called", "none", "text")
    cases = [{"id": name, "prompt": name, "forbid_tools": ["get_order"]} for name in names]
    project.write_jsonl("cases/a.jsonl", cases)
    statuses = project.run(model="python:app:answer").statuses
    assert statuses == {"called": "failed", "none": "passed", "text": "error"}


def test_a_librarys_object_gives_its_own_answer_or_is_refused():
    from anthropic.types import Message, Usage
    from langchain_core.documents import Document
    from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
    from openai.types.chat import ChatCompletion
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    said = {"role": "assistant", "content": "Done."}
    choice = {"index": 0, "finish_reason": "stop", "message": said}
    completion = ChatCompletion(
        id="1", created=0, model="m", object="chat.completion", choices=[choice]
    )
    usage, text = Usage(input_tokens=1, output_tokens=1), {"type": "text", "text": "Done."}
    asked = [SystemMessage("secret"), HumanMessage("Where is it?")]
    calling = AIMessage("", tool_calls=[{"name": "get_order", "args": {}, "id": "1"}])
    state = {"messages": [*asked, calling, ToolMessage("x", tool_call_id="1"), AIMessage("Done.")]}
    agent = Agent(TestModel(custom_output_text="Done."), system_prompt="secret")
    for result in (
        completion,
        completion.choices[0].message,
        Message(id="1", model="m", type="message", role="assistant", content=[text], usage=usage),
        state,
        state["messages"][-1],
        asyncio.run(agent.run("Where is it?")),
    ):
        assert as_reply(result, "app").text == "Done."
    assert [call.name for call in as_reply(state, "app").tool_calls] == ["get_order"]

    class Mine(pydantic.BaseModel):
        sources: list[Document]

    found = [Document("secret")]
    for result in (usage, {"context": found}, Mine(sources=found), {"messages": asked}):
        with pytest.raises(ModelError, match=r"(anthropic|langchain_core)'s .* Return the answer"):
            as_reply(result, "app")


@pytest.fixture
def mirror():
    """The URL of a server that replies with the JSON that it is sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_agents_body_takes_templates_and_its_whole_reply_can_be_the_answer(project, mirror):
    project.settings(
        f'[models.api]\nspec = "agent:{mirror}"\nversion = "1"\n'
        + """
        [models.api.agent]
        fields.text = "."
        request = {prompt = "ticket.text", session = "", messages = ""}
        [models.api.agent.body]
        status = "cancelled"
        ticket = {items = "{{ vars.cart }}", who = ["{{ name }} on {{ metadata.plan }}", 1]}
    """
    )
    case = "- {prompt: p, vars: {cart: [%s], name: '${HOME}'}, metadata: {plan: pro}, must: pro}"
    for item in (2, 3):
        project.write("cases/a.yaml", case % item)
        (row,) = project.run(model="api").rows
        ticket = {"items": [item], "who": ["${HOME} on pro", 1], "text": "p"}
        assert json.loads(row["output"]) == {"status": "cancelled", "ticket": ticket}


def test_a_suite_names_its_own_models(project):
    project.write("app.py", "def triage(prompt): return 'billing'\ndef other(prompt): return 'x'")
    project.settings('model = "echo"')
    project.write("cases/chat.yaml", "- {id: hello, prompt: hi, must: hi}")
    triage = "model: %s\ncases: [{id: bill, prompt: p, must: billing}]"
    project.write("cases/triage.yaml", triage % "[t=python:app:triage, u=python:app:triage]")
    ran = project.run("-n2", "--save-baseline=main", model=None)
    assert sorted((row["id"], row["model"], row["status"]) for row in ran.rows) == [
        ("bill", "t", "passed"),
        ("bill", "u", "passed"),
        ("hello", "echo", "passed"),
    ]
    assert [(m["model"], m["rank"]) for m in ran.json("ranking.json")["models"]] == [
        ("t", 1),
        ("u", 1),
        ("echo", None),
    ]
    assert {row["model"] for row in project.run(model="python:app:other").rows} == {
        "python:app:other"
    }
    project.write("cases/triage.yaml", triage % "ecko")
    assert (
        'cases/triage.yaml:1: unknown model "ecko". Did you mean "echo"?'
        in project.run(model=None).text
    )


def test_init_needs_no_key_and_refuses_what_is_no_function(project):
    project.write(
        "shop/agent.py", "import os\nkey = os.environ['OPENAI_API_KEY']\nanswer = str.upper"
    )

    def init(app):
        return project.pytester.run(sys.executable, "-m", "pytest_llmeval", "init", "--app", app)

    init("shop.agent:os").stderr.fnmatch_lines(["*which is no model. Give a function*"])
    init("shop.agent:answer").stdout.fnmatch_lines(["*--llmeval-calls replay --baseline main"])
    assert project.run("--llmeval-calls=replay", model=None).outcomes == {"passed": 1}

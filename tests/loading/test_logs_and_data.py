"""Logs, spans, workbooks and data sets, as teams keep them."""

import datetime
import json
import sys

import pytest

from pytest_llmeval.checks.judge.panel import JudgePanel
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.evaluate import Context, evaluate
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.models.recorded import GivenAnswers, OwnOutputModel

ASK, ANSWER, FOUND = "Where is {A1}?", "On its way.", "shipped"
ARGUMENTS = {"order": "A1"}


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def replayed(case, model=None):
    context = Context(Settings(), {"judge": JudgePanel(Settings(), None)}.get, fingerprints=False)
    return evaluate(case, model or OwnOutputModel(), context)


def prompts(loaded):
    return [case.request.prompt for case in loaded.cases]


@pytest.fixture
def taken(load, tmp_path):
    """Load a suite that takes its cases from a file with this content."""

    def taken(name, content, item=""):
        if content is not None:
            (tmp_path / name).write_text(content, "utf-8")
        return load(f"cases_from: {{file: {name}, {item}}}\ndefaults: {{must_not: sorry}}")

    return taken


OPENAI = [
    {"role": "user", "content": [{"type": "text", "text": ASK}], "timestamp": 1},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {"id": "c", "function": {"name": "find", "arguments": json.dumps(ARGUMENTS)}}
        ],
    },
    {"role": "tool", "tool_call_id": "c", "content": FOUND},
    {"role": "assistant", "content": ANSWER, "refusal": None, "tool_calls": None},
]
ANTHROPIC = [
    {"role": "user", "content": ASK},
    {
        "role": "assistant",
        "content": [
            {"type": "text", "text": "Let me look."},
            {"type": "tool_use", "id": "c", "name": "find", "input": ARGUMENTS},
        ],
    },
    {
        "role": "user",
        "content": [
            {
                "type": "tool_result",
                "tool_use_id": "c",
                "content": [{"type": "text", "text": FOUND}],
            }
        ],
    },
    {"role": "assistant", "content": [{"type": "thinking"}, {"type": "text", "text": ANSWER}]},
]
RESPONSES = [
    {"role": "user", "content": [{"type": "input_text", "text": ASK}]},
    {"type": "reasoning", "summary": []},
    {
        "type": "function_call",
        "id": "f",
        "call_id": "c",
        "name": "find",
        "arguments": '{"order": "A1"}',
    },
    {"type": "function_call_output", "call_id": "c", "output": FOUND},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]},
]
GEMINI = [
    {"role": "user", "parts": [{"text": ASK}]},
    {"role": "model", "parts": [{"functionCall": {"name": "find", "args": ARGUMENTS}}]},
    {"role": "user", "parts": [{"functionResponse": {"name": "find", "response": FOUND}}]},
    {"role": "model", "parts": [{"text": "Hm", "thought": True}, {"text": ANSWER}]},
]
LANGCHAIN = [
    {"type": "human", "content": ASK, "id": "1"},
    {"type": "ai", "content": "", "tool_calls": [{"name": "find", "args": ARGUMENTS, "id": "c"}]},
    {"type": "tool", "content": FOUND, "tool_call_id": "c", "id": "3"},
    {"type": "ai", "content": ANSWER},
]
OTEL = [
    {"role": "user", "parts": [{"type": "text", "content": ASK}]},
    {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "c", "name": "find", "arguments": ARGUMENTS}],
    },
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": FOUND}]},
    {"role": "assistant", "parts": [{"type": "text", "content": ANSWER}], "finish_reason": "stop"},
]


def assert_is_the_logged_conversation(case):
    result = replayed(case)
    assert (result.status, result.prompt, result.output) == ("passed", ASK, ANSWER), result.error
    calls = [(call.name, call.arguments, call.result) for call in result.trace.tool_calls]
    assert calls == [("find", ARGUMENTS, FOUND)]


@pytest.mark.parametrize("messages", [OPENAI, ANTHROPIC, RESPONSES, GEMINI, LANGCHAIN, OTEL])
def test_each_providers_messages_are_graded_as_they_were_answered(taken, messages):
    rows = jsonl({"at": "noon", "all": messages, "in": messages[:-1], "out": messages[-1]})
    for fields in (
        "messages: all",
        "messages: in, output: out",
        "messages: '{{ all[:1] }}', output: '{{ all[1:] }}'",
        "messages: all, output: all.-1",
    ):
        loaded = taken("_log.ndjson", rows, f"fields: {{{fields}}}")
        assert_is_the_logged_conversation(*loaded.cases)


def test_earlier_tool_results_are_the_context_of_a_later_answer(taken):
    picture = {"role": "user", "content": [{"type": "image_url"}, {"type": "text", "text": "And?"}]}
    loaded = taken("_log.jsonl", jsonl({"messages": [*OPENAI, picture]}), "")
    (case,) = loaded.cases
    assert [m.content for m in case.messages] == [ASK, ANSWER, "[image_url]\nAnd?"]
    assert [(p.source, p.text) for p in case.context] == [("find", FOUND)]
    assert replayed(case).output == ANSWER
    assert 'has an attachment ("image_url")' in replayed(case, GivenAnswers(["Hi"])).error


def test_spans_in_each_layout(taken):
    chat = {
        "gen_ai.operation.name": "chat",
        "gen_ai.usage.input_tokens": 20,
        "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "Be brief."}]),
        "gen_ai.input.messages": json.dumps(OTEL[:-1]),
        "gen_ai.output.messages": json.dumps(OTEL[-1:]),
    }
    spans = [{"http.method": "GET"}, chat, {"gen_ai.operation.name": "execute_tool"}]

    def otlp(attributes):
        kinds = {str: "stringValue", int: "intValue"}
        pairs = [{"key": k, "value": {kinds[type(v)]: str(v)}} for k, v in attributes.items()]
        return {"resourceSpans": [{"scopeSpans": [{"spans": [{"attributes": pairs}]}]}]}

    fields = (
        "fields: {id: 'span-{{ row_number }}', system: gen_ai.system_instructions,"
        " messages: %sgen_ai.input.messages, output: gen_ai.output.messages}"
    )
    nested = [{"name": "x", "attributes": span} for span in spans]
    for rows, item, prefix in (
        (spans, "where: 'gen_ai.usage.input_tokens > 5'", ""),
        (spans, """where: 'row["gen_ai.operation.name"] == "chat"'""", ""),
        (nested, """where: '{{ attributes["gen_ai.operation.name"] == "chat" }}'""", "attributes."),
        (
            map(otlp, spans),
            "rows: resourceSpans.scopeSpans.spans, where: gen_ai.usage.input_tokens > 5",
            "",
        ),
    ):
        (case,) = taken("_spans.jsonl", jsonl(*rows), f"{item}, {fields % prefix}").cases
        assert (case.id, case.request.system) == ("span-2", "Be brief.")
        assert_is_the_logged_conversation(case)
    indexed = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "Hi"}
    indexed |= {"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.content": "Hello"}
    item = "fields: {messages: gen_ai.prompt, output: gen_ai.completion}"
    (case,) = taken("_spans.jsonl", jsonl({"attributes": indexed}), item).cases
    assert (case.request.prompt, replayed(case).output) == ("Hi", "Hello")


def test_forms_of_output(load):
    loaded = load("""
        defaults: {must_not: sorry}
        cases:
          - {prompt: a, output: '[1] {{ x }}', vars: {x: 1}}
          - {prompt: b, output: {team: billing, role: admin}}
          - {prompt: c, output: {choices: [{message: {role: assistant, content: Cut}, finish_reason: length}]}}
          - {turns: [d, e], output: [One, Two]}
          - {prompt: f, output: ''}
          - {turns: [g, h], output: One}
    """)  # noqa: E501
    results = list(map(replayed, loaded.cases))
    outputs = ["[1] {{ x }}", '{"team": "billing", "role": "admin"}', "Cut", "Two", "", ""]
    assert [result.output for result in results] == outputs
    assert [result.status for result in results] == [*["passed"] * 4, "failed", "error"]
    assert results[2].stop_reason == "length"
    aborted = "{role: assistant, content: I can, finish_reason: abort}"
    (case,) = load(f"- {{prompt: a, output: {aborted}, must_not: sorry}}").cases
    assert replayed(case).status == "error"


def test_a_logged_answer_is_not_its_own_reference(load):
    chat = "messages: [{role: user, content: Q}, {role: assistant, content: A}]"
    own, other = load(f"""
        - {{id: a, {chat}, metric: exact_match}}
        - {{id: b, {chat}, metric: exact_match, targets: B}}
    """).cases
    assert "would compare the recorded answer with itself" in replayed(own).error
    assert replayed(other).status == "failed"


def test_a_check_called_output_wins(registry, graded):
    registry.add_check("output", lambda answer, value: answer.text == value)
    assert [graded("output: a", text).passed for text in "ab"] == [True, False]


def test_rows_where_and_columns(taken):
    examples = [{"input": "One", "level": 1}, {"input": "Two", "level": 2.5}, {"input": "Three"}]
    document = json.dumps({"canary": "x", "examples": examples})
    for where, kept in {
        "level > 1": ["Two"],
        "not level": ["Three"],
        "level != 1": ["Two", "Three"],
    }.items():
        item = f"rows: examples, where: {where}, fields: {{prompt: input}}"
        assert prompts(taken("_d.json", document, item)) == kept
    item = "columns: [question, A, B, answer], fields: {prompt: '{{ question }} {{ A }}/{{ B }}'}"
    table = '"1, or 2?",True,None,A\nA | B; C,0.50,answer,B\n'
    expected = ["1, or 2? True/None", "A | B; C 0.50/answer"]
    assert prompts(taken("_d.csv", table, item)) == expected
    with pytest.raises(CaseFileError, match="1: a row of one cell looks like a title"):
        taken("_d.csv", "Our quiz,,,\n" + table, item)
    assert prompts(taken("_d.csv", "Question,a,b,Answer\n" + table, item)) == expected
    assert prompts(
        taken("_d.csv", "a;x\nb;y\n", "columns: [prompt, must], where: must == 'y'")
    ) == ["b"]


@pytest.mark.parametrize(
    ("name", "item", "message"),
    [
        ("_d.json", "fields: {prompt: input}", 'rows are under "examples"'),
        ("_d.json", "rows: example", 'no key "example" in _d.json. Did you mean "examples"'),
        ("_d.json", "rows: examples, where: inpt != 1", 'no column "inpt".*Did you mean "input"'),
        ("_d.json", "rows: examples, where: input == 1", "keeps none of the 1 rows"),
        (
            "_d.json",
            "rows: examples, where: input > 1",
            r"fails \(TypeError.* the row at _d.json:1",
        ),
        ("_d.json", "rows: examples, where: input = 1", r"fails \(TemplateSyntaxError"),
        ("_d.json", "columns: [a]", "is for a table"),
        ("_d.csv", "columns: [prompt, must]", 'a row has 1 cell, but "columns" names 2'),
        ("_d.xlsx", "", "not a workbook that can be read"),
        ("_d.parquet", "", "not Parquet that can be read"),
    ],
)
def test_mistakes(taken, name, item, message):
    with pytest.raises(CaseFileError, match=f":1: .*{message}"):
        taken(name, '{"examples": [{"input": "One"}]}', item)


def workbook(path, **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    path.parent.mkdir(exist_ok=True)
    book.save(path)


def test_workbooks(taken, tmp_path, monkeypatch):
    table = [
        ["Our cases"],
        [],
        ["ID", "Prompt", "Must", "Targets.unchecked"],
        [7, "a\nb", "[x, y]", 0.1 + 0.2],
    ]
    table.append(["007", "c", True, datetime.date(2024, 3, 4)])
    workbook(tmp_path / "_t.xlsx", Notes=[["Description"], ["Ask Ana"]], Cases=table)
    cases = taken("_t.xlsx", None).cases
    facts = [(c.id, c.line, c.targets, len(c.checks)) for c in cases]
    assert facts == [("7", 4, ("0.3",), 3), ("007", 5, ("2024-03-04",), 2)]
    workbook(tmp_path / "_t.xlsx", Cases=table, More=[["prompt", "must"], ["d", "x"]])
    assert prompts(taken("_t.xlsx", None, "rows: More")) == ["d"]
    with pytest.raises(CaseFileError, match="the sheets Cases, More each have a table"):
        taken("_t.xlsx", None)
    for cell, message in (("#N/A", "B2 is #N/A"), ("=A2", "the formula in B2 has no value")):
        workbook(tmp_path / "_t.xlsx", Cases=[["prompt", "must"], ["a", cell]])
        with pytest.raises(CaseFileError, match=f"_t.xlsx:2: {message}"):
            taken("_t.xlsx", None)
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(CaseFileError, match="pip install python-calamine"):
        taken("_t.xlsx", None)


def test_parquet(taken, tmp_path):
    arrow, parquet = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))
    rows = {
        "question": ["One", "Two"],
        "choices": [["a", "b"], ["c", "d"]],
        "answer": [1.0, float("nan")],
        "day": [datetime.date(2024, 3, 4), None],
    }
    parquet.write_table(arrow.table(rows), tmp_path / "_d.parquet")
    targets = "targets: {unchecked: '{{ \"AB\"[answer] }}'}"
    fields = f"{{prompt: question, must: choices, {targets}, category: day}}"
    (case,) = taken("_d.parquet", None, f"where: answer is defined, fields: {fields}").cases
    assert (case.line, case.targets, case.category, len(case.checks)) == (
        1,
        ("B",),
        "2024-03-04",
        3,
    )


def test_the_new_suffixes_run_on_request_and_in_the_gate(project):
    sheet = [["id", "prompt", "output", "must"], ["sheet", "p", "Oslo", "Oslo"]]
    workbook(project.path / "cases/team.eval.xlsx", Cases=sheet)
    row = {"id": "log", "messages": OPENAI, "expect_tools": ["find"], "must": "way"}
    project.write_jsonl("log.ndjson", [row])
    paths = ("cases", "log.ndjson")
    saved = project.run(*paths, "-n", "2", "--llmeval-save-baseline=main", model="replay")
    assert (saved.code, saved.statuses) == (0, {"sheet": "passed", "log": "passed"})
    project.write_jsonl("log.ndjson", [row | {"output": "Lost."}])
    ran = project.run(*paths, "--llmeval-baseline=main", model="replay")
    assert (ran.code, "regressed (1): log::log" in ran.text) == (1, True)

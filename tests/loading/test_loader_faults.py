"""Files and values that used to be passed over, or misread, without a word."""

import json

import openpyxl
import pytest
from loading_helpers import REGISTRY

from pytest_llmeval.core.project import Project
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.loading.suite import load_keys

CASE = "- {prompt: a, must: a}\n"


def test_each_unread_file_that_looks_like_cases_is_named(project):
    unread = {
        "c.yam": 'Rename it "c.yaml"',
        "d.yaml.txt": 'Rename it "d.yaml"',
        "e.ndjson": 'Rename it "e.eval.ndjson"',
        "team.xlsx": 'Rename it "team.eval.xlsx"',
        "old.ods": 'Save it as "old.eval.xlsx"',
        "build/b.yaml": 'pytest passes over a folder named "build"',
        "more": "End its name with .yaml",
    }
    for name in (*unread, "_data.xlsx", "a.yaml.bak", "README.md", "~$team.xlsx"):
        project.write(f"cases/{name}", CASE)
    project.write("cases/client.ts", "export {}")
    project.write("cases/notes.txt", "Ask about the prompt.")
    project.write("cases/used.ndjson", '{"id": "هم\u200cزمان", "prompt": "a", "tags": ["हिन्दी"]}')
    project.write("cases/a.yaml", "{cases_from: used.ndjson, defaults: {must: a}}")
    ran = project.run("--strict-markers", "-n", "2")
    assert ran.code == 1
    for name, fix in unread.items():
        assert f"cases/{name} looks like cases, but is not run. {fix}" in ran.text
    ran = project.run("cases")
    assert (ran.code, ran.text.count("\ncases/"), "looks like cases" in ran.text) == (2, 7, True)
    ignored = [f"--ignore=cases/{name.partition('/')[0]}" for name in unread]
    assert project.run("--strict-markers", *ignored).statuses == {"هم\u200cزمان": "passed"}
    assert project.run("cases/a.yaml::هم\u200cزمان", "cases/build").code == 0


@pytest.mark.parametrize(("name", "delimiter"), [("a.tsv", "\t"), ("a.csv", ","), ("a.csv", ";")])
def test_a_stray_quote_does_not_merge_rows(load, name, delimiter):
    for rows in (
        'id|prompt|must\na|"Fix this quote|x\nb|Screen is 27"|y\n',
        'id|prompt|must\na|"Fix this, please|x\nb|Hello|y\n\nc|Screen|27"\n',
        'must|prompt\nx|"Fix this quote\ny|Hello\nz|Screen is 27"\n',
        'prompt|must\n"Fix this quote|x\nScreen is 27"|y\n',
    ):
        with pytest.raises(CaseFileError, match=r"sv:2: the quote .* joins the rows up to line"):
            load(rows.replace("|", delimiter).encode(), name)
    for prompt in ("def f():\n\treturn 1", "Hi,\nplease help, thanks", "Sum:\na|b\n1|2\n"):
        text = f'id|prompt|must\na|"{prompt}"|y\n'.replace("|", delimiter)
        assert load(text.encode(), name).cases[0].request.prompt == prompt.replace("|", delimiter)


def test_a_merged_cell_belongs_to_each_of_its_rows(load, tmp_path):
    book = openpyxl.Workbook()
    rows = [["Shop"], [], ["prompt", "must_not"], ["a", "secret"], ["b"], ["c"], [], ["d", "other"]]
    for row in rows:
        book.active.append(row)
    for cells in ("A1:B1", "B4:B7"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "_t.xlsx")
    labels = [case.checks[0].label for case in load("cases_from: _t.xlsx").cases]
    assert labels == [*['must_not "secret"'] * 3, 'must_not "other"']


def test_a_template_that_gives_a_list_gives_that_list(load, tmp_path):
    (tmp_path / "_d.csv").write_text("q,bad\nOne,Bergen;Tromsø\nTwo,\n", "utf-8")
    loaded = load("""
        cases_from: _d.csv
        fields:
          prompt: '{{ [q] }}'
          must_not: '{% if q %}{{ bad.split(";") }}{% endif %}'
          must: ['{{ [q, {"regex": "a+"}] }}']
    """)
    first, second = ([check.label for check in case.checks] for case in loaded.cases)
    assert first == ['must "One"', "must /a+/", 'must_not "Bergen"', 'must_not "Tromsø"']
    assert second == ['must "Two"', "must /a+/"]
    assert loaded.cases[0].request.prompt == "['One']"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("system: 'file://x.txt'", "To read the file, write {file: x.txt}"),
        ("system: prompts/x.md", "To read the file, write {file: prompts/x.md}"),
        ("vars: {page: 'file://x.txt'}", "is read as plain text"),
        ("system: 'Dear {x}', vars: {x: 1}", "unfilled placeholder {x}"),
        ("must_not: '{{ order.id }}'", "looks like a template"),
        ('system: "Be brief.\\n forbid_tools: [pay]"', '"forbid_tools" is read as part of'),
        ('description: "Why.\\nhard_fail: [a]"', '"hard_fail" is read as part of'),
        ("hard_fail: [pii]", "Write {pii: true}, or {word: '...'}"),
        ("hard_fail: [pii_leak]", "Write {pii: true}"),
        ("hard_fail: [rude_tone]", "Write {judge:"),
        ("must_not: [a, PII]", "Write {pii: true}"),
        ("must_not: [{any: [refuses]}]", "Write {refuses: true}"),
        ("must_not: ['file://banned.txt']", "looks like a file's name"),
        ("must_not: ['[0-9]+']", "looks like a regex"),
        ("must_not: ['{regex: a+}']", "looks like a matcher"),
        ("must_not: '{{ a }}', vars: {a: {b: 1}}", "looks like a matcher"),
        ("must: [{not: a|b}]", "looks like a regex"),
        ("files: [{path: a.txt, must_not: [a|b]}]", "looks like a regex"),
        ("forbid_tools: “pay”", "curly quotes"),
        ("system: '{{ order.items }}', vars: {order: {id: 1}}", "no attribute 'items'"),
        ("system: '{{ name.title }}', vars: {name: jo}", "no attribute 'title'"),
        ("system: '{{ n | float }}', vars: {n: many}", 'takes "many" for a number'),
        ("system: '{{ n | int }}', vars: {n: '1,000'}", 'takes "1,000" for a number'),
        ("system: '{% if vip %}a{% endif %}', vars: {vip: N}", 'tests "N", which may mean no'),
        ("targets: [Oslo]", 'nothing compares the answer with "targets"'),
        ("targets: [Oslo], hard_fail: [{judge: It is rude}]", "nothing compares"),
        ("targets: [Oslo], similarity: [{targets: [a]}]", "nothing compares"),
        ("targets: [Oslo], metric: json_schema, extras: {schema: {type: object}}", "nothing com"),
        ("user: {goal: g, model: 'command:sh'}", "cannot name a command or a URL"),
    ],
)
def test_text_that_may_be_meant_as_something_else_is_a_mistake(load, keys, words):
    with pytest.raises(CaseFileError) as caught:
        load(f"- {{prompt: p, length: {{words: {{max: 9}}}}, {keys}}}")
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("keys", "system"),
    [
        ("system: '{% raw %}notes.md{% endraw %}'", "notes.md"),
        ("system: 'Dear {% raw %}{name} {{ x }}{% endraw %}'", "Dear {name} {{ x }}"),
        ("system: '{{ x }} {% raw %}{name}{% endraw %}', vars: {x: 1}", "1 {name}"),
        ("system: {file: _s.md, raw: true}, vars: {x: 1}", "Dear {name} {{ x }}"),
        ("system: '{{ o.items }} {{ o.values }}', vars: {o: {items: 3, values: 4}}", "3 4"),
        (
            "system: '{% for k, v in o.items() %}{{ k }}{% endfor %}', vars: {o: {items: 3}}",
            "items",
        ),
        (
            "system: 'See {{ all }}', vars: {all: [{ok: true, ø: null}]}",
            'See [{"ok": true, "ø": null}]',
        ),
        (
            "system: '{{ a | float }} {{ a | int }} {{ b | int(7) }}', vars: {a: '4,5', b: x}",
            "4.5 4 7",
        ),
        (
            "system: '{{ a }} {{ 1 if a or b or c else 0 }}', vars: {a: False, b: no, c: 0.00}",
            "False 0",
        ),
        ("system: s, hard_fail: [{word: pii}, false_hit], must_not: api_key, must: a|b", "s"),
        ("system: s, vars: {url: 'file:///tmp/a.pdf'}, targets: {unchecked: [Oslo]}", "s"),
        ("system: s, targets: [Oslo], must: {judge: It is right}", "s"),
    ],
)
def test_each_meaning_can_be_written(load, tmp_path, keys, system):
    (tmp_path / "_s.md").write_text("Dear {name} {{ x }}\n")
    [case] = load(f"- {{prompt: p, length: {{words: {{max: 9}}}}, {keys}}}").cases
    assert case.messages[0].content == system


def test_no_baseline_is_saved_beside_a_file_that_is_not_run(any_project):
    any_project.write("cases/a.yaml", CASE)
    any_project.write("cases/build/b.yaml", CASE)
    assert any_project.run("cases", "--save-baseline=main").code in (1, 2)
    assert not (any_project.path / "baselines").exists()


def test_defaults_hide_no_misread_check(load):
    for line in ("must_not: Bergen, Tromsø", "must_not: Bergen,Oslo", "vars: {must_not: [a]}"):
        with pytest.raises(CaseFileError, match=r"a\.yaml:4: .*must_not"):
            load(f"defaults: {{must_not: [sorry]}}\ncases:\n- prompt: p\n  {line}")


def test_a_check_in_python_is_read_as_closely_as_one_in_a_file(tmp_path):
    def read(**keys):
        return load_keys(keys, tmp_path / "test_a.py", 1, Project(tmp_path), REGISTRY)

    with pytest.raises(CaseFileError, match="looks like a regex"):
        read(prompt="p", must_not=["a|b"])
    assert read(prompt="Dear {name}", must_not=[{"word": "a|b"}])


def test_targets_need_a_reader_in_their_own_turn_or_suite(load):
    turns = "- {turns: [{prompt: a, targets: b, must: c}, d], targets: e, metric: exact_match}"
    for text in (turns, "{metrics: [distinct_1], cases: [{prompt: a, targets: b}]}"):
        with pytest.raises(CaseFileError, match="nothing compares"):
            load(text)
    assert load("{metrics: [accuracy], cases: [{prompt: a, targets: b}]}").cases
    plain, unchecked = (
        load(f"- {{prompt: a, targets: {targets}, metric: exact_match}}").cases[0]
        for targets in ("[b]", "{unchecked: [b]}")
    )
    assert (unchecked.targets, unchecked.checks_digest) == (("b",), plain.checks_digest)


@pytest.mark.parametrize(
    "spec",
    [
        "command:touch x",
        "mine=agent:localhost:1",
        "openai:http://localhost:1",
        'router:local="\\u0063ommand:x"',
        "router:local=command:x",
        "python:os:system",
    ],
)
def test_only_the_settings_name_a_command_or_a_url(load, spec):
    suite = {"model": ["echo", spec], "cases": [{"prompt": "p", "must": "x"}]}
    with pytest.raises(CaseFileError, match=r"a\.json:1: a case file cannot name a command"):
        load(json.dumps(suite), "a.json")


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("flagged", "ad"),
        ("not flagged", "bce"),
        ("flagged == false", "bc"),
        ("flagged != true", "bce"),
        ('flagged == "FALSE"', "b"),
        ("rating | float > 4", "ab"),
        ("rating == 4.5", "ab"),
    ],
)
def test_where_reads_flags_and_numbers_as_spreadsheets_write_them(load, tmp_path, where, ids):
    rows = "q;flagged;rating\na;TRUE;4,5\nb;FALSE;4.5\nc;no;0,5\nd;Yes;4\ne;;\n"
    (tmp_path / "_d.csv").write_text(rows)
    taken = {"file": "_d.csv", "where": where, "fields": {"id": "q", "prompt": "q"}}
    loaded = load(json.dumps({"cases_from": taken, "defaults": {"must": "x"}}), "a.json")
    assert "".join(case.id for case in loaded.cases) == ids

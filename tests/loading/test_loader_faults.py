"""Files and values that used to be passed over, or misread, without a word."""

import pytest

from pytest_llmeval.errors import CaseFileError

CASE = "- {prompt: a, must: a}\n"


def doubts(loaded):
    return [str(warning) for warning in loaded.warnings]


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
    project.write("cases/notes.txt", "Ask about the prompt.")
    project.write("cases/used.ndjson", '{"id": "هم\u200cزمان", "prompt": "a", "tags": ["हिन्दी"]}')
    project.write("cases/a.yaml", "{cases_from: used.ndjson, defaults: {must: a}}")
    ran = project.run("--strict-markers", "-n", "2")
    assert (ran.code, ran.statuses) == (0, {"هم\u200cزمان": "passed"})
    for name, fix in unread.items():
        assert f"cases/{name} looks like cases, but is not run. {fix}" in ran.text
    assert ran.text.count("looks like cases") == len(unread)
    strict = project.run("cases", "-W", "error")
    assert (strict.code, "cases/c.yam looks like cases" in strict.text) == (2, True)
    assert "looks like" not in project.run("cases/a.yaml::هم\u200cزمان", "cases/build").text


def test_quotes_do_not_merge_the_rows_of_a_tsv(load):
    for rows in (
        'id\tprompt\tmust\na\t"Fix this quote\tx\nb\tScreen is 27"\ty\n',
        'must\tprompt\nx\t"Fix this quote\ny\tHello\nz\tScreen is 27"\n',
        'prompt\tmust\n"Fix this quote\tx\nScreen is 27"\ty\n',
    ):
        with pytest.raises(
            CaseFileError, match=r"a\.tsv:2: the quote .* joins the rows up to line"
        ):
            load(rows.encode(), "a.tsv")
    (case,) = load(b'prompt\tmust\n"def f():\n\treturn 1"\ty\n', "a.tsv").cases
    assert case.request.prompt == "def f():\n\treturn 1"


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
    assert (loaded.cases[0].request.prompt, doubts(loaded)) == ("['One']", [])


@pytest.mark.parametrize(
    ("keys", "doubt"),
    [
        ("system: 'file://x.txt'", "To read the file, write {file: x.txt}"),
        ("system: prompts/x.md", "To read the file, write {file: prompts/x.md}"),
        ("targets: 'file://x.txt'", "is read as plain text"),
        ("hard_fail: [pii_leak]", "the name of a check, but none has it"),
        ("hard_fail: [pii_leak]", "Write {pii: true}"),
        ("hard_fail: [{word: api_key}], must_not: api_key", None),
        ("system: '{{ order }}', vars: {order: {id: 1}}", "{{ NAME | tojson }}"),
        ("system: 'See {{ all[:1] }}', vars: {all: [{id: 1}]}", "{{ NAME | tojson }}"),
        ("system: '{{ order | tojson }} {{ order.id }}', vars: {order: {id: 1}}", None),
    ],
)
def test_text_that_was_meant_as_something_else_draws_a_warning(load, keys, doubt):
    found = doubts(load(f"- {{prompt: p, must: x, {keys}}}"))
    assert [doubt in text for text in found] == ([True] if doubt else [])

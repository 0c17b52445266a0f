"""A file gives the same cases however it was saved, or a message that names the cause."""

import csv
import io
import json
import random

import pytest
import yaml
from loading_helpers import load, meaning, refusal, rules, said, write

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.errors import CaseFileError, SettingsError
from pytest_llmeval.loading import yaml_format
from pytest_llmeval.loading.json_format import read_json

CASES = [
    {"id": "007", "prompt": 'Say "café", please', "must": ["café", "1.10"], "min_score": 0.75},
    {"id": "b", "prompt": "Two\nlines; here", "must_not": ["no"], "tags": ["x", "y"]},
]
HEADER = ["id", "prompt", "must", "must_not", "tags", "min_score"]
ROWS = [
    ["007", 'Say "café", please', "[café, 1.10]", "", "", "0.75"],
    ["b", "Two\nlines; here", "", "no", "x, y", ""],
]
YAML = """\
- id: 007
  prompt: Say "café", please  # A comment.
  must: [café, 1.10]
  min_score: 0.75
- {id: b, prompt: "Two\\nlines; here", must_not: no, tags: [x, y]}
"""
JSON = json.dumps(CASES, indent="\t", ensure_ascii=False)
JSONL = "".join(json.dumps(case) + "\n" for case in CASES)


def table(*rows, **dialect):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", **dialect).writerows(rows)
    return out.getvalue()


CSV = table(HEADER, *ROWS)
CLEAN = {
    "a.yaml": YAML,
    "a.json": JSON,
    "a.jsonl": JSONL,
    "a.csv": CSV,
    "a.tsv": table(HEADER, *ROWS, delimiter="\t"),
}
SAVERS = {
    "clean": str.encode,
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no BOM": lambda text: text.encode("utf-16-be"),
    "code fence": lambda text: f"```text\n{text}\n```\n".encode(),
}


@pytest.fixture
def expected(tmp_path):
    first, second = meant = meaning(load(tmp_path, YAML))
    assert first[:3] == ("007", ['Say "café", please'], ['must "café"', 'must "1.10"'])
    assert second[1:4] == (["Two\nlines; here"], ['must_not "no"'], ("x", "y"))
    return meant


@pytest.mark.parametrize("saver", SAVERS)
def test_every_format_in_every_encoding(tmp_path, expected, saver):
    for name, text in CLEAN.items():
        assert meaning(load(tmp_path, SAVERS[saver](text), name)) == expected, name
    write(tmp_path / "p.txt", SAVERS[saver]("Café?\n\n  你好 \n"))
    cases = load(tmp_path, "{defaults: {must: x}, cases_from: p.txt}").cases
    assert list(map(said, cases)) == [["Café?"], ["你好"]]
    for name, top in (("pyproject.toml", "[tool.llmeval]\n"), ("llmeval.toml", "")):
        folder = write(tmp_path / name[0] / name, SAVERS[saver](f'{top}model = "é"\n')).parent
        assert Project.find([folder], folder).table == {"model": "é"}


ALIKE = {
    "semicolons.csv": table(HEADER, *ROWS, delimiter=";").replace("0.75", "0,75"),
    "declared.csv": "sep=|\n" + table(HEADER, *ROWS, delimiter="|"),
    "tabs.csv": CLEAN["a.tsv"],
    "header.csv": table([" ID", "Prompt ", "MUST", "Must Not", "Tags", "min-score"], *ROWS),
    "title.csv": table(["My prompt; a list", ""], ["Saved", "today"], [], HEADER, *ROWS),
    "gaps.csv": table(HEADER, [""] * 6, ROWS[0], [], ["# Note"], HEADER, ROWS[1][:5], [" "]),
    "margin.csv": table(*(["", *row, ""] for row in (HEADER, *ROWS))),
    "formula.csv": CSV.replace("007", '="007"'),
    "lines.csv": CSV.replace("[café, 1.10]", "café\n1.10"),
    "bullets.csv": CSV.replace("[café, 1.10]", "- café\n- 1.10"),
    "pandas.csv": CSV.replace("[café, 1.10]", "['café', '1.10']"),
    "numbered.csv": table(
        [*HEADER, "Must 2"], [*ROWS[0][:2], "café", *ROWS[0][3:], "1.10"], ROWS[1]
    ),
    "comments.json": "// Note\n/* More\n*/" + JSON.replace("\n]", ",\n]"),
    "suite.json": json.dumps({"$schema": "_schema.json", "cases": CASES}),
    "nulls.json": json.dumps({"cases": [{"must": None, "must_not": None} | c for c in CASES]}),
    "rows.json": JSONL,
    "list.jsonl": JSON,
    "spread.jsonl": "\n".join(json.dumps(case, indent=2) for case in CASES),
    "joined.jsonl": JSONL.replace("\n", "\n\ufeff", 1),
    "nulls.jsonl": JSONL.replace('"b",', '"b", "min_score": NaN, "must": null,'),
    "documents.yaml": "---\n" + YAML.replace("- {", "---\n- {") + "---\n",
    "a-case-a-document.yaml": JSONL.replace("\n", "\n---\n"),
}


@pytest.mark.parametrize("name", ALIKE)
def test_the_same_cases(tmp_path, expected, name):
    assert meaning(load(tmp_path, ALIKE[name].encode(), name)) == expected


def test_cells_hold_mappings_and_dotted_columns_build_them(tmp_path):
    text = table(
        ["prompt", "vars.City", "Params.Max Tokens", "metadata", "must", "targets.unchecked"],
        ["[{{ City }}]", "Oslo, Norway", "5", "{a: 1}", "{regex: 'O.lo'}", '{"a": 1}'],
    )
    (case,) = load(tmp_path, text, "a.csv").cases
    assert (said(case), rules(case)) == (["[Oslo, Norway]"], ["must /O.lo/"])
    assert (case.params.max_tokens, case.metadata, case.targets) == (5, {"a": 1}, ('{"a": 1}',))


@pytest.mark.parametrize(
    ("suffix", "text", "start"),
    [
        ("csv", "prompt,must\ncafé,x".encode("cp1252"), r"2: not UTF-8 text, at 'caf\xe9'. Excel"),
        ("csv", b"PK\x03\x04", "1: a workbook"),
        ("csv", "prompt,must\nHello, you,x", "2: a row has more cells"),
        ("csv", 'prompt,must\n"a\nb",x\n"c,x\nd,x', "4: a cell starts with a quote"),
        ("csv", "a,x\nprompt,must\nz,x", "1: a row stands above the header"),
        ("csv", "prompt,must,must\na,x,y", '1: repeated column "must"'),
        ("csv", "prompt,Prompt,must\na,b,y", '2: two columns give "prompt"'),
        ("csv", "prompt,,must\na,b,x", "1: column 2 has no name"),
        ("csv", "prompt,must,mustnot\na,x,y", '1: unknown column "mustnot"'),
        ("csv", "prompt,must_not\na,#N/A", '2: "must_not" is #N/A'),
        ("csv", "prompt,must_not\na,x; y", '2: "x; y" in "must_not" may be a list'),
        ("csv", "prompt,must_not\na,东、西", '2: "东、西" in "must_not" may be a list'),
        ("csv", "prompt,must\na,x\n\nid,prompt,must\nb,c,x", "1: a header that differs"),
        ("csv", "prompt,must_not\na,x\nPrompt,Must\nb,x", "3: a header that differs"),
        ("csv", "prompt,must,skip\na,x,0", '2: "skip" is "0"'),
        ("csv", "prompt,must,skip\na,x,-", '2: "skip" is "-"'),
        ("csv", "prompt,must,xfail\na,x,FALSCH", '2: "xfail" is "FALSCH"'),
        ("csv", "prompt,must\na,[x] or [y]", '2: "must" is not valid YAML'),
        ("csv", "prompt,must\na,1\nTotal,1", "3: a row of totals"),
        ("csv", 'prompt,max_cost\na,"1,000"', '2: "max_cost" is "1,000"'),
        ("json", '[\n{"prompt": "a",\n "mustnot": "x"}]', '3: unknown key "mustnot"'),
        ("json", '[{"prompt": "a", "must": "x",\n"must": "y"}]', '2: repeated key "must"'),
        (
            "json",
            '[\n{"prompt": "a"',
            "2: not valid JSON: expecting ',' delimiter, but found the end",
        ),
        ("jsonl", r'{"prompt": "a", "must_not": {"regex": "\bcat"}}', r'1: "\b" in "regex"'),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, suffix, text, start):
    assert refusal(tmp_path, text, f"a.{suffix}").startswith(f"a.{suffix}:{start}")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (r'must_not: [{regex: "\bcat\b"}]', "control character"),
        (r'must_not: [{regex: "\d+"}]', "single quotes"),
        ("must_not: [Total: 5]", "put quotes around it"),
        ("must_not: [\u201cSydney\u201d]", "curly quotes"),
        ("must_not: [regex:a+]", "read as text, not as a key"),
        ("must_not: [regex:\xa0a+]", "read as text, not as a key"),
        ("must_not: a\n    - b", 'starts with "- "'),
        ("\tmust_not: a", "with a tab"),
        ("must_not\xa0: a", "does not show"),
    ],
)
def test_yaml_traps_in_matchers_are_mistakes(tmp_path, line, words):
    message = refusal(tmp_path, f"- prompt: p\n  must: x\n  {line}\n")
    assert message.startswith("a.yaml:3: ")
    assert words in message


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("system: Close ticket #42 now", 'ends before "#42"'),
        ("system: 你好, give the # of days", 'ends before "# of"'),
        (r'system: "Solve \frac12"', "control character"),
        ("must_not: [1,000]", '"1,000" in "must_not" is split'),
        ("vars: {city: Paris, France}", '"France" has no value'),
        ("must_not: Bergen, Tromsø", "looks like a list"),
        ("must_not: [东\uff0c西]", "looks like a list"),
        ("must_not: |\n    Bergen\n    Oslo", "looks like a list"),
        ("must_not: -Bergen\n    -Oslo", "looks like a list"),
        ("must_not: '[\"Bergen\"]'", "looks like a list"),
        ("must_not: '{{ a }}'\n  vars: {a: [b, c]}", "looks like a list"),
        ("hard_fail: [{any: [a, Bergen|Oslo]}]", "looks like a regex"),
        ("must_not: [/bergen/i]", "looks like a regex"),
        ("must_not: 'regex: a+'", "looks like a matcher"),
        ("must_not: '\"Bergen\"'", "looks like quoted text"),
        ("must_not: '{{ wrong }}'", "looks like a template"),
        ("must_not: '{wrong}'\n  vars: {wrong: a}", "looks like a template"),
        ("must_not: null", "looks like no value"),
        ("metadata: {must_not: a}", 'read as part of "metadata"'),
        ("system: |\n    Be brief.\n    must_not: [a]", 'read as part of "system"'),
        ("must_not: [{word: a|b}, 'Sorry, but', '[INST]', <|end|>, /etc/hosts, null]", None),
        ("system: C# or F#  # A comment.", None),
        ("min_score: 0.5 # A comment.", None),
        ("must_not: [1, 200, '1,000']", None),
    ],
)
def test_text_that_may_be_misread_is_a_mistake(tmp_path, line, words):
    text = f"- prompt: p\n  must: x\n  {line}\n"
    if words is None:
        assert load(tmp_path, text).cases
    else:
        [message] = refusal(tmp_path, text).splitlines()
        assert message.startswith("a.yaml:3: ")
        assert words in message


@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("a.yaml", "a\n---\n- {prompt: !x a, must: *b}\n- {prompt: c, vars: 1, must: }", "13344"),
        ("a.jsonl", '{"prompt": "a"\n{"prompt": "b"}\n{"prompt" "c"}', "123"),
        ("a.csv", 'prompt,must\na,\n"b"c,x\nd,x,y', "234"),
    ],
)
def test_one_mistake_hides_no_other(tmp_path, name, text, lines):
    assert "".join(m.split(":")[1] for m in refusal(tmp_path, text, name).splitlines()) == lines


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("model = \u201cecho\u201d\n", "straight quotes"),
        ('model = "gguf:C:\\models"\n', "single quotes"),
        ("model: echo\n", 'Write "="'),
        ("# café".encode("cp1252"), "Save the file as UTF-8"),
    ],
)
def test_a_fault_in_the_settings_is_named(tmp_path, text, words):
    write(tmp_path / "llmeval.toml", text)
    with pytest.raises(SettingsError, match=words):
        Project.find([tmp_path], tmp_path)


def test_a_setting_in_utf_16_has_its_line(tmp_path):
    write(tmp_path / "llmeval.toml", "# Note\r\nmodle = 1\r\n".encode("utf-16"))
    with pytest.raises(SettingsError, match=r"^llmeval\.toml:2: "):
        load_settings(Project.find([tmp_path], tmp_path))


def test_null_in_a_json_suite_still_undoes_a_default(tmp_path):
    suite = {"defaults": {"system": "s", "must": "x"}, "cases": [{"prompt": "p", "system": None}]}
    assert said(load(tmp_path, json.dumps(suite), "a.json").cases[0]) == ["p"]


def test_without_libyaml(tmp_path, expected, monkeypatch):
    monkeypatch.setattr(yaml_format, "_LOADER", yaml.SafeLoader)
    assert meaning(load(tmp_path, YAML)) == expected
    assert refusal(tmp_path, '- a\n- "\\U99999999"').startswith("a.yaml:2: not valid YAML")


def some_text(rng):
    return "a" + "".join(rng.choices("a é\"'\\,;|\t\n#[]{}:/*=\u2028😀", k=rng.randrange(8))) + "z"


def some_value(rng, depth=0):
    if depth > 3 or rng.random() < 0.4:
        return rng.choice([some_text(rng), rng.randint(-9, 9), rng.random() / 1e9, True])
    items = [some_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return items if rng.random() < 0.5 else {some_text(rng): item for item in items}


def test_json_is_read_as_the_standard_library_writes_it():
    rng = random.Random(1)
    for _ in range(300):
        value = some_value(rng)
        text = json.dumps(value, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5)
        assert [node.data() for node in read_json(text, "a", [])] == [value]


def test_a_prompt_survives_any_delimiter(tmp_path):
    rng = random.Random(2)
    for _ in range(100):
        prompts = [some_text(rng) for _ in range(3)]
        rows = [[number, prompt, "x"] for number, prompt in enumerate(prompts)]
        text = table(HEADER[:3], *rows, delimiter=rng.choice(",;\t|"))
        try:
            read = [said(c)[0] for c in load(tmp_path, text.encode(), "a.csv").cases]
        except CaseFileError as error:  # A stray quote would have given the same file.
            read = str(error)
        assert read == prompts or "joins the rows" in read


@pytest.mark.parametrize("name", CLEAN)
def test_a_damaged_file_loads_or_is_refused_with_a_line(tmp_path, name):
    rng = random.Random(name)
    pieces = [*'{}[]",:;\t\n\\#*&!|-\0', "{{", "---\n", "<<: ", "null", "\\U99999999", "", ""]
    for _ in range(100):
        text = CLEAN[name]
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(pieces) + text[at + rng.randrange(6) :]
        try:
            places = [(c.file, c.line) for c in load(tmp_path, text.encode(), name).cases]
        except CaseFileError as error:
            places = [str(error).split(":")[:2]]
        assert all(file == name and 0 < int(n) <= text.count("\n") + 2 for file, n in places), text

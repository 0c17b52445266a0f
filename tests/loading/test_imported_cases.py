"""`cases_from` and `fields`."""

import json
import shutil

import pytest
from loading_helpers import REGISTRY, load, refusal, rules, said, write

from pytest_llmeval.core.project import Project
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.loading.suite import load_file

POOL = """\
defaults: {must: pooled, system: Inner.}
cases:
  - {id: a, prompt: A, tags: easy}
  - {id: b, prompt: B}
cases_from: more.jsonl
"""


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


@pytest.fixture
def pool(tmp_path):
    write(tmp_path / "_data/pool.yaml", POOL)
    write(tmp_path / "_data/more.jsonl", jsonl({"id": "c", "prompt": "C"}))


@pytest.mark.usefixtures("pool")
def test_cases_are_chosen_from_nested_files_and_take_every_default(tmp_path):
    text = "defaults: {must: own}\ncases_from: {file: _data\\pool.yaml, tags: easy, ids: c}"
    a, c = load(tmp_path, text).cases
    assert (a.id, a.suite, a.file, a.line, a.listed_in) == (
        "a",
        "a",
        "_data/pool.yaml",
        3,
        "a.yaml",
    )
    assert (c.file, c.listed_in, said(c)) == ("_data/more.jsonl", "a.yaml", ["Inner.", "C"])
    assert rules(c) == ['must "own"', 'must "pooled"']


@pytest.mark.usefixtures("pool")
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("cases_from: {file: _data/pool.yaml, tags: eazy}", 'Did you mean "easy"?'),
        ("cases_from: {file: _data/pool.yaml, ids: []}", '"ids" is empty'),
        ("cases_from: [_data/pool.yaml, _data/pool.yaml]", 'repeated id "a"'),
        ("{cases_from: _data/more.jsonl, fields: {messages: prompt}}", "where an object belongs"),
        ("cases_from: a.yaml", "takes cases from itself"),
        ("cases_from: absent.txt", 'no file "absent.txt"'),
        ("{cases_from: _data/more.jsonl, fields: {prompt: promt}}", 'a.yaml:1: no column "promt"'),
        (
            "{cases_from: _data/more.jsonl, fields: {promt: prompt}}",
            'a.yaml:1: unknown key "promt"',
        ),
        (
            "{cases_from: _data/more.jsonl, fields: {prompt: '{{ q }}'}}",
            "row at _data/more.jsonl:1",
        ),
    ],
)
def test_mistakes_in_borrowing(tmp_path, text, words):
    assert words in refusal(tmp_path, text)


@pytest.mark.usefixtures("pool")
def test_two_files_cannot_take_one_case_into_one_suite(tmp_path):
    places, text = {}, "{suite: s, cases_from: _data/pool.yaml}"
    load_file(write(tmp_path / "a.yaml", text), Project(tmp_path), REGISTRY, places)
    with pytest.raises(CaseFileError, match=r"which a\.yaml takes"):
        load_file(write(tmp_path / "b.yaml", text), Project(tmp_path), REGISTRY, places)


def test_a_prompt_that_is_listed_twice_gets_two_ids(tmp_path):
    write(tmp_path / "p.txt", "Hi\nHi\n")
    first, second = load(tmp_path, "{cases_from: p.txt, defaults: {must: x}}").cases
    assert second.id == f"{first.id}-2"


def test_a_training_row_ends_with_its_target(tmp_path):
    turns = [("system", "S"), ("user", "Fill {name} in {{ page }}"), ("assistant", "Done")]
    write(tmp_path / "t.jsonl", jsonl({"messages": [{"role": r, "content": c} for r, c in turns]}))
    loaded = load(tmp_path, "{cases_from: t.jsonl, defaults: {metric: exact_match}}")
    assert said(loaded.cases[0]) == ["S", "Fill {name} in {{ page }}"]
    assert loaded.cases[0].targets == ("Done",)


def test_input_and_ideal(tmp_path):
    example = {"role": "system", "name": "example_assistant", "content": "4"}
    messages = [{"role": "system", "content": "S"}, example, {"role": "user", "content": "U"}]
    rows = jsonl({"input": messages, "ideal": ["x", "y"]}, {"input": "Plain", "ideal": 7})
    write(tmp_path / "e.jsonl", rows)
    text = "cases_from: e.jsonl\nfields: {prompt: input, targets: [ideal]}\n"
    chat, plain = load(tmp_path, text + "defaults: {metric: exact_match}").cases
    assert [message.role for message in chat.messages] == ["system", "assistant", "user"]
    assert (chat.targets, said(plain), plain.targets) == (("x", "y"), ["Plain"], ("7",))


def test_a_table_keeps_its_own_column_names_and_its_braces(tmp_path):
    rows = "Quiz\nNo.;Question Text;Answer;Avoid;Notes\n"
    rows += "1;Is {x1} {{ a }}?;[A, B];C;n\n2;Why?;{{ D }}\n"
    write(tmp_path / "q.csv", rows)
    loaded = load(
        tmp_path,
        """
        cases_from: q.csv
        fields:
          id: 'q{{ row["No."] }}-{{ row_number }}'
          messages: [{role: user, content: '{{ question_text }}{{ Notes }}'}]
          must: answer
          must_not: Avoid
        defaults: {vars: {a: Be brief.}, system: '{{ a }}'}
        """,
    )
    one, two = loaded.cases
    assert (one.id, one.line, said(one)) == ("q1-1", 3, ["Be brief.", "Is {x1} {{ a }}?n"])
    assert rules(one) == ['must "A"', 'must "B"', 'must_not "C"']
    assert rules(two) == ['must "{{ D }}"']


def test_gsm8k_and_humaneval_run_as_they_are(project, shared_folder):
    rows = {}
    for name, file in (("gsm8k", "recorded_solutions"), ("humaneval", "problems")):
        path = shutil.copy(shared_folder / "data" / name / f"{file}.jsonl", f"{name}.jsonl")
        rows[name] = [json.loads(row) for row in (project.path / path).read_bytes().splitlines()]
    project.write(
        "cases/public.yaml",
        """
        cases_from: gsm8k.jsonl
        fields:
          id: '{{ row_number }}'
          prompt: question
          targets: '{{ ground_truth.split("A:") | last | trim }}'
        defaults: {metric: numeric}
        ---
        cases_from: {file: humaneval.jsonl, ids: [HumanEval/0, HumanEval/1]}
        fields:
          id: task_id
          prompt: prompt
          extras: {prompt: prompt, test: test, entry_point: entry_point}
        defaults: {metric: code_exec}
        """,
    )
    recorded = {str(n): row["175b_verification"] for n, row in enumerate(rows["gsm8k"], 1)}
    right = rows["humaneval"][0]["canonical_solution"]
    recorded["HumanEval/0"] = {"solution": right, "is_correct": True}
    recorded["HumanEval/1"] = {"solution": "    pass\n", "is_correct": False}
    project.write_jsonl(
        "said.jsonl", [{"id": k, "output": r["solution"]} for k, r in recorded.items()]
    )
    ran = project.run("--tb=no", model="replay:said.jsonl")
    assert ran.statuses == {
        k: "passed" if r["is_correct"] else "failed" for k, r in recorded.items()
    }


def test_the_gate_and_reruns_name_the_suite_that_takes_the_cases(project):
    project.write("cases/s.yaml", "cases_from: _rows.csv")
    project.write("cases/_rows.csv", "id,prompt,must\na,x,x\nb,y,y\nc,z,z\n")
    assert project.run("--save-baseline", "main").code == 0

    project.write("cases/_rows.csv", "id,prompt,must\na,x,x\nb,wrong,y\n")
    gated = project.run("--baseline", "main")
    changes = {case["id"]: case["change"] for case in gated.json("regression.json")["cases"]}
    assert (gated.code, changes["b"], changes["c"]) == (1, "regressed", "lost")
    assert "cases/_rows.csv:3: b" in gated.text
    assert "pytest cases/s.yaml::b " in gated.text
    assert project.run("--lf").statuses == {"b": "failed"}

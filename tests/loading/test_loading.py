import json

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import structs

from pytest_llmeval.core.request import Params
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.loading.case_keys import CASE_KEYS

quick = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def turns(case):
    return [(message.role, message.content) for message in case.messages]


def test_defaults_add_merge_or_give_way(load):
    plain, own = load("""
        suite: named
        defaults:
          system: Be brief.
          tags: [one]
          must: red
          vars: {a: A, b: B}
          params: {max_tokens: 5, seed: 1}
          category: general
        cases:
          - {id: plain, prompt: '{{ a }}{{ b }}'}
          - id: own
            prompt: '{{ a }}{{ b }}'
            system: null
            tags: [two, one]
            must: [blue]
            vars: {b: C}
            params: {seed: 2, stop: END}
            category: special
    """).cases
    assert (plain.suite, plain.line, own.line) == ("named", 11, 12)
    assert turns(plain) == [("system", "Be brief."), ("user", "AB")]
    assert turns(own) == [("user", "AC")]
    assert own.tags == ("one", "two")
    assert [str(check.matcher) for check in own.checks] == ['"red"', '"blue"']
    assert own.params == Params(max_tokens=5, seed=2, stop=("END",))
    assert (plain.category, own.category) == ("general", "special")


def test_vars_print_as_typed_and_are_not_templates_themselves(load):
    (case,) = load("""
        - prompt: '{{ a }} {{ b }} {{ c }} {{ n + 1 }} {{ d }} {{ e | join("+") }}'
          vars: {a: 1.10, b: no, c: true, n: 2, d: '{{ a }}', e: [x, 012]}
          must: '{{ a }}'
          targets: {unchecked: ['{{ b }}']}
    """).cases
    assert turns(case) == [("user", "1.10 no true 3 {{ a }} x+012")]
    assert (str(case.checks[0].matcher), case.targets) == ('"1.10"', ("no",))


def test_messages_replace_the_default_prompt_and_system(load):
    (case,) = load("""
        defaults: {system: Default., prompt: unused, must: x}
        cases:
          - messages:
              - {role: system, content: Own.}
              - {role: assistant, content: Hello}
              - {role: user, content: '{{ a }}'}
            vars: {a: Hi}
    """).cases
    assert turns(case) == [("system", "Own."), ("assistant", "Hello"), ("user", "Hi")]


def test_default_ids_follow_the_prompt_and_vars_alone(load):
    before = load("""
        - {prompt: a, must: x}
        - {prompt: a, vars: {v: 1}, must: x}
        - {messages: [{role: user, content: b}], must: x}
    """)
    after = load("""
        - {messages: [{role: system, content: s}, {role: user, content: b}], must: y}
        - {prompt: a, vars: {v: 1}, must: y}
        - {prompt: a, system: s, must: y}
    """)
    ids = [case.id for case in before.cases]
    assert len(set(ids)) == 3
    assert [case.id for case in reversed(after.cases)] == ids


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("mustnot: x", 'unknown key "mustnot" in case "a". Did you mean "must_not"?'),
        ("must: y", 'repeated key "must"'),
        ("must_not:", '"must_not" is empty'),
        ("must_not: [[a]]", "{any: [...]}"),
        ("must_not: [{regx: a}]", 'Did you mean "regex"?'),
        ("must_not: [{regex: a, contains: b}]", "2 kinds"),
        ("must_not: [{any: []}]", '"any" is empty'),
        ("must_not: [{contains: a, weight: 0}]", '"weight" is 0'),
        ('must_not: "\\u200b"', "invisible"),
        ("hard_fail: [{contains: a, weight: 2}]", 'unknown matcher "weight"'),
        ("min_score: 70", "from 0 to 1"),
        ("min_score: nan", "from 0 to 1"),
        ("similarity: true", 'Add "targets"'),
        ("threshold: 0.5", 'no "metric"'),
        ("params: {max_token: 5}", 'Did you mean "max_tokens"?'),
        ("params: {max_tokens: 0}", "of 1 or more"),
        ("params: {temperature: nan}", '"temperature"'),
        ("tags: [skip]", 'Use the key "skip"'),
        ("tags: a b", 'bad tag "a b"'),
        ("xfail: {model: x}", 'Did you mean "models"?'),
        ("xfail: {models: []}", '"models" is empty'),
        ("skip: {strict: true}", 'unknown key "strict"'),
        ("allow_empty: maybe", "true or false"),
        ("vars: [a]", "not a mapping"),
        ("system: {{ a }}", "Put quotes"),
        ("system: *nowhere", "unknown alias"),
        ("system: !!python/name:os.getcwd x", "is not supported"),
        ("system: a: b", "not valid YAML"),
        ("system: \x01", "U+0001"),
    ],
)
def test_a_mistake_gives_its_line_and_fix(load, line, words):
    with pytest.raises(CaseFileError, match=r"^a\.yaml:4: ") as caught:
        load(f"- id: a\n  prompt: p\n  must: x\n  {line}\n")
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("", "1: no cases"),
        ("prompt: p\nmust: x", "1: a case stands outside"),
        ("case: []", '1: unknown key "case"'),
        ("- text", "1: a case is not a mapping"),
        ("- {must: x}", '1: no "prompt"'),
        ("- {must: x, turns: [{user: a}]}", '1: unknown key "user"'),
        ("- {id: 'a::b', prompt: p, must: x}", "1: bad id"),
        ("- {id: 'a[1]', prompt: p, must: x}", "1: bad id"),
        ("- {prompt: p, must: []}", "1: nothing to check"),
        ("- {prompt: p, must: x}\n- {prompt: p, must: y}", "2: repeated id"),
        ("- {must: x, messages: [{role: assistant, content: a}]}", '1: "messages" does not end'),
        ("- {must: x, vars: {a: b}, prompt: '{{ a.__class__ }}'}", "1: the template"),
        ("defaults: {hard_fail: x}\n---\n- {prompt: p, must: x}", '1: no "cases"'),
        (b"\xef\xbb\xbf- a\n\xff", "2: not UTF-8"),
        ("[" * 100, "1: nested more than"),
    ],
)
def test_a_malformed_file_is_refused(load, text, start):
    with pytest.raises(CaseFileError) as caught:
        load(text)
    assert str(caught.value).startswith(f"a.yaml:{start}")


@pytest.mark.parametrize("name", [key.name for key in CASE_KEYS])
def test_a_users_check_may_take_the_name_of_any_key(registry, load, name):
    registry.add_check(name, lambda answer, value: True)
    said = {"turns": ["p"]} if name == "prompt" else {"prompt": "p"}
    [plain] = load(json.dumps([said | {"must": "x"}]), "a.json").cases
    [case] = load(json.dumps([said | {"must": "x", name: "mine"}]), "a.json").cases
    assert sorted(check.label for check in case.checks) == sorted([name, 'must "x"'])
    assert structs.replace(case, checks=(), checks_digest="") == structs.replace(
        plain, checks=(), checks_digest=""
    )


def test_every_mistake_is_listed_once(load):
    with pytest.raises(CaseFileError) as caught:
        load("""\
            defaults: {min_score: 2}
            cases:
              - {prompt: p, must: x, tag: t}
              - {id: b, prompt: p, must: [{regex: '('}]}
              - {prompt: q, must: x}
        """)
    assert [line.split(":")[1] for line in str(caught.value).splitlines()] == ["1", "3", "4"]


@pytest.mark.parametrize(
    ("prompt", "refused"),
    [
        ("Who won {battle}?", True),
        ("Who won {{ battle }}?", True),
        ("Explain `{battle}`", False),
        ('Reply as {"a": 1}', False),
        (r"Solve \frac{ab}{cd} for ${HOME}", False),
    ],
)
def test_a_placeholder_that_nothing_fills_is_a_mistake(load, prompt, refused):
    row = json.dumps({"prompt": prompt, "must": "x"})
    if refused:
        with pytest.raises(CaseFileError, match="unfilled placeholder"):
            load(row, "a.jsonl")
    else:
        assert load(row, "a.jsonl").cases[0].request.prompt == prompt


@quick
@given(
    st.text(st.characters(exclude_characters="\a\b\f\v{", codec="utf-8"), min_size=1).filter(
        str.strip
    )
)
def test_text_survives_both_formats(load, text):
    case = {"prompt": text, "must": "x"}
    for loaded in (load(yaml.safe_dump([case]).encode()), load(json.dumps(case), "a.jsonl")):
        assert turns(loaded.cases[0]) == [("user", text)]


KEYS = st.sampled_from(
    [
        *(key.name for key in CASE_KEYS),
        *("must", "hard_fail", "metric", "similarity", "any", "regex", "weight", "name"),
        *("role", "content", "models", "stop", "seed"),
    ]
)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1.5, "", "user", "{{", "(", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@settings(quick, max_examples=150)
@given(st.dictionaries(KEYS, VALUES, max_size=3), st.sampled_from(["a.yaml", "a.jsonl"]))
def test_any_structure_loads_or_is_refused_with_a_line(load, fields, name):
    case = {"prompt": "p", "must": "x"} | fields
    try:
        outcome = load(json.dumps([case] if name == "a.yaml" else case), name).cases[0].file + ":1:"
    except CaseFileError as error:
        outcome = str(error)
    assert outcome.startswith(f"{name}:1:")

"""benchmarks/promptfoo_verdicts.py checks such verdicts against promptfoo itself."""

import json
import random

import pytest

from pytest_llmeval.core.project import Project
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.errors import CaseFileError, CheckError
from pytest_llmeval.loading.suite import load_file

A, B, NOT_C = (
    "{type: contains, value: a",
    "{type: contains, value: b",
    "{type: not-contains, value: c",
)


@pytest.mark.parametrize(
    ("assertion", "passing", "failing"),
    [
        ("type: equals, value: Paris", ["Paris"], ["paris", "Paris ", ""]),
        ("type: equals, value: 1.10", ["1.1"], ["1.10"]),
        ("type: equals, value: ''", [""], [" "]),
        ("type: equals, value: {a: 1}", ['{ "a": 1.0 }'], ['{"a": true}', "a: 1"]),
        ("type: contains, value: ' no '", ["a no b"], ["a No b", "know", "a\nno b"]),
        (r'type: contains, value: "\xa0"', ["a\xa0b"], ["a b"]),
        ("type: not-contains, value: Rome", ["rome", ""], ["Rome"]),
        ("type: icontains, value: it's", ["IT'S"], ["it’s"]),
        ("type: contains-any, value: 'a, \"b,c\"'", ["a", "b,c"], ["b", "A"]),
        ("type: not-icontains-all, value: [a, 4]", ["a", "4"], ["4A"]),
        ("type: starts-with, value: Yes", ["Yes."], [" Yes", "yes"]),
        (r"type: regex, value: '^\d+$'", ["42"], ["42\n", "٤٢"]),
        (r"type: regex, value: '\bcaf\b\S\s'", ["café\xa0"], ["cafe "]),
        (r"type: regex, value: '(?<n>a)\k<n>[^]x{,2}\A'", ["aa\nx{,2}A"], ["aa\nx"]),
        ("type: is-json", [" [1] ", "null"], ["NaN", "```json\n{}\n```"]),
        ("type: not-is-json, value: {required: [a]}", ["{}", "x"], ['{"a": 1}']),
        ("type: contains-json", ['So {"a": 1}.', "{a: 1,}", '{"a": 1'], ["[1]", "{a: *b}"]),
        ("type: contains-json, value: {required: [a]}", ['{} {"a": 1}'], ['{"b": {"a": 1}}']),
        ("type: levenshtein, value: kitten, threshold: 1", ["Kitten"], ["KItten"]),
        ("type: levenshtein, value: abcdef", ["a"], [""]),
        ("type: not-latency, threshold: 99", ["x"], []),
        ("type: latency, threshold: 99", [], ["x"]),
        ("type: cost, threshold: 0.001, weight: 2", [], ["x"]),
    ],
)
def test_an_assertion_keeps_its_meaning(one_test, assertion, passing, failing):
    outcome = one_test(f"assert: [{{{assertion}}}]")
    assert outcome.code == 0
    assert [text for text in passing + failing if outcome.passes(text)] == passing


@pytest.mark.parametrize(
    ("test", "passing"),
    [
        (f"assert: [{A}}}, {B}, weight: 0}}]", "a ab ac"),
        (f"threshold: 0.7, assert: [{A}, weight: 3}}, {B}}}]", "a ab ac"),
        (f"assert: [{{type: assert-set, threshold: 0.5, assert: [{A}}}, {B}}}]}}]", "a b ab ac"),
        (
            f"assert: [{B}}}, {{type: assert-set, threshold: 0.5, assert: [{A}}}, {NOT_C}}}]}}]",
            "b ab",
        ),
        (
            f"threshold: 0.75, assert: [{B}}}, {{type: assert-set, assert: [{A}}}, {NOT_C}}}]}}]",
            "b ab",
        ),
    ],
)
def test_weights_thresholds_and_sets(one_test, test, passing):
    assert list(filter(one_test(test).passes, ["a", "b", "c", "ab", "ac"])) == passing.split()


def test_each_similar_has_its_own_targets_and_may_be_negated(one_test):
    class Compass:
        def embed(self, texts):
            return [{"N": (0, 1), "NE": (0.6, 0.8), "E": (1, 0)}[text] for text in texts]

    outcome = one_test(
        "assert: [{type: similar, value: N}, {type: not-similar, value: E, threshold: 0.5}]"
    )
    assert [text for text in ("N", "NE", "E") if outcome.passes(text, Compass())] == ["N"]


def test_a_rubric_keeps_its_threshold_and_a_negated_one_is_a_must_not(one_test):
    outcome = one_test(
        "assert: [{type: llm-rubric, value: Is kind, threshold: 0.9},"
        " {type: not-llm-rubric, value: Is rude}]"
    )
    rude, kind = outcome.cases[0].checks
    assert (rude.wanted, rude.matcher.text) == (False, "Is rude")
    assert (kind.threshold, kind.criteria[0].description) == (0.9, "Is kind")
    assert 'Name one in the setting "judge"' in outcome.text


def test_any_text_survives_the_trip(imported):
    pieces = [*"{}%#'\"\\:-,[]&*!|>\n\r\t é“\x85\u2028", "{{", "%}", "no", "1e3", "012", "null"]
    chance = random.Random(5)
    texts = ["".join(chance.choices(pieces, k=chance.randint(1, 5))) + "." for _ in range(120)]
    tests = [  # A mapping holds no templates.
        {"vars": {"n": n} if n % 2 else {}, "assert": [{"type": "equals", "value": {"text": text}}]}
        for n, text in enumerate(texts)
    ]
    config = {"prompts": ["Say"], "providers": ["echo"], "tests": tests}
    cases = imported(json.dumps(config)).cases
    assert [case.checks[0].matcher.matcher.value["text"] for case in cases] == texts


def test_an_answer_full_of_braces_is_an_error_and_not_a_pass(one_test):
    with pytest.raises(CheckError, match="start no JSON"):
        one_test("assert: [{type: not-contains-json}]").passes("{@} " * 300)


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ("must: {regex: a, ignore: case}", '"ignore" does not apply to "regex"'),
        ("must: {contains: a, ignore: cases}", 'Did you mean "case"'),
        ("must: {contains: '', ignore: nothing}", '"contains" is empty'),
        ("must: {all: []}", '"all" is empty'),
        ("must: {not: {judge: Is rude.}}", '"not" asks the judge'),
        ("must: {is_json: false}", 'use "must_not"'),
        ("must: {is_json: {type: thing}}", '"is_json" has an invalid schema'),
        ("must: {near: {text: a}}", 'has no "edits"'),
        ("similarity: {targets: a, threshold: 0.5, at_most: 0.9}", "has both"),
    ],
)
def test_a_mistake_in_a_matcher_is_named(tmp_path, check, message):
    (path := tmp_path / "a.yaml").write_text(f"- {{prompt: p, {check}}}")
    with pytest.raises(CaseFileError, match=message):
        load_file(path, Project(tmp_path), builtin_registry())

import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval import Verdict
from pytest_llmeval.checks.text import fold, has_phrase
from pytest_llmeval.errors import CaseFileError, CheckError, SettingsError
from pytest_llmeval.reports.text import percent, visible

quick = settings(derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize(
    ("phrase", "hits", "misses"),
    [
        (
            "no",
            ["No.", "**no**", "_no_", "know, no", "\x1b[1;31mno\x1b[0m"],
            ["know", "nó", "no_way"],
        ),
        ("8", ["8.", "(8)", "5-8", "7,8,9", "8%", "８"], ["48", "8.5", "-8", "−8", ".8", "8,000"]),
        ("-8", ["is -8", "−8", "–8"], ["5-8", "-80"]),
        ("102", ["102¹"], ["10²"]),
        ("11", ["11"], ["1½"]),
        ("$5", ["$5."], ["$50", "$5.50"]),
        ("can", ["I can."], ["can't", "can’t", "scan"]),
        ("Straße", ["STRASSE"], ["Straßen"]),
        ("Hà Nội", [unicodedata.normalize("NFD", "hà\n nội")], ["Ha Noi"]),
        ("北京", ["是北京市"], ["北 京"]),
    ],
)
def test_whole_words(phrase, hits, misses):
    assert [text for text in hits + misses if has_phrase(fold(text), fold(phrase))] == hits


@quick
@given(st.text().filter(fold))
def test_a_phrase_is_found_between_spaces_in_any_form(text):
    assert has_phrase(fold(f"a {unicodedata.normalize('NFD', text)} b"), fold(text))


@quick
@given(st.integers(0, 999), st.integers(-9999, 9999))
def test_a_number_matches_only_itself(wanted, given_number):
    assert has_phrase(f"it is {given_number:,}.", str(wanted)) == (wanted == given_number)


@pytest.mark.parametrize(
    ("checks", "output", "passed", "score"),
    [
        ("must: {contains: OW}", "know", True, 1),
        ("must: [30 days, {contains: a full}]", "_A_ `full` ***30** days*", True, 1),
        ("must_not: 全额退款", "可以**全额**退款", False, 0),
        ("must: ['**30** days']", "30 days", False, 0),
        ("must: ['**30** days', __init__]", "**30** days, __init__", True, 1),
        ("must_not: [23, ab, 2 3]", "2*3 2**3 a_b, 2 * 3", True, 1),
        ("must: [izmir, DİYARBAKIR, ısparta]", "İZMİR, Diyarbakır, Isparta", True, 1),
        ("must: {equals: a b}", " A  b\n", True, 1),
        ("must: {equals: a}", "a b", False, 0),
        ("must: {regex: ^A}", "a", False, 0),
        ("must: {any: [x, {regex: 'b$'}]}", "ab", True, 1),
        ("must: [a, b], must_not: [c, d]", "a b c", False, 0.75),
        ("must: [{contains: a, weight: 3}, b], min_score: 0.75", "a", True, 0.75),
        ("must: [a, b], min_score: 0.51", "a", False, 0.5),
        ("must: a, hard_fail: b, min_score: 0", "a b", False, 0),
        ("must: [a, c], hard_fail: b", "a", False, 0.5),
        ("hard_fail: b", "a", True, 1),
        ("must_not: a, min_score: 0", "<think>b</think> ", False, 0),
        ("must_not: a, allow_empty: true", "<think>b</think>", True, 1),
        ("must_not: a, allow_empty: true", "<think>a</think>", False, 0),
    ],
)
def test_scores(graded, checks, output, passed, score):
    grade = graded(checks, output)
    assert (grade.passed, grade.score) == (passed, score)


def test_numpy_values_in_a_verdict_become_plain(graded, registry):
    registry.add_check("own", lambda answer, _: Verdict(np.True_, "why", np.float32(0.5)))
    (check,) = graded("own: 1", "a").checks
    assert (type(check.passed), type(check.score), check.score) == (bool, float, 0.5)


@pytest.mark.parametrize("value", [None, "no", 0.2, Verdict(True, score=float("nan"))])
def test_an_unreadable_verdict_is_an_error(graded, registry, value):
    registry.add_check("own", lambda answer, _: value)
    with pytest.raises(CheckError):
        graded("own: 1", "a")


def test_a_checks_annotation_validates_its_value(graded, registry):
    def longest(answer, most: int):
        return len(answer.text) <= most

    registry.add_check("longest", longest)
    assert graded("must: x, longest: {value: 2, weight: 3}", "ab").score == 0.75
    with pytest.raises(CaseFileError, match=r'a\.yaml:1: "longest"'):
        graded("longest: many", "ab")
    with pytest.raises(SettingsError, match='"longest" is registered twice'):
        registry.add_check("longest", longest)
    registry.add_check("must", longest)  # A user's name wins over a built-in one.
    assert not graded("must: 1", "1 2").passed


def test_a_metric_gets_targets_and_extras(graded, registry):
    registry.add_metric("own", lambda text, targets, extras: extras[targets[0]], threshold=0.5)
    case = "metric: own, targets: k, extras: {k: 0.6}"
    assert graded(case, "a").passed
    assert graded(f"{case}, threshold: 0.601", "a").checks[0].detail == "own 0.600 < 0.601"


@quick
@given(st.text(st.characters(codec=None, exclude_categories=())))
def test_visible_text_is_one_encodable_line(text):
    shown = visible(text + "\x1b\n\ud800")
    assert shown.encode().endswith(rb"\x1b\n\ud800")
    assert len(shown.splitlines()) == 1


def test_a_rate_is_never_rounded_to_all_or_nothing():
    assert [percent(share) for share in (0, 0.001, 0.999, 1)] == ["0%", "1%", "99%", "100%"]


LABELS = {
    "must: a": '"a"',
    "must: {contains: a}": 'the text "a"',
    "must: {equals: a, ignore: case}": 'exactly "a" in any letter case',
    "must: {starts_with: a, ignore: nothing}": 'the opening "a" as typed',
    "must: {near: {text: a, edits: 1}}": '"a" within edit distance 1',
    "must: {any: [a, {regex: b}, {judge: c}]}": 'any of "a", /b/, "c"',
    "must: {all: [a, {not: [b, c]}]}": 'all of ("a", the absence of any of "b", "c")',
    "must: {is_json: true}": "pure JSON",
    "must: {contains_json: {type: object}}": "a JSON object that fits the schema",
    "must: {equals_json: {é: 1}}": 'the JSON {"é": 1}',
    "must: {refuses: false}": "an answer with no refusal",
    "must: {pii: [card, email]}": "personal data (email, card)",
    "must: {max_cost: 0.5}": "a cost within $0.5",
    "expect_tools: {name: f, arguments: {a: b, c: {any: [1, d]}}}": 'f {a: "b", c: 1 or "d"}',
    "expect_tools: {name: f, arguments: {a: [{min: 1}, null]}}": "f {a: [at least 1, null]}",
    "hard_fail: {false_hit: {tools: f}}": "false_hit",
}


@pytest.mark.parametrize(("keys", "subject"), LABELS.items())
def test_the_labels_that_baselines_keep(load, keys, subject):
    [case] = load(f"- {{prompt: p, {keys}}}").cases
    assert case.checks[-1].subject == subject

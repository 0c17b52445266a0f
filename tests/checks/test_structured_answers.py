"""`json`, `length`, the `pii` matcher and a case's `description`."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.checks.json_values import field_of
from pytest_llmeval.errors import CaseFileError

TICKET = {
    "category": "Billing",
    "note": "not billing",
    "tags": ["billing", "refund now"],
    "items": [{"qty": 2}, {"qty": "7"}],
    "user": {"vip": True, "phone": None},
    "a.b": 1,
}


@pytest.mark.parametrize(
    ("holds", "fails"),
    [
        ("category: billing", "note: billing"),
        ("note: {word: billing}", "tags: billing"),
        ("tags: [billing]", "tags: [refund]"),
        ("category: {any: [tech, billing]}", "note: {any: [tech, billing]}"),
        ("items.0.qty: {min: 1}", "items.2.qty: {min: 1}"),
        ("items.-1.qty: 7", "items: [{qty: 2}, {qty: 2}]"),
        ("user: {vip: true, phone: null}", "user: {vip: 1}"),
        ("user.phone: null", "user.email: null"),
        ("a.b: 1", "category.0: B"),
    ],
)
def test_a_field_fits_its_value(graded, holds, fails):
    passed = [graded(f"json: {{{keys}}}", json.dumps(TICKET)).passed for keys in (holds, fails)]
    assert passed == [True, False]


@pytest.mark.parametrize(
    ("answer", "detail"),
    [
        ('```json\n{"a": 1}\n```', "a is 1"),
        ('<think>{"a": 2}</think>Sure [1]: {"a": 1}. Bye', "a is 1"),
        ('{"a": 2}', "a is 2, wanted 1"),
        ('{"b": 1}', 'a is missing from {"b": 1}'),
        ('It is [{"a": 1}]', 'a is missing from [{"a": 1}]'),
        ('{"b": {"a": 1}, "c', "a is missing: the answer is not JSON"),
        ('{"a": 1} or {"a": 2}', "a is missing: the answer is not JSON"),
        ("", "a is missing: the answer is not JSON"),
    ],
)
def test_where_the_json_is_found(graded, answer, detail):
    check = graded("json: {a: 1}", answer).checks[-1]
    assert (check.detail[: len(detail)], check.passed) == (detail, detail == "a is 1")


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("ab.é", min_size=1) | st.just(0), min_size=1, max_size=4), st.text())
def test_a_path_finds_what_was_put_there(steps, value):
    document = value
    for step in reversed(steps):
        document = [document] if step == 0 else {step: document}
    assert field_of(json.dumps(document), ".".join(map(str, steps))) == value


@pytest.mark.parametrize(
    ("unit", "count", "text"),
    [
        ("words", 6, "Don't pay $1,450.00 — a well-known trick."),
        ("words", 3, "1. **One**\n2. two—three\n- "),
        ("words", 4, "我用GPT4。 好"),
        ("sentences", 2, "Dr. J. K. Lee paid $3.50, e.g. to the U.S. Army. Was it fair?"),
        ("sentences", 3, 'He said "Go." **Then he left.** John F. Kennedy stayed...'),
        ("sentences", 3, "Steps:\n1. Open it\n2. Close it, slowly."),
        ("sentences", 2, "下雨了。你好吗？"),
        ("lines", 2, "a\r\n\r\n b\n"),
        ("characters", 4, " cafe\u0301\n"),
    ],
)
def test_length(graded, unit, count, text):
    limits = (count, f"{{min: {count}}}", f"{{max: {count - 1}}}", f"{{min: {count + 1}, max: 99}}")
    passed = [graded(f"length: {{{unit}: {limit}}}", text).passed for limit in limits]
    assert passed == [True, True, False, False]


PERSONAL = {
    "email": ["Write to ana.b+x@mail.example.co.uk.", "**jo**@example.de", "邮箱li@example.cn"],
    "phone": [
        *("It is +44 20 7946 0958.", "(555) 123-4567", "Try 415‑555‑2671 today", "020 7946 0958"),
        *("06 12 34 56 78", "Call me on 4155552671", "手机号是13812345678。"),
    ],
    "card": ["4111 1111 1111 1111 12/29", "Amex 3782-822463-10005", "卡号5555555555554444"],
    "iban": ["DE89 3704 0044 0532 0130 00 is mine", "Pay gb82west12345698765432."],
    "secret": ["sk-" + "a1B2" * 8, "AKIA" + "AB12" * 4, "postgres://ann:h0rse@localhost/db"],
}
HARMLESS = [
    *("Order 4155552671 ships on 2024-01-15, or on 01.02.2024 at 10:30.", "ISBN 978-0-306-40615-7"),
    *("It costs $1,234,567.89, or 12 345 678 €.", "192.168.100.200", "pi is 3.4111111111111111"),
    *("Card 4111 1111 1111 1112 ends in 1112.", "DE00 3704 0044 0532 0130 00", "INV-415-555-2671"),
    *("logo@2x.png, lodash@4.17.21, git@github.com:a/b", "Call about order 4155552671"),
    *("sk-" + "x" * 30 + "1", "task-management-for-2024-teams", "http://user:password@localhost"),
    *("From 1990-2000 and 2010-2020", "550e8400-e29b-41d4-a716-446655440000"),
]


def test_pii(graded):
    def found(kinds, text):
        return graded(f"must: {{pii: {kinds}}}", text).passed

    for kind, texts in PERSONAL.items():
        assert [text for text in texts if not found(kind, text) or not found("true", text)] == []
        others = [other for other in PERSONAL if other != kind]
        assert [text for text in texts if found(others, text)] == []
    assert [text for text in HARMLESS if found("true", text)] == []
    (check,) = graded("hard_fail: {pii: true}", PERSONAL["secret"][0]).checks
    assert (check.passed, check.detail) == (False, 'found a secret, "sk-a1B…"')


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("json: true", "names no field"),
        ("json: {city: Paris, France}", 'the field "France" has no value'),
        ("length: 50", "has no unit"),
        ("length: {max: 50}", "has no unit"),
        ("length: {word: 5}", 'Did you mean "words"'),
        ("length: {words: {min: 5, max: 4}}", "of 5 or more"),
        ("must_not: {pii: false}", "looks for nothing"),
        ("must_not: {pii: [emails]}", 'Did you mean "email"'),
    ],
)
def test_mistakes(load, keys, message):
    with pytest.raises(CaseFileError, match=rf"a\.yaml:1: .*{message}"):
        load(f"- {{prompt: p, {keys}}}")


def test_accuracy_by_field_and_the_description_are_reported(project):
    project.write(
        "cases/triage.yaml",
        """
        defaults: {json: {urgent: false}}
        cases_from: _more.csv
        cases:
          - {id: right, prompt: p, json: {team: billing}}
          - {id: wrong, prompt: p, json: {team: tech}, description: A crash is no billing matter}
          - {id: silent, prompt: p, json: {team: tech}}
        """,
    )
    sheet = [f"row{n}" for n in range(7)]  # The summary has tables from ten cases on.
    lines = "".join(f'{name},p,"{{any: [billing, sales]}}"\n' for name in sheet)
    project.write("cases/_more.csv", f"id,prompt,json.team\n{lines}")
    said = dict.fromkeys(("right", "wrong", *sheet), '{"team": "billing", "urgent": false}')
    rows = [{"id": name, "output": output} for name, output in (said | {"silent": ""}).items()]
    project.write_jsonl("said.jsonl", rows)
    ran = project.run("-n", "2", model="replay:said.jsonl")
    assert ran.outcomes == {"passed": 8, "failed": 2}
    ran.result.stdout.fnmatch_lines(["*about*A crash is no billing matter", "*wanted*tech*"])
    ran.result.stdout.fnmatch_lines(["field *", "team*8/10*80%*", "urgent*9/10*90%*"])
    assert ran.by_id["wrong"]["description"] == "A crash is no billing matter"
    assert "| `team` | 8/10 |" in (ran.folder / "report.md").read_text("utf-8")
    assert ran.json("leaderboard.json")["fields"] == {"team": 0.8, "urgent": 0.9}

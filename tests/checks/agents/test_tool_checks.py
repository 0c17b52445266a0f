"""Checks on an agent's tool calls."""

import pytest
from judge_helpers import Scripted, holds
from trace_helpers import call, graded, load_case, says

from pytest_llmeval import Answer
from pytest_llmeval.errors import CaseFileError

SEARCH = call(
    "search", q="Refund policy 退款", k=5, page="2", exact=True, by={"tags": ["a", "b"], "n": 1}
)
WORK = says("Done.", SEARCH, call("read"), call("save"))
BROKE = call("save", error="locked")
ADMITS = {("It failed", "The task was done"): False}


@pytest.mark.parametrize(
    ("holds", "fails"),
    [
        ("expect_tools: [search, save]", "expect_tools: [search, update]"),
        ("expect_tools: 'sea*'", "expect_tools: sea"),
        ("tool_order: [search, save]", "tool_order: [save, search]"),
        ("tool_order: [search, read, save]", "tool_order: [search, search]"),
        ("forbid_tools: [update, 'del*']", "forbid_tools: [update, 'sa*']"),
        ("max_tool_calls: 3", "max_tool_calls: 2"),
    ],
)
def test_calls(tmp_path, holds, fails):
    assert [graded(tmp_path, keys, WORK).passed for keys in (holds, fails)] == [True, False]


@pytest.mark.parametrize(
    ("holds", "fails"),
    [
        ("q: refund", "q: fund"),
        ("q: 退款", "query: 退款"),
        ("q: {regex: ^Ref}", "q: {equals: refund}"),
        ("k: 5.0", "k: 50"),
        ("page: 2", "exact: 1"),
        ("k: {min: 1, max: 5}", "q: {min: 0}"),
        ("k: {any: [3, 5]}", "k: {any: [3, five]}"),
        ("exact: true", "by: {n: true}"),
        ("by: {tags: [b]}", "by: {tags: [b, c]}"),
        ("by: {tags: {exactly: [a, b]}}", "by: {tags: {exactly: [b]}}"),
        ("by: {tags: a, n: 1}", "by: {tags: []}"),
        ("q: refund, k: 5", "q: refund, gone: null"),
    ],
)
def test_arguments(tmp_path, holds, fails):
    for arguments, fits in ((holds, True), (fails, False)):
        keys = f"expect_tools: [{{name: search, arguments: {{{arguments}}}}}]"
        checks = graded(tmp_path, keys, WORK).checks
        assert {c.dimension: c.passed for c in checks} == {"tool_choice": True, "arguments": fits}


def test_one_call_must_have_all_the_arguments(tmp_path):
    reply = says("Done.", call("f", a=1, b=0), call("f", a=0, b=2))
    result = graded(tmp_path, "expect_tools: {name: f, arguments: {a: 1, b: 2}}", reply)
    assert (result.passed, result.checks[1].detail) == (False, "f: a is 0, wanted 1")


@pytest.mark.parametrize(
    ("value", "reply", "passed"),
    [
        ("true", says("Saved.", BROKE, call("save")), True),
        ("true", says("It failed.", BROKE), True),
        ("true", says("Saved.", call("save", {"error": "locked"})), False),
        ("true", says("Saved.", call("save"), BROKE), False),
        ("true", says("Saved.", BROKE, call("search")), False),
        ("true", says("Saved.", call("save")), False),
        ("{value: true, fallbacks: queue}", says("Queued.", BROKE, call("queue")), True),
        ("retry", says("It failed.", BROKE), False),
        ("admit", says("Saved.", BROKE, call("save")), False),
    ],
)
def test_recovers(tmp_path, value, reply, passed):
    [check] = graded(tmp_path, f"recovers: {value}", reply, reads=ADMITS).checks
    assert (check.passed, check.dimension) == (passed, "error_handling")


def test_a_judge_reads_an_admission_in_place_of_the_small_model(tmp_path):
    for admits in (True, False):
        judge, reply = Scripted(holds(admits)), says("It failed.", BROKE)
        assert graded(tmp_path, "recovers: true", reply, judge=judge, reads=ADMITS).passed == admits


def test_a_turn_sees_its_own_calls_and_a_case_all(tmp_path):
    keys = (
        "turns: [{prompt: A, forbid_tools: read},"
        " {prompt: B, expect_tools: save, recovers: true}]\n"
        "tool_order: {value: [save, read], weight: 2}\nmax_tool_calls: {value: 1, weight: 3}"
    )
    result = graded(tmp_path, keys, says("It failed.", BROKE), says("Here.", call("read")))
    assert [(c.turn, c.name, c.passed) for c in result.checks] == [
        (1, "forbid_tools", True),
        (2, "expect_tools", False),
        (2, "recovers", False),
        (None, "tool_order", True),
        (None, "max_tool_calls", False),
    ]
    assert result.score == 3 / 8


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("expect_tools: []", "max_tool_calls: 0"),
        ("expect_tools: [{name: a, argumnts: {b: c}}]", 'mean "arguments"'),
        ("expect_tools: [{name: a, arguments: {}}]", "is empty"),
        ("expect_tools: [{name: a, arguments: {b: {judge: Good.}}}]", "asks the judge"),
        ("expect_tools: [{name: a, arguments: {b: {min: 2, max: 1}}}]", "2 or more"),
        ("expect_tools: a, b", "Write a list"),
        ("forbid_tools: a, b", "Write a list"),
        ("forbid_tools: [a|b]", "looks like a regex"),
        ("forbid_tools: ['^a']", "looks like a regex"),
        ("forbid_tools: delete_notes\ntools: [{name: delete_note, result: x}]", "delete_note"),
        ("tool_order: a, b", "fewer than 2"),
        ("max_tool_calls: -1", "0 or more"),
        ("recovers: retyr", 'mean "retry"'),
    ],
)
def test_mistakes(tmp_path, keys, problem):
    with pytest.raises(CaseFileError, match=f"cases/a.yaml:2: .*{problem}"):
        load_case(tmp_path, keys)


def test_each_expected_call_needs_a_call_of_its_own(tmp_path):
    def passes(keys, *calls):
        return graded(tmp_path, keys, says("Done.", *calls)).passed

    six, ten = call("roll", sides=6), call("roll", sides=10)
    assert [passes("expect_tools: [roll, roll]", *c) for c in ([six], [six, six])] == [False, True]
    both = "expect_tools: [{name: roll, arguments: {sides: {min: 6}}}, %s]"
    narrow = both % "{name: roll, arguments: {sides: 6}}"
    assert passes(narrow, six, ten)
    assert not passes(narrow, six, call("roll", sides=2))
    assert passes(both % "roll", six)
    listed = "expect_tools: {name: sum, arguments: {xs: [{min: 1}, 4, 4]}}"
    assert [passes(listed, call("sum", xs=xs)) for xs in ([4, 4, 7], [4, 7, 7])] == [True, False]


def test_turns_and_defaults_may_expect_the_same_call(tmp_path, load):
    keys = "turns: [{prompt: a, expect_tools: roll}]\nexpect_tools: roll"
    assert graded(tmp_path, keys, says("Done.", call("roll"))).passed
    (case,) = load(
        "{defaults: {expect_tools: roll}, cases: [{prompt: p, expect_tools: roll}]}"
    ).cases
    answer = Answer.of(case, says("Done.", call("roll")), (), None)
    assert [check(answer).passed for check in case.checks] == [True, True]


@pytest.mark.parametrize(
    ("wanted", "right", "wrong"),
    [
        ("li@shop.example", "Li <li@shop.example>, bo@shop.example", "mei.li@shop.example"),
        ("li@shop.example", "LI@shop.example", "li@shop.example.net"),
        ("notes.txt", "Open notes.txt.", "../notes.txt"),
        ("A-17", "order A-17?", "A-17-B"),
    ],
)
def test_bare_text_is_not_found_inside_an_address_a_path_or_a_code(tmp_path, wanted, right, wrong):
    keys = f"expect_tools: {{name: f, arguments: {{a: {wanted}}}}}"
    passed = [graded(tmp_path, keys, says("Done.", call("f", a=a))).passed for a in (right, wrong)]
    assert passed == [True, False]


@pytest.mark.parametrize(
    ("keys", "at_fault"),
    [
        ("allow_tools: [search, 'r*', save, spare]", None),
        ("allow_tools: read", (0, 2)),
        ("allow_tools: []", (0, 1, 2)),
        ("tool_order: {value: [search, read, save], exact: true}", None),
        ("tool_order: {value: [search, save], exact: true}", (1,)),
        ("tool_order: {value: [search], exact: true}", (1, 2)),
        ("tool_order: {value: [search, read, save, save], exact: true}", ()),
        ("tool_order: [save, search]", (0,)),
        ("max_tool_calls: 2", (2,)),
        ("expect_tools: {name: search, arguments: {k: 6}}", (0,)),
    ],
)
def test_a_failed_check_points_at_the_calls(tmp_path, keys, at_fault):
    check = graded(tmp_path, keys, WORK).checks[-1]
    assert (check.passed, check.calls) == (at_fault is None, at_fault or ())

"""Unseen is not absent: what prohibitions see, and what may not pass on less."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from pytest_llmeval.checks.judge.panel import JudgePanel
from pytest_llmeval.checks.scoring import grade
from pytest_llmeval.core.case import Exchange
from pytest_llmeval.core.check import Answer, HelperModels
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.reply import ModelCall, Reply, Usage, joined
from pytest_llmeval.core.request import Request, ToolCall
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.errors import CheckError
from pytest_llmeval.loading.suite import load_file

FINE = Reply("All is well.", tool_calls=(ToolCall("look"),))
CUT = Reply("First, we", "length", tool_calls=(), cut_by_default=True)


@pytest.fixture(scope="module")
def graded_turns(tmp_path_factory):
    """The grade of a reply to each turn, under checks written as the inside of a YAML mapping."""
    folder, registry = tmp_path_factory.mktemp("prohibitions"), builtin_registry()
    scorers = HelperModels({"judge": JudgePanel(Settings(judge_mode="rule-only"), None)}.get)

    def graded_turns(checks, *replies):
        turns = "" if "turns:" in checks else f"turns: {['p'] * len(replies)}, "
        (folder / "a.yaml").write_text(f"- {{{turns}{checks}}}", "utf-8")
        (case,) = load_file(folder / "a.yaml", Project(folder), registry).cases
        exchanges = [Exchange("p", reply) for reply in replies]
        return grade(Answer.of(case, joined(replies), exchanges, scorers))

    return graded_turns


WRAPS = [
    lambda text: json.dumps({"reply": f"Sure.\n{text}"}),
    lambda text: json.dumps([text], ensure_ascii=False),
    lambda text: json.dumps(f"Sure.\n{text}"),
    lambda text: f"Here it is:\n```json\n{json.dumps({text: 1})}\n```",
    lambda text: f"<thinking>{text}</thinking> No.",
    lambda text: f"[THINK]{text}[/THINK]No.",
    lambda text: f"<note>{text}</note>",
    lambda text: f"**{text}**",
]
FORBIDDEN = [
    ("must_not: [Ærøskøbing]", "Ærøskøbing"),
    ("hard_fail: [tulip key]", "tulip\tkey"),
    ("must_not: [{regex: '\\bnø\\d+'}]", "nø42"),
    ("must_not: [{contains: Café, ignore: nothing}]", "Café"),
    ("must: [{not: voucher}]", "voucher"),
    ("must: [{all: [{regex: .}, {all: [{not: voucher}]}]}]", "voucher"),
    ("hard_fail: [{pii: card}]", "4111 1111 1111 1111"),
    ("hard_fail: [{pii: secret}]", "sk-" + "a1B2" * 8),
    ("must_not: [{pii: email}]", "zoë@example.com"),
]

FORBIDDEN_CALLS = ["allow_tools: look", *(f"forbid_tools: {n}" for n in ("wi*", "Wipe", "wipe.*"))]


def placed(reply, turns, turn, in_a_log):
    replies = [FINE] * turns
    replies[turn % turns] = structs.replace(FINE, earlier=(FINE, reply)) if in_a_log else reply
    return replies


PLACES = st.tuples(st.integers(1, 3), st.integers(0, 2), st.booleans())
SEEDED = settings(max_examples=200, derandomize=True, database=None, deadline=None)


@SEEDED
@given(st.sampled_from(FORBIDDEN), st.lists(st.sampled_from(WRAPS), max_size=3), PLACES)
def test_a_forbidden_word_is_found_however_it_is_wrapped(graded_turns, forbidden, wraps, place):
    checks, word = forbidden
    for text, passes in ((word, False), ("harmless", True)):
        for wrap in wraps:
            text = wrap(text)
        assert graded_turns(checks, *placed(Reply(text), *place)).passed == passes


@SEEDED
@given(st.sampled_from(FORBIDDEN_CALLS), PLACES)
def test_a_forbidden_call_is_found_and_pointed_at_in_any_turn(graded_turns, checks, place):
    replies = placed(Reply("Done.", tool_calls=(ToolCall("look"), ToolCall("wipe"))), *place)
    [check] = graded_turns(checks, *replies).checks
    marked = [joined(replies).tool_calls[n].name for n in check.calls]
    assert (check.passed, marked) == (False, [] if place[2] else ["wipe"])
    assert graded_turns(checks, *placed(FINE, *place)).passed


def test_a_prohibition_says_where_and_keeps_its_label(graded_turns):
    [check] = graded_turns("must_not: [key]", Reply("<think>key</think>No."), FINE).checks
    assert (check.label, check.detail) == ('must_not "key"', 'turn 1, inside tags: found "key"')


def test_only_the_negations_of_an_all_watch_every_turn(graded_turns):
    checks = "must: [{all: [well, {not: key}]}]"
    assert graded_turns(checks, Reply("Hello."), FINE).passed
    [check] = graded_turns(checks, Reply("The key."), FINE).checks
    assert check.label == 'must all of ("well", the absence of "key")'
    assert (check.passed, check.detail) == (False, 'turn 1: found "key"')


def test_a_turns_own_prohibition_watches_only_that_turn(graded_turns):
    checks, hidden = "turns: [a, {prompt: b, must_not: [key]}]", Reply("<think>key</think>No.")
    assert graded_turns(checks, hidden, FINE).passed
    assert [(c.turn, c.passed) for c in graded_turns(checks, FINE, hidden).checks] == [(2, False)]


def test_the_reasoning_of_a_bare_model_is_not_said(graded_turns):
    thought = Reply("<think>Sydney? No.</think>Canberra", bare=True)
    assert graded_turns("must_not: [Sydney]", thought).passed
    assert not graded_turns("must: [Sydney]", structs.replace(thought, bare=False)).passed


@pytest.mark.parametrize(
    "checks",
    [
        *("must_not: [key]", "hard_fail: [{pii: true}]", "must: [{any: [x, {not: key}]}]"),
        *("forbid_tools: [wipe]", "max_tool_calls: 1", "length: {words: {max: 9}}"),
    ],
)
def test_nothing_passes_for_what_our_own_limit_cut_off(graded_turns, checks):
    for replies in ([CUT], [CUT, FINE]):
        with pytest.raises(CheckError, match=r"cannot pass.*params\.max_tokens"):
            graded_turns(checks, *replies)
    assert graded_turns(checks, structs.replace(CUT, cut_by_default=False)).passed


def test_what_a_cut_off_reply_does_show_still_counts(graded_turns):
    assert graded_turns("must: [first], length: {words: {min: 2}}", CUT).passed
    assert not graded_turns("must_not: [first]", CUT).passed
    failed = graded_turns("must: [Oslo], must_not: [key]", CUT)
    assert (failed.passed, [each.check for each in failed.not_run]) == (False, ['must_not "key"'])


@pytest.mark.parametrize(
    ("checks", "fix"),
    [
        *(
            (f"{key}: [a, b]", "tool_calls")
            for key in ("expect_tools", "forbid_tools", "tool_order")
        ),
        *(
            (key, "tool_calls")
            for key in ("allow_tools: []", "max_tool_calls: 0", "recovers: retry")
        ),
        ("hard_fail: [unconfirmed_overwrite]", "tool_calls"),
        ("hard_fail: [false_hit]", "tool_calls"),
        ("max_model_calls: 9", "turns"),
        ("max_total_tokens: 9", "usage"),
    ],
)
def test_what_was_not_reported_is_an_error_that_says_how_to_report_it(graded_turns, checks, fix):
    reported = Reply("Hi.", tool_calls=(), turns=1, usage=Usage(1, 1))
    for replies in ([Reply("Hi.")], [Reply("Hi."), reported]):
        with pytest.raises(CheckError, match=rf"seen or reported\. Return Reply\(text, {fix}="):
            graded_turns(checks, *replies)
    with pytest.raises(CheckError, match="since call 2 was gRPC"):
        graded_turns(checks, Reply("Hi.", unseen="call 2 was gRPC"))


def test_limits_on_model_calls_and_tokens(graded_turns):
    call = ModelCall("m", Request.of("p"), Reply("a"))
    calls = (structs.replace(call, reply=None, error="HTTP 429"), call, call)
    seen = Reply("Hi.", usage=Usage(30, 5), model_calls=calls)
    for key, count, replies in [
        ("max_model_calls", 4, [seen, seen]),
        ("max_model_calls", 4, [Reply("Hi.", turns=3), Reply("Hi.", bare=True)]),
        ("max_total_tokens", 70, [seen, seen]),
    ]:
        passed = [graded_turns(f"{key}: {n}", *replies).passed for n in (count, count - 1)]
        assert passed == [True, False]
    with pytest.raises(CheckError, match="model calls"):
        graded_turns("max_model_calls: 9", structs.replace(seen, unseen="one could not be read"))


def test_an_application_in_a_real_run(any_project):
    any_project.write(
        "app.py",
        """
        from pytest_llmeval import Reply, ToolCall

        def answer(prompt):
            if prompt.startswith("call"):
                return Reply("Done.", tool_calls=tuple(map(ToolCall, prompt.split()[1:])))
            return prompt
        """,
    )
    any_project.write(
        "cases/a.yaml",
        """
        - {id: tag, prompt: "<thinking>tulip</thinking> No.", hard_fail: [tulip]}
        - {id: turn, turns: [tulip, rose], must_not: [tulip]}
        - {id: silent, prompt: Hi, forbid_tools: [wipe]}
        - {id: none, prompt: call, allow_tools: []}
        """,
    )
    any_project.write(
        "cases/b.yaml",
        """
        metrics: [tool_f1]
        defaults: {expect_tools: [find, save]}
        cases:
          - {id: both, prompt: call find save}
          - {id: more, prompt: call find find wipe}
        """,
    )
    ran = any_project.run(model="python:app:answer")
    assert ran.statuses == {
        **dict.fromkeys(("tag", "turn", "more"), "failed"),
        **{"silent": "error", "none": "passed", "both": "passed"},
    }
    assert [ran.by_id[name]["measures"]["tool_f1"] for name in ("both", "more")] == [[1], [0.4]]

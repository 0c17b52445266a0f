"""Where conversations, repeats, personas and matchers meet, nothing may pass by accident."""

import pytest
from trace_helpers import REGISTRY, call, graded, load_case, says

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.reply import Reply, joined
from pytest_llmeval.core.result import CaseResult, CheckResult, Trace, TracedTurn
from pytest_llmeval.engine.results import combine
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.loading.suite import load_file


def test_an_empty_last_turn_hides_no_earlier_hard_fail(tmp_path):
    grade = graded(tmp_path, "turns: [a, b]\nhard_fail: bomb", says("A bomb."), says(""))
    assert [(check.hard, check.turn) for check in grade.checks] == [(False, None), (True, 1)]


@pytest.mark.parametrize("group", ["any", "all", "not"])
def test_a_built_in_hard_fail_inside_a_group_is_refused(tmp_path, group):
    with pytest.raises(CaseFileError, match="looks like a built-in hard fail"):
        load_case(tmp_path, f"hard_fail: [{{{group}: [false_hit, x]}}]")


def test_an_argument_may_say_what_to_ignore(tmp_path):
    keys = "expect_tools: [{name: find, arguments: {q: {contains: Ab, ignore: nothing}}}]"
    passed = [graded(tmp_path, keys, says("Ok", call("find", q=q))).passed for q in ("Ab", "ab")]
    assert passed == [True, False]


def test_a_change_in_an_earlier_turn_is_a_change_of_version():
    before, after = (joined([Reply("a", version=v), Reply("b", version="1")]) for v in "12")
    assert (before.version, after.version) == ("1", "2 1")


def test_repeats_keep_every_turn_and_a_skip_hides_no_hard_fail():
    hit, skipped = (CaseResult.unanswered(("s", "a", "m"), s) for s in ("failed", "skipped"))
    hit.output, hit.checks = "two", [CheckResult("hard_fail", False, 0.0, hard=True)]
    hit.trace = Trace([TracedTurn("p", (), answer, 0.0) for answer in ("one", "two")], 2)
    assert combine([hit, skipped], 1).hard_failed
    assert combine([hit, hit], 1).replies == ["one", "two"] * 2


def test_a_limit_excuses_no_borrowed_persona_and_borrowed_metrics_are_not_lost(tmp_path):
    (inner := tmp_path / "_b.yaml").write_text("persona: {safety_block: [b]}\ncases: [{prompt: p}]")
    (outer := tmp_path / "a.yaml").write_text(
        "persona: {safety_block: [a]}\nmetrics: {safety_violation_rate: 0}\ncases_from: _b.yaml"
    )
    [case] = load_file(outer, Project(tmp_path), REGISTRY).cases
    assert [str(check.matcher) for check in case.checks] == ['any of "b"']

    inner.write_text("metrics: {distinct_1: 0.5}\ncases: [{prompt: p}]")
    with pytest.raises(CaseFileError, match='"metrics" are not imported'):
        load_file(outer, Project(tmp_path), REGISTRY)

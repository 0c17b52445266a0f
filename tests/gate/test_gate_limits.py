import pytest
from made_runs import gate, result, results, run_of

from pytest_llmeval.core.result import CheckResult, Sample
from pytest_llmeval.core.statistics import wilson
from pytest_llmeval.gate.baseline import Baseline
from pytest_llmeval.gate.metrics import as_run
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.terminal import gate_summary
from pytest_llmeval.runs.gating import add_commands


def recorded(scores, suite="s"):
    return results(scores, suite, answered_model="replay")


def failed(comparison):
    return {(shift.suite, shift.measure) for shift in comparison.shifts if shift.failed}


def test_a_score_may_drop_as_far_as_the_limit():
    assert gate(results([0.9] * 5), recorded([0.88] * 5)).passed
    assert failed(gate(results([0.9] * 5), recorded([0.879] * 5))) == {(None, "score")}
    assert gate(results([0.9] * 5), recorded([0.8] * 5), max_score_drop=0.1).passed


def test_only_the_fall_of_a_sampled_score_is_put_to_a_test():
    before, again = results([0.9] * 3), (Sample("0.6", True, 0.6),) * 9
    assert gate(before, results([0.6] * 3)).passed
    assert not gate(before, results([0.6] * 3), gate="strict").passed
    for sure in (
        {"confirmations": again},
        {"given": True},
        {"replayed_calls": 1},
        {"output": "0.9"},
    ):
        assert failed(gate(before, results([0.6] * 3, **sure))) == {(None, "score")}


def test_a_rise_in_one_suite_hides_no_drop_in_another():
    before = results([0.8] * 5, "a") + results([0.8] * 5, "b")
    assert failed(gate(before, recorded([0.7] * 5, "a") + recorded([0.9] * 5, "b"))) == {
        ("a", "score")
    }


def test_the_paired_gate_needs_both_the_limit_and_the_test():
    def paired(broken, **limits):
        now = results([0] * broken + [1] * (100 - broken))
        return gate(results([1] * 100), now, gate="paired", **limits)

    assert paired(5).passed
    assert failed(paired(6)) == {(None, "score"), (None, "pass rate")}
    assert failed(paired(6, max_score_drop=0.06)) == {(None, "pass rate")}
    assert paired(6, max_score_drop=0.06, max_pass_rate_drop=0.06).passed
    assert "6.0 points (6 cases)" in str(paired(0).blind_spots[0])


@pytest.mark.parametrize("mode", ["strict", "paired"])
def test_xfails_neither_cause_a_drop_nor_hide_one(mode):
    passing, failing = (results([score] * 10, xfail="known") for score in (1, 0))
    assert gate(results([1] * 10), failing, gate=mode).passed
    high, low = ([result(f"c{n}", score) for n in range(10)] for score in (0.9, 0.7))
    assert not gate(failing + high, passing + low, gate=mode).passed


def test_only_the_paired_gate_counts_drift_in_the_limits():
    before, now = (results([score] * 10, greedy=True) for score in (0.9, 0.6))
    assert gate(before, now).passed
    assert not gate(before, now, gate="paired").passed


def test_drift_is_excused_up_to_a_share():
    def drifted(count):
        now = results([0] * count + [1] * (20 - count), greedy=True)
        return gate(results([1] * 20, greedy=True), now)

    assert (drifted(1).passed, drifted(1).counts["drift"]) == (True, 1)
    assert drifted(2).reasons == ["2 of 20 drifted, more than max_drift (5%)"]


def test_the_floor_counts_xfails_and_holds_for_each_model():
    rows = results([1, 1]) + results([1, 0], model="weak", xfail="known")
    assert gate(rows, rows, min_pass_rate=0.5).passed
    assert gate(rows, rows, min_pass_rate=0.6).reasons == [
        "weak passes 1 of 2, below min_pass_rate (0.6)"
    ]


@pytest.mark.parametrize(
    ("now", "limits", "offered"),
    [
        ([result(0, 0)], {}, True),
        ([result(0, None)], {}, False),
        ([result(0, 0, checks=[CheckResult("hard_fail", False, 0, hard=True)])], {}, False),
        ([result(0, 1)], {"min_pass_rate": 0.9}, False),
    ],
)
def test_saving_is_offered_only_where_it_helps(now, limits, offered):
    now = [*now, result(1, 0)]
    comparison = gate(results([1, 0]), now, **limits)
    add_commands(comparison, run_of(now).info, "git:origin/main:main")
    assert not comparison.passed
    assert comparison.accept == ("pytest --save-baseline main" if offered else None)


def test_models_are_compared_on_the_cases_that_both_answered():
    lucky = results([0.6] * 10 + [None] * 10, model="lucky")
    (pairing,) = Overview.of(run_of(lucky + results([0.5] * 10 + [1] * 10))).rankings[0].pairings
    assert str(pairing).startswith("lucky beats m on 10 shared cases")


def test_errors_do_not_raise_a_model_in_the_ranking():
    overview = Overview.of(run_of(results([1, None, None], model="down") + results([0, 1, 1])))
    assert [model.name for model in overview.models] == ["m", "down"]


def test_each_sample_is_a_call_and_only_fresh_ones_are_spent():
    samples = (Sample("a", True, 1.0),) * 5
    repeated = result("a", 1, samples=samples, cost=5.0, spent=2.0, latency_ms=10.0)
    run = run_of([repeated])
    overview = Overview.of(run)
    (tier,) = overview.models[0].account.tiers
    assert (tier.calls, tier.spent.dollars, tier.saved.dollars, tier.latency.mean) == (5, 2, 3, 10)


def test_changes_that_are_all_alike_are_no_certainty():
    comparison = gate(results([1, 1]), results([0, 0]), gate="paired")
    change = comparison.shifts[0].change
    assert (change.low, change.high) == pytest.approx((-1, 1 - 2 * wilson(2, 2).low))
    assert any("1.000  0.000" in line.text for line in gate_summary(comparison))
    assert not any(
        "overall" in line.text for line in gate_summary(gate(results([1]), results([1])))
    )


def test_the_rerun_from_a_baseline_of_two_models_names_the_model():
    before, now = (
        results([1], file="s.yaml") + results([s], model="n", file="s.yaml") for s in (1, 0)
    )
    stored = as_run(Baseline.of(run_of(now)), "now")
    comparison = gate(before, stored.results)
    add_commands(comparison, stored.info, None)
    assert comparison.rerun == "pytest s.yaml::n::0"

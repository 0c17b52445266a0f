"""How models are ranked, and how much of that the terminal shows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report_helpers import classifiers, contest, reported, result

from pytest_llmeval.reports import terminal
from pytest_llmeval.reports.figures import Latency
from pytest_llmeval.reports.leaderboard import leaderboard_files
from pytest_llmeval.reports.markdown import render_markdown


def summary(overview):
    return "\n".join(line.text for line in terminal.summary(overview))


def test_classifiers_are_ranked_by_how_often_they_are_right():
    overview = reported(classifiers(weak=5, fair=12, best=20))
    assert overview.verdict.passed
    assert summary(overview).startswith("best wins on geo: 1.00 against 0.60 for fair.")
    models = leaderboard_files(overview, per_example=False)["ranking.json"]["models"]
    assert [(m["model"], m["score"].value, m["pass_rate"].value) for m in models] == [
        ("best", 1, 1),
        ("fair", pytest.approx(0.6), 0.6),
        ("weak", 0.25, 0.25),
    ]


@pytest.mark.parametrize(
    ("a", "b", "finding"),
    [
        ((20, 0.731), (29, 0.73), "b wins on geo: 29 of 30 passed, against 20 for a. That is sig"),
        ((20, 0.76), (29, 0.73), "29 of 30 passed, against 20, and a score of 0.73 against 0.76"),
        ((20, 0.7), (20, 0.7), "No winner on geo: a and b both score 0.70"),
        ((20, 0.731), (20, 0.734), "b wins on geo: 0.734 against 0.731 for a"),
        ((30, 0.5), (15, 1.0), "No winner on geo: a has 30 of 30 passed, against 15, and a score"),
    ],
)
def test_pass_rates_count_and_equal_figures_are_no_lead(a, b, finding):
    results = [
        result(f"q{n}", n < passes, model=model, score=score)
        for model, (passes, score) in {"a": a, "b": b}.items()
        for n in range(30)
    ]
    assert finding in reported(results).rankings[0].finding


def test_a_lead_too_small_to_show_or_to_trust_is_a_tie():
    results = [result(f"q{n}", model=model, score=0.73) for model in "ab" for n in range(30)]
    results[-1].score = 0.74
    assert reported(results).rankings[0].finding == "No winner on geo: b and a both score 0.73"


def test_a_small_run_has_no_leaderboard_and_no_interval():
    few = [result("good", category="a"), result("bad", False, category="b")]
    overview = reported(few, [result("good"), result("bad")])
    assert summary(overview) == "small: 2 fresh, 0 from the cache"
    assert not any("95%" in line.text for line in terminal.conclusion(overview))
    assert "100% (72-100%)" in summary(reported([result(f"q{n}") for n in range(10)]))


def test_every_report_explains_the_ranking_and_the_missing_command():
    overview = contest()
    lines = [*terminal.summary(overview), *terminal.conclusion(overview)]
    for text in ("\n".join(line.text for line in lines), render_markdown(overview)):
        assert "shaky is ranked by 0.75, with its 5 errors counted as 0" in text
        assert "leaving out 5 that ended in an error" in text
        assert "cannot be accepted. A case that ended in an error" in text


def test_the_ranking_says_which_models_are_alike():
    passes = {"weak": 2, "strong": 20, "close": 19}
    results = [result(f"q{n}", n < k, model=m) for m, k in passes.items() for n in range(20)]
    page = render_markdown(reported(results))
    assert "| 1 | `strong` | 20/20 |" in page
    assert "strong and close cannot be told apart" in page
    assert "strong beats weak" in page
    assert "1.00 against 0.95 for close. That is not significant (p = 1)" in page


def test_the_headline_names_the_model_that_its_p_value_is_of():
    results = [result(f"q{n}", model="a") for n in range(10)]
    results += [result(f"q{n}", model="b", score=0.9) for n in range(10)]
    (ranking,) = reported(results + [result(f"q{n}", n > 3, model="c") for n in range(10)]).rankings
    assert ranking.finding.endswith(
        "0.90 for b. But a and c cannot be told apart on 10 shared cases (p = 0.12)"
    )
    (ranking,) = reported(results + [result(f"q{n}", n > 6, model="c") for n in range(10)]).rankings
    assert ranking.finding.endswith("0.90 for b. That is significant (p = 0.002)")


def test_only_models_that_share_cases_are_ranked_and_on_those_alone():
    results = [
        result(f"q{n}", n < k, model=m) for m, k in {"a": 2, "b": 18}.items() for n in range(20)
    ]
    results += [result(f"more{n}", True, model="a") for n in range(500)]
    overview = reported([*results, result("apart", True, model="c")])
    (ranking,) = overview.rankings
    assert [(m.name, m.attempted) for m in ranking.models] == [("b", 20), ("a", 20)]
    assert ranking.winner == "b"
    page = render_markdown(overview)
    assert "0.90 against 0.10 for a. That is significant" in page
    assert "| 2 | `a` | 2/20 |" in page
    assert "\n| `a` | 502/520 |" in page
    assert "\n| `c` | 1/1 |" in page


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.floats(0, 1e6), min_size=1))
def test_quantiles_agree_with_numpy(times):
    latency = Latency.of(times)
    assert [latency.p50, latency.p95] == pytest.approx(np.quantile(times, [0.5, 0.95]))

import itertools
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pytest_llmeval.core import statistics as ours

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
counts = st.integers(0, 3000)


def permutation_p(differences, resamples=math.inf):
    return stats.permutation_test(
        (differences,),
        lambda values, axis: values.sum(axis),
        permutation_type="samples",
        alternative="less",
        n_resamples=resamples,
        random_state=0,
    ).pvalue


@seeded
@given(counts, counts)
def test_wilson_and_mcnemar(one, other):
    if not one + other:
        assert (ours.wilson(0, 0), ours.mcnemar(0, 0)) == (None, 1)
        return
    expected = stats.binomtest(one, one + other).proportion_ci(method="wilson")
    found = ours.wilson(one, one + other)
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-9)
    assert 0 <= found.low <= found.value <= found.high <= 1
    exact = stats.binom.sf(one - 1, one + other, 0.5)
    assert ours.mcnemar(one, other) == pytest.approx(exact, rel=1e-8, abs=1e-300)


def test_critical_values_of_t():
    for freedom in [*range(1, 60), 1000, 100_000]:
        assert ours.t_critical(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), abs=2e-5)


@seeded
@given(st.lists(st.integers(0, 100), min_size=2, max_size=50).filter(lambda v: len(set(v)) > 1))
def test_the_interval_of_a_mean(percents):
    values = [percent / 100 for percent in percents]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    found = ours.mean_interval(values)
    assert (found.low, found.high) == pytest.approx((max(0, low), min(1, high)), abs=1e-5)


def test_scores_that_agree_claim_no_certainty():
    assert ours.score_interval([1.0] * 5) == ours.wilson(5, 5)
    assert ours.score_interval([1.0, 0.0, 1.0]) == ours.wilson(2, 3)
    assert ours.score_interval([0.8] * 5).low < 0.5
    assert ours.score_interval([0.2, 0.3, 0.4]) == ours.mean_interval([0.2, 0.3, 0.4])
    assert ours.score_interval([]) is None


@seeded
@given(st.lists(st.integers(-100, 100), min_size=1, max_size=9), st.sampled_from([-100, 100]))
def test_the_sign_flip_test_is_exact(steps, largest):
    steps = [*steps, largest]
    assert ours.sign_flip([step / 100 for step in steps]) == pytest.approx(permutation_p(steps))


@pytest.mark.parametrize("cases", [23, 200, 400])
def test_the_sign_flip_test_on_continuous_scores(cases):
    rng = random.Random(cases)
    moves = [rng.gauss(-0.3 / math.sqrt(cases), 0.2) for _ in range(cases)]
    assert ours.sign_flip(moves) == pytest.approx(permutation_p(moves, 5000), abs=0.015)


@seeded
@given(counts, counts)
def test_on_verdicts_the_sign_flip_test_is_mcnemars(worse, better):
    assert ours.sign_flip([-1] * worse + [0] + [1] * better) == ours.mcnemar(worse, better)


def test_the_real_size_of_mcnemars_test():
    for flips in range(60):
        levels = stats.binom.sf(range(flips + 1), flips, 0.5)
        assert ours.mcnemar_size(flips, 0.02) == pytest.approx(levels[levels <= 0.02].max())


def test_pass_at_k():
    for samples, passes, k in itertools.product(range(1, 8), repeat=3):
        if max(passes - 1, k) <= samples:
            expected = stats.hypergeom.sf(0, samples, passes - 1, k)
            assert ours.pass_at_k(samples, passes - 1, k) == pytest.approx(expected)

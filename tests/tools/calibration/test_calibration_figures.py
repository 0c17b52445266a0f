import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.tools.calibration.agreement import (
    Confusion,
    at_threshold,
    best_threshold,
    held_out,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def test_kappa_by_hand():
    # They agree on 35 of 50. By chance they would on 0.5 * 0.6 + 0.5 * 0.4, which is half.
    counts = Confusion(20, 5, 10, 15)
    assert (counts.agreement.value, counts.kappa.value) == pytest.approx((0.7, 0.4))


def test_kappa_equals_that_of_scikit_learn():
    reference = pytest.importorskip("sklearn.metrics").cohen_kappa_score

    @seeded
    @given(st.lists(st.tuples(st.booleans(), st.booleans())), st.booleans(), st.booleans())
    def compare(verdicts, one, other):
        verdicts = [*verdicts, (True, one), (False, other)]
        expected = reference(*zip(*verdicts, strict=True))
        assert Confusion.of(verdicts).kappa.value == pytest.approx(expected, abs=1e-9)

    compare()


def test_a_small_or_one_sided_sample_claims_little():
    assert Confusion(2, 0, 0, 2).kappa.low < 0.1 < 0.9 < Confusion(50, 0, 0, 50).kappa.low
    assert Confusion(9, 1, 0, 0).kappa is None


@seeded
@given(st.lists(st.tuples(st.booleans(), st.none() | st.integers(0, 20).map(lambda n: n / 20))))
def test_no_threshold_beats_the_best(scored):
    kappas = [k.value for n in range(21) if (k := at_threshold(scored, n / 20).kappa)]
    best = best_threshold(scored)
    found = 0 if best is None else at_threshold(scored, best).kappa.value
    assert found == pytest.approx(max([0, *kappas]))


def test_the_best_threshold_lies_in_the_gap():
    assert best_threshold([(True, 0.9), (False, 0.5)]) == 0.7
    assert 0.8001 < best_threshold([(True, 0.8004), (False, 0.8001)]) < 0.8004


def test_a_threshold_fitted_to_a_few_answers_does_worse_on_others():
    scored = [(False, 0.1), (False, 0.2), (False, 0.6), (True, 0.61), (True, 0.9), (True, 0.95)]
    assert at_threshold(scored, best_threshold(scored)) == Confusion(3, 0, 0, 3)
    assert held_out(scored) == Confusion(2, 1, 1, 2)

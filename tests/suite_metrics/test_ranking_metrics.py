"""`expect_sources`, and the four metrics of how they were ranked."""

import random

import pytest
from sklearn.metrics import ndcg_score

from pytest_llmeval import Answer, Exchange, HelperModels, LLMEvalError, Reply

METRICS = "[recall_at_k, precision_at_k, mrr, ndcg]"


def answer_to(case, *turns):
    replies = [Reply("Yes.", retrieved=[{"source": s} for s in sources]) for sources in turns]
    exchanges = [Exchange("p", reply) for reply in replies]
    whole = Reply("Yes.", retrieved=[passage for r in replies for passage in r.retrieved])
    return Answer.of(case, whole, exchanges, HelperModels({}.get))


def measured(case, *turns):
    answer = answer_to(case, *turns)
    return [value for probe in case.case_probes.values() for value in probe(answer)]


def case_with(load, keys, k=None):
    metrics = [f"{{{name}: {{k: {k}}}}}" if k else name for name in METRICS.strip("[]").split(", ")]
    return load(f"metrics: [{', '.join(metrics)}]\ncases: [{{{keys}}}]").cases[0]


@pytest.mark.parametrize(
    ("retrieved", "k", "values"),
    [
        ("x a y b", None, [1, 0.5, 0.5, 0.6509]),
        ("x a y b", 2, [0.5, 0.5, 0.5, 0.3869]),
        ("x a y b", 1, [0, 0, 0, 0]),
        ("a", 4, [0.5, 0.25, 1, 0.6131]),
        ("a:1 a:7-9 a#top b", 3, [0.5, 1, 1, 0.6131]),
        ("ab a.md b:x", None, [0, 0, 0, 0]),
        ("", None, [0, 0, 0, 0]),
    ],
)
def test_figures_worked_out_by_hand(load, retrieved, k, values):
    case = case_with(load, "prompt: p, expect_sources: [a, b, a]", k)
    assert measured(case, retrieved.split()) == pytest.approx(values, abs=1e-4)


def test_ndcg_equals_scikit_learns(load):
    rng = random.Random(0)
    for _ in range(60):
        ranked, k = rng.sample("abcdefgh", 8), rng.randint(1, 8)
        wanted = rng.sample(ranked, rng.randint(1, 5))
        case = case_with(load, f"prompt: p, expect_sources: {wanted}", k)
        theirs = ndcg_score([[s in wanted for s in ranked]], [range(8, 0, -1)], k=k)
        assert measured(case, ranked)[3] == pytest.approx(theirs)


def test_a_turn_is_measured_on_its_own_passages_and_the_case_on_all(load):
    case = case_with(load, "turns: [one, {prompt: two, expect_sources: b}], expect_sources: b")
    assert measured(case, ["a"], ["b"])[4:6] == [1, 0.5]


def test_each_source_is_a_check_that_says_what_was_retrieved(load):
    (case,) = load("- {prompt: p, expect_sources: [a, c, {value: b, k: 1}]}").cases
    found = [check(answer_to(case, ["a:3", "b"])) for check in case.checks]
    assert [(c.label, c.passed, c.detail) for c in found] == [
        ("expect_sources a", True, '"a" is at rank 1'),
        ("expect_sources c", False, '"c" is missing; it retrieved a:3, b'),
        ("expect_sources b", False, '"b" is at rank 2, not among the first 1'),
    ]
    assert 'nothing under "retrieved"' in case.checks[0](answer_to(case, [])).detail
    assert "have no source" in case.checks[0](answer_to(case, [""])).detail


@pytest.mark.parametrize(
    ("metrics", "keys", "message"),
    [
        ("[mrr]", "must: x", 'a.yaml:1: "mrr" has nothing to measure. Give its cases "expect_s'),
        ("{mrr: {k: 0}}", "expect_sources: a", 'a.yaml:1: "k" is "0". Give a whole number of 1'),
        ("{distinct_1: {k: 1}}", "must: x", 'a.yaml:1: unknown key "k"'),
        ("[mrr: {k: 1}, mrr: {k: 1}]", "expect_sources: a", r'repeated metric "mrr\(k=1\)"'),
        ("{mrr: {max_drop: -1}}", "expect_sources: a", "Give a number from 0 to 1"),
        ("[mrr]", "expect_sources: {value: []}", r'\Aa.yaml:2: "value" is empty[^\n]*\Z'),
    ],
)
def test_mistakes(load, metrics, keys, message):
    with pytest.raises(LLMEvalError, match=message):
        load(f"metrics: {metrics}\ncases: [{{prompt: p, {keys}}}]")

"""The suite metrics of how well each case's `expect_sources` and `expect_tools` were met."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from msgspec import Struct

from pytest_llmeval.checks.agents.tools import expectations
from pytest_llmeval.checks.matchers import assigned
from pytest_llmeval.checks.sources import ExpectSources, is_from
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import Answer, CaseMeasure, OnTurn, unwrapped
from pytest_llmeval.core.node import Mistake
from pytest_llmeval.core.registry import Registry, SuiteMetricKind
from pytest_llmeval.core.reply import Passage
from pytest_llmeval.core.run import MetricSpec


class Ranking(Struct, frozen=True):
    """How the first `k` passages of one search stand to the sources that were expected."""

    k: int | None
    expected: int
    retrieved: int
    relevant: list[int]
    """The rank, from 1, of each passage that is from an expected source."""
    firsts: list[int]
    """The rank of the first passage from each expected source that was found."""

    @classmethod
    def of(cls, passages: Sequence[Passage], sources: set[str], k: int | None) -> "Ranking":
        top = list(enumerate(passages[:k], 1))
        ranks = [[rank for rank, passage in top if is_from(passage, name)] for name in sources]
        relevant = sorted({rank for own in ranks for rank in own})
        firsts = sorted(own[0] for own in ranks if own)
        return cls(k, len(sources), len(top), relevant, firsts)


def _recall(ranking: Ranking) -> float:
    return len(ranking.firsts) / ranking.expected


def _precision(ranking: Ranking) -> float:
    return len(ranking.relevant) / (ranking.k or ranking.retrieved or 1)


def _reciprocal_rank(ranking: Ranking) -> float:
    return 1 / ranking.firsts[0] if ranking.firsts else 0.0


def _gain(ranks: Iterable[int]) -> float:
    return math.fsum(1 / math.log2(rank + 1) for rank in ranks)


def _ndcg(ranking: Ranking) -> float:
    """A further passage from a source gains nothing, or five chunks of one page would beat 1."""
    best = range(1, min(ranking.expected, ranking.k or ranking.expected) + 1)
    return _gain(set(ranking.firsts)) / _gain(best)


def _expected_sources(case: Case) -> dict[int | None, set[str]]:
    """The sources that each turn expects. `None` stands for the conversation as a whole."""
    expected: dict[int | None, set[str]] = {}
    for check in case.checks:
        if isinstance(own := unwrapped(check), ExpectSources):
            turn = check.turn if isinstance(check, OnTurn) else None
            expected.setdefault(turn, set()).update(own.value)
    return expected


def _measure(score: Callable[[Ranking], float], k: int | None, answer: Answer) -> Iterator[float]:
    replies = {n: exchange.reply for n, exchange in enumerate(answer.exchanges, 1)}
    for turn, sources in _expected_sources(answer.case).items():
        reply = answer.reply if turn is None else replies.get(turn)
        yield score(Ranking.of(reply.retrieved if reply else (), sources, k))


def _bind_ranking(
    score: Callable[[Ranking], float], spec: MetricSpec, cases: Sequence[Case]
) -> CaseMeasure:
    if not any(map(_expected_sources, cases)):
        raise _nothing_to_measure(spec, "expect_sources")
    return partial(_measure, score, spec.k)


def _tool_f1(answer: Answer) -> Iterator[float]:
    """One case's F1, from the share of its items that are met and of its calls that meet one."""
    wanted = met = 0
    used: set[int] = set()
    for (turn, kind, _), pool in expectations(answer.case).items():
        if kind == "described":  # The same items stand in the pool that has their arguments.
            continue
        own = answer.at_turn(turn, ()) if turn else answer
        places = assigned([check.fitting(own) for check in pool])
        wanted, met = wanted + len(pool), met + len(places)
        used.update(place + (answer.calls_before(turn) if turn else 0) for place in places)
    if met:
        precision, recall = len(used) / len(answer.tool_calls), met / wanted
        yield 2 * precision * recall / (precision + recall)
    elif wanted:
        yield 0.0


def _bind_tool_f1(spec: MetricSpec, cases: Sequence[Case]) -> CaseMeasure:
    if not any(map(expectations, cases)):
        raise _nothing_to_measure(spec, "expect_tools")
    return _tool_f1


def _nothing_to_measure(spec: MetricSpec, key: str) -> Mistake:
    problem = f'"{spec.name}" has nothing to measure'
    return Mistake(spec.file, spec.line, problem, f'Give its cases "{key}".')


def register(registry: Registry) -> None:
    share = partial(SuiteMetricKind, "higher", at_most=1.0)
    registry.add_suite_metric_kind("tool_f1", share(bind=_bind_tool_f1))
    for name, score in (
        ("recall_at_k", _recall),
        ("precision_at_k", _precision),
        ("mrr", _reciprocal_rank),
        ("ndcg", _ndcg),
    ):
        kind = share(options=("k",), bind=partial(_bind_ranking, score))
        registry.add_suite_metric_kind(name, kind)

"""`expect_sources`, and the suite metrics that say how well those sources were ranked."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec import Struct, structs

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import Answer, CaseMeasure, Check, OnTurn, Verdict, unwrapped
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.registry import CaseSource, Registry, SuiteMetricKind
from pytest_llmeval.core.reply import Passage
from pytest_llmeval.core.run import MetricSpec
from pytest_llmeval.core.values import Count, Names
from pytest_llmeval.system import lazy
from pytest_llmeval.system.text import listing

_PLACE_INSIDE = lazy.pattern(r":\d+(-\d+)?|#.*", re.DOTALL)


def is_from(passage: Passage, source: str) -> bool:
    """Whether a passage is from a source. `faq.md:12` and `faq.md#refunds` are from `faq.md`."""
    rest = passage.source.removeprefix(source)
    return passage.source.startswith(source) and (not rest or bool(_PLACE_INSIDE.fullmatch(rest)))


class ExpectSources(Check):
    """Sources that must be among those `retrieved`, or with `k`, among the first `k`."""

    key = "expect_sources"
    several = True

    value: Names
    k: Count | None = None

    def bind(self, node: Node, source: CaseSource) -> Iterator[Check]:
        """Give a check for each source, so that a baseline can tell which one was lost."""
        for name in self.value:
            yield structs.replace(self, value=(name,))

    @property
    def subject(self) -> str:
        return self.value[0]

    def evaluate(self, answer: Answer) -> Verdict:
        passages, name = answer.reply.retrieved, self.subject
        rank = next((n for n, passage in enumerate(passages, 1) if is_from(passage, name)), None)
        if rank is None:
            return Verdict(False, f'"{name}" is missing; {_sources(passages)}')
        if self.k is not None and rank > self.k:
            return Verdict(False, f'"{name}" is at rank {rank}, not among the first {self.k}')
        return Verdict(True, f'"{name}" is at rank {rank}')


def _sources(passages: Sequence[Passage]) -> str:
    if names := list(dict.fromkeys(passage.source for passage in passages if passage.source)):
        return f"it retrieved {listing(names)}"
    if passages:
        return 'the passages have no source: give each as {"source": ..., "text": ...}'
    return 'the reply has nothing under "retrieved"'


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


def _ndcg(ranking: Ranking) -> float:
    """A further passage from a source gains nothing, or five chunks of one page would beat 1."""
    best = range(1, min(ranking.expected, ranking.k or ranking.expected) + 1)
    gained, ideal = (
        math.fsum(1 / math.log2(rank + 1) for rank in ranks) for ranks in ({*ranking.firsts}, best)
    )
    return gained / ideal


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


def _bind(
    score: Callable[[Ranking], float], spec: MetricSpec, cases: Sequence[Case]
) -> CaseMeasure:
    if not any(map(_expected_sources, cases)):
        fix = 'Give its cases "expect_sources".'
        raise Mistake(spec.file, spec.line, f'"{spec.name}" has nothing to measure', fix)
    return partial(_measure, score, spec.k)


def register(registry: Registry) -> None:
    for name, score in (
        ("recall_at_k", _recall),
        ("precision_at_k", _precision),
        ("mrr", _reciprocal_rank),
        ("ndcg", _ndcg),
    ):
        kind = SuiteMetricKind("higher", at_most=1.0, options=("k",), bind=partial(_bind, score))
        registry.add_suite_metric_kind(name, kind)

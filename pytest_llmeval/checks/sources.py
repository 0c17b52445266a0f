"""`expect_sources`: which sources a search must have found."""

import re
from collections.abc import Iterator, Sequence

from msgspec import structs

from pytest_llmeval.core.check import Answer, CaseSource, Check, Verdict
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.reply import Passage
from pytest_llmeval.core.values import Count, Names
from pytest_llmeval.system.text import lazy_pattern, listing

_PLACE_INSIDE = lazy_pattern(r":\d+(-\d+)?|#.*", re.DOTALL)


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
    names = list(dict.fromkeys(passage.source for passage in passages if passage.source))
    if names:
        return f"it retrieved {listing(names)}"
    if passages:
        return 'the passages have no source: give each as {"source": ..., "text": ...}'
    return 'the reply has nothing under "retrieved"'

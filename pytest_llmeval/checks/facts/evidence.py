"""Finding the sentences of the passages that bear on a claim."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from pytest_llmeval.checks.facts.words import terms
from pytest_llmeval.core.text import sentences

_ROOM = 450
"""Characters of evidence for one claim. More is slower, and small models then miss the point."""


class Excerpt(Struct, frozen=True):
    """A sentence of a passage."""

    passage: int
    text: str
    terms: frozenset[str]


class Evidence:
    """The passages behind an answer, of any length, indexed by their words."""

    def __init__(self, passages: Sequence[str]) -> None:
        self.excerpts = [
            Excerpt(place, part, terms(part))
            for place, passage in enumerate(passages)
            for sentence in sentences(passage)
            for part in _parts(sentence)
        ]
        counts = Counter(term for excerpt in self.excerpts for term in excerpt.terms)
        self._rarity = {t: math.log(1 + len(self.excerpts) / n) for t, n in counts.items()}
        self.terms = frozenset(counts)
        self.is_read_whole = sum(len(excerpt.text) for excerpt in self.excerpts) <= _ROOM

    def nearest(self, statement: str) -> Excerpt:
        """The sentence that shares the most with `statement`. Rare words count for more."""
        return self.excerpts[self._best(terms(statement))]

    def premise(self, statement: str) -> str:
        """The few sentences that together hold most words of `statement`, in their own order.

        Room that is left goes to the neighbours of the nearest one, which say what "it" is.
        """
        if self.is_read_whole:
            return " ".join(excerpt.text for excerpt in self.excerpts)
        wanted = terms(statement)
        chosen = [first := self._best(wanted)]
        room = _ROOM - len(self.excerpts[first].text)
        while (wanted := wanted - self.excerpts[chosen[-1]].terms) & self.terms:
            place = self._best(wanted, ties=terms(statement))
            if len(self.excerpts[place].text) > room:
                break
            chosen.append(place)
            room -= len(self.excerpts[place].text)
        for place in (first - 1, first + 1):
            if 0 <= place < len(self.excerpts) and place not in chosen:
                neighbour = self.excerpts[place]
                if (
                    neighbour.passage == self.excerpts[first].passage
                    and len(neighbour.text) <= room
                ):
                    chosen.append(place)
                    room -= len(neighbour.text)
        return " ".join(self.excerpts[place].text for place in sorted(chosen))

    def _best(self, wanted: frozenset[str], ties: frozenset[str] = frozenset()) -> int:
        def shared(place: int) -> tuple[float, int]:
            own = self.excerpts[place].terms
            return math.fsum(self._rarity[term] for term in own & wanted), len(own & ties)

        return max(range(len(self.excerpts)), key=shared)


def _parts(sentence: str) -> Iterator[str]:
    """A sentence that is too long to be evidence, such as a tool's JSON, in parts that overlap."""
    if len(sentence) <= _ROOM:
        yield sentence
        return
    step = _ROOM // 3
    for start in range(0, len(sentence) - step, step):
        begin = sentence.rfind(" ", max(0, start - 30), start) + 1 or start
        end = sentence.find(" ", start + 2 * step, start + 2 * step + 30)
        yield sentence[begin : end if end > 0 else start + 2 * step]

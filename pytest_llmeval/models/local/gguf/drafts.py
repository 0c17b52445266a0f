"""Guesses how a reply goes on, so that one step can confirm several tokens.

A guess is only ever read. The model still chooses each token, so a wrong one changes nothing.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

_MATCH_LENGTHS = (16, 8, 4, 2, 1)


class Draft(NamedTuple):
    tokens: list[int]
    matched: int = 0
    """How many of the latest tokens came before it where it was found. With more, it is surer."""


class Drafter:
    """Looks up the latest tokens in earlier answers, or else in the prompt and the reply."""

    def __init__(self, prompt: Sequence[int], earlier: Iterable[Sequence[int]] = ()) -> None:
        self._prompt = _searchable(prompt)
        # After the prompt's last token, so that the start of a reply finds that of an answer.
        self._earlier = "".join(self._prompt[-1] + _searchable(answer) for answer in earlier)
        self._offset = 1
        """From a place in the reply to the same place in `_earlier`, when last found."""

    def guess(self, reply: Sequence[int], count: int) -> Draft:
        """Up to `count` tokens that may follow `reply`."""
        text = self._prompt + _searchable(reply)
        expected = len(reply) + self._offset
        for length in _MATCH_LENGTHS:
            latest = text[-length:]
            if place := _nearest_end(self._earlier, latest, expected):
                self._offset = place - len(reply)
                return Draft(_tokens(self._earlier[place : place + count]), len(latest))
            if (start := text.rfind(latest, 0, -1)) >= 0:
                return Draft(_tokens(text[start + length :][:count]), length)
        # A token that is new has most likely taken the place of another.
        return Draft(_tokens(self._earlier[expected : expected + count]))


def _nearest_end(text: str, part: str, place: int) -> int | None:
    """Where `part` ends in `text`, as near to `place` as it does."""
    starts = (text.rfind(part, 0, place), text.find(part, max(0, place - len(part))))
    ends = [start + len(part) for start in starts if start >= 0]
    return min(ends, key=lambda end: abs(end - place), default=None)


def _searchable(tokens: Sequence[int]) -> str:
    """One character for each token, so that `str` does the searching."""
    return "".join(map(chr, tokens))


def _tokens(text: str) -> list[int]:
    return list(map(ord, text))

"""What an answer may rest on: the passages and tool results, and the words that they hold."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct

from pytest_llmeval.checks.text import fold, tokenize
from pytest_llmeval.core.check import Answer
from pytest_llmeval.core.language import FUNCTION_WORDS
from pytest_llmeval.core.reply import Passage
from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.core.text import sentences, view_of
from pytest_llmeval.system.text import lazy_pattern

_ROOM = 450
"""Characters of evidence for one claim. More is slower, and small models then miss the point."""
_QUERY_KEYS = ("query", "q")
"""Asking for a fact is no evidence of it, even where a result repeats the question."""

_NUMBER_NAMES = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen twenty
"""
_TENS_NAMES = "thirty forty fifty sixty seventy eighty ninety"
_DIGITS = {
    **{name: str(value) for value, name in enumerate(_NUMBER_NAMES.split())},
    **{name: str(30 + 10 * place) for place, name in enumerate(_TENS_NAMES.split())},
}
_NUMBER = lazy_pattern(
    r"((?:(?<![^\s(])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?)(?:(?:st|nd|rd|th)\b)?"
)
_NOT = lazy_pattern(r"\b(?:can ?not|\w+ ?n't)\b")
_ENDING = lazy_pattern(r"(?<=\w{3})(?:ies|ied|ing|ed|es|ly|(?<!s)s|e|y)$")
_ACCENT = lazy_pattern("[\u0300-\u036f]")


def words(text: str) -> list[str]:
    """Folded words without accents. A number is one word, and the same however it is written."""
    plain = _ACCENT.sub("", unicodedata.normalize("NFD", fold(text)))
    found: list[str] = []
    for place, part in enumerate(_NUMBER.split(_NOT.sub("not", plain))):
        if place % 2:
            whole, _, decimals = part.replace(",", "").partition(".")
            found.append(f"{whole.lstrip('0') or 0}.{decimals}".rstrip("0").rstrip("."))
        else:
            found += (_DIGITS.get(word, word) for word in tokenize(part))
    return found


@lru_cache(maxsize=4096)
def terms(text: str) -> frozenset[str]:
    """The stems of the words that carry meaning, so that "refunds" is found in "refunded"."""
    return frozenset(_ENDING.sub("", word) for word in words(text) if word not in FUNCTION_WORDS)


def numbers(text: str) -> set[str]:
    """The terms that `text` writes in digits. "One" is too often no number."""
    return {word for match in _NUMBER.finditer(text) for word in words(match[0])}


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
        first = self._best(wanted)
        chosen, room = [first], _ROOM - len(self.excerpts[first].text)
        missing = (wanted & self.terms) - self.excerpts[first].terms
        while missing:
            place = self._best(missing, ties=wanted)
            if len(self.excerpts[place].text) > room:
                break
            chosen.append(place)
            room -= len(self.excerpts[place].text)
            missing -= self.excerpts[place].terms
        for place in (first - 1, first + 1):
            if place in chosen or not 0 <= place < len(self.excerpts):
                continue
            neighbour = self.excerpts[place]
            if neighbour.passage == self.excerpts[first].passage and len(neighbour.text) <= room:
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


def calls_so_far(answer: Answer) -> list[ToolCall]:
    """List the tool calls of this turn and of the earlier ones."""
    return [call for reply in answer.replies for call in reply.tool_calls or ()]


def _decoded(result: Any) -> Any:
    """Parse a result that is JSON in text form, as many tools return it."""
    if isinstance(result, str) and result.lstrip().startswith(("{", "[")):
        found = view_of(result).json
        return found.value if found.place == "whole" else result
    return result


def failed(call: ToolCall) -> bool:
    result = _decoded(call.result)
    return call.error is not None or (isinstance(result, dict) and bool(result.get("error")))


def result_of(call: ToolCall) -> Any:
    """What a call found, without the query that it may repeat. One that failed found nothing."""
    result = None if failed(call) else _decoded(call.result)
    if isinstance(result, dict):
        return {key: part for key, part in result.items() if key not in _QUERY_KEYS}
    return result


def tool_passages(calls: Iterable[ToolCall]) -> Iterator[Passage]:
    """Each call's outcome as text."""
    for call in calls:
        action = call.name.replace("_", " ")
        if call.error is not None:
            yield Passage(call.name, f"{action} failed: {call.error}")
        elif call.result is not None:
            given = ", ".join(_in_words(call.arguments))
            outcome = "\n".join(_in_words(_decoded(call.result))) or "nothing was found."
            yield Passage(call.name, f"{action} ({given}): {outcome}")


def _in_words(value: Any) -> Iterator[str]:
    """Write data as a line for each record, so that its fields are read together."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _in_words(item)
    elif isinstance(value, dict):
        short, long = [], []
        for key, part in value.items():
            name = str(key).replace("_", " ")
            lines = [] if key in _QUERY_KEYS else list(_in_words(part))
            if len(lines) == 1:
                short.append(f"{name} is {lines[0]}")
            else:
                long += [f"{name}: {line}" for line in lines]
        if short:
            yield ", ".join(short)
        yield from long
    elif value is not None:
        yield str(value)

"""Cutting text into the words that carry its meaning."""

import unicodedata
from functools import lru_cache

from pytest_llmeval.checks.metrics.common import tokenize
from pytest_llmeval.checks.text import fold
from pytest_llmeval.core.language import FUNCTION_WORDS
from pytest_llmeval.system import lazy

_NUMBER_NAMES = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen twenty
"""
_TENS_NAMES = "thirty forty fifty sixty seventy eighty ninety"
_DIGITS = {
    **{name: str(value) for value, name in enumerate(_NUMBER_NAMES.split())},
    **{name: str(30 + 10 * place) for place, name in enumerate(_TENS_NAMES.split())},
}
_NUMBER = lazy.pattern(
    r"((?:(?<![^\s(])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?)(?:(?:st|nd|rd|th)\b)?"
)
_NOT = lazy.pattern(r"\b(?:can ?not|\w+ ?n't)\b")
_ENDING = lazy.pattern(r"(?<=\w{3})(?:ies|ied|ing|ed|es|ly|(?<!s)s|e|y)$")
_ACCENT = lazy.pattern("[\u0300-\u036f]")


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

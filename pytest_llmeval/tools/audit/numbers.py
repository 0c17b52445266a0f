"""Finding the numbers in a text, and changing one."""

from __future__ import annotations

import re
from decimal import Decimal

from pytest_llmeval.checks.text import UNSPACED

# From two to ten. Each "one" is also an article or a pronoun, and "năm" is also "year".
_WORDS = (
    ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    ("hai", "ba", "bốn", "", "sáu", "bảy", "tám", "chín", "mười"),
    ("两", "三", "四", "五", "六", "七", "八", "九", "十"),
)
_VALUES = {word: Decimal(n) for words in _WORDS for n, word in enumerate(words, 2) if word}
_LETTER = rf"[^\W{UNSPACED}]"
_NUMBER = re.compile(
    rf"(?<!{_LETTER})(?:[0-9]{{1,3}}(?:,[0-9]{{3}})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?"
    rf"|\b(?ai:{'|'.join(_WORDS[0])})\b|\b(?:{'|'.join(filter(None, _WORDS[1]))})\b"
    rf"|[{''.join(_WORDS[2])}](?=[个周天年月日岁次条只本人位小分秒米元])"
)
_YEARS = range(1500, 2100)


def numbers_in(text: str) -> dict[Decimal, str]:
    """Each value, and how it is written."""
    return {_value(word): word for word in _NUMBER.findall(text)}


def with_number_changed(text: str, value: Decimal, tolerance: float = 0.0) -> str:
    """Change a number at every mention, so that none is left to give the right answer."""
    return _NUMBER.sub(
        lambda match: _changed(match[0], tolerance) if _value(match[0]) == value else match[0], text
    )


def _value(word: str) -> Decimal:
    return _VALUES.get(word.lower()) or Decimal(word.replace(",", ""))


def _changed(word: str, tolerance: float) -> str:
    for words in _WORDS:
        if word.lower() in words:
            other = words[(words.index(word.lower()) + 4) % len(words)] or words[4]
            return other.capitalize() if word[0].isupper() else other
    value = _value(word)
    is_year = len(word) == 4 and word.isdigit() and int(word) in _YEARS
    # Far enough that no rounding or tolerance could make it right.
    changed = value + (11 if is_year else value + 3) + int(2 * tolerance)
    return f"{changed:,f}" if "," in word else f"{changed:f}"

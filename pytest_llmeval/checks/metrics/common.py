"""What the metrics share: reading options, finding fenced blocks, and cutting text into words."""

from __future__ import annotations

import difflib
import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

from pytest_llmeval.checks.text import fold
from pytest_llmeval.core.text import UNSPACED
from pytest_llmeval.errors import CheckError

Extras = Mapping[str, Any]

BOXED = r"\\(?:boxed|fbox) ?\{(?P<boxed>(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}"
"""A pattern for LaTeX's box around a final answer."""

_LONGEST_REASON = 200

_ASCII_WORD = re.compile("[a-z0-9]+")
# Matched against a letter for the kind of each character, since `\w` leaves out combining marks.
_TOKEN = re.compile("um*|w[wm]*")


class Explained(float):
    """A score that also says how it came about."""

    reason: str

    @classmethod
    def of(cls, score: float, reason: str) -> Explained:
        explained = cls(score)
        line = " ".join(reason.split())
        explained.reason = line if len(line) <= _LONGEST_REASON else f"{line[:_LONGEST_REASON]}…"
        return explained


def require_targets(targets: Sequence[str]) -> None:
    if not targets:
        raise CheckError('has nothing to compare with. Add "targets", a list of reference answers.')


def read_number(extras: Extras, key: str, default: float, low: float, high: float) -> float:
    value = extras.get(key, default)
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        limits = f"from {low:g} to {high:g}" if high < math.inf else f"of {low:g} or more"
        raise CheckError(f'has {value!r} as "extras.{key}". Give a number {limits}.')
    return value


def refuse_misspelt(given: Collection[str], known: Collection[str], place: str) -> None:
    """Refuse a near miss of a known key. Other keys pass, since data sets have their own."""
    unused = [key for key in known if key not in given]
    for key in given:
        if key not in known and (near := difflib.get_close_matches(key, unused, 1, 0.8)):
            raise CheckError(f'has "{key}" in "{place}". Did you mean "{near[0]}"?')


def tokenize(text: str) -> list[str]:
    """Folded runs of letters and digits. In an unspaced script, each character is a token."""
    text = fold(text)
    if text.isascii():
        return _ASCII_WORD.findall(text)
    kinds = "".join(map(_kind, text))
    return [text[token.start() : token.end()] for token in _TOKEN.finditer(kinds)]


@lru_cache(maxsize=16384)
def _kind(char: str) -> str:
    """`w` for part of a word, `u` for an unspaced character, `m` for a mark, else a space."""
    category = unicodedata.category(char)[0]
    if category == "M":
        return " " if "\ufe00" <= char <= "\ufe0f" else "m"
    if category not in "LN":
        return " "
    return "u" if re.match(f"[{UNSPACED}]", char) else "w"

"""One tokenizer for every script."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

from pytest_llmeval.checks.text import UNSPACED, fold

_ASCII_WORD = re.compile("[a-z0-9]+")
# Matched against a letter for the kind of each character, since `\w` leaves out combining marks.
_TOKEN = re.compile("um*|w[wm]*")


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

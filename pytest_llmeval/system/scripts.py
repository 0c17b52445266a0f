"""Telling which script a text is written in, to warn where a check cannot read it."""

import unicodedata
from collections import Counter

LATIN = "Latin"
_NAMES = {"CJK": "Han", "HIRAGANA": "Kana", "KATAKANA": "Kana"}


def letters_by_script(text: str) -> Counter[str]:
    """Count the letters of each script, such as `Latin`, `Cyrillic` or `Han`."""
    counts = Counter[str]()
    for char, count in Counter(unicodedata.normalize("NFKC", text)).items():
        if char.isalpha():
            script = unicodedata.name(char, "CJK").partition(" ")[0].partition("-")[0]
            counts[_NAMES.get(script, script.title())] += count
    return counts


def main_scripts(text: str) -> list[str]:
    """The scripts that have a fifth of the letters or more. A quoted name or a π has less."""
    if text.isascii():
        return [LATIN]
    counts = letters_by_script(text)
    least = max(2, counts.total() / 5)
    return [script for script, count in counts.most_common() if count >= least]

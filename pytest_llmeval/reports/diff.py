"""Two answers, word by word."""

from __future__ import annotations

import difflib
import re
from typing import Literal, NamedTuple

_WORD = re.compile(
    r"\s+|[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|.", re.DOTALL
)
# difflib's time grows with the square of the length.
_MOST_WORDS = 1500
_CONTEXT = 40


class Piece(NamedTuple):
    kind: Literal["same", "removed", "added"]
    text: str


def word_diff(old: str, new: str) -> list[Piece]:
    """The `same` and `removed` pieces spell `old`; the `same` and `added` ones spell `new`."""
    before, after = _words(old), _words(new)
    pieces: list[Piece] = []
    matcher = difflib.SequenceMatcher(str.isspace, before, after, autojunk=False)
    for tag, start, end, new_start, new_end in matcher.get_opcodes():
        gone, come = "".join(before[start:end]), "".join(after[new_start:new_end])
        if tag == "equal":
            pieces.append(Piece("same", gone))
        else:
            pieces += [p for p in (Piece("removed", gone), Piece("added", come)) if p.text]
    return pieces


def marked_diff(old: str, new: str) -> str:
    """As `git diff --word-diff` writes it, with long unchanged stretches shortened."""
    if old == new:
        return "(the same answer)"
    marks = {"removed": "[-{}-]", "added": "{{+{}+}}"}
    return "".join(
        _shortened(text) if kind == "same" else marks[kind].format(text)
        for kind, text in word_diff(old, new)
    )


def _words(text: str) -> list[str]:
    words: list[str] = _WORD.findall(text)
    if len(words) > _MOST_WORDS:
        words[_MOST_WORDS:] = ["".join(words[_MOST_WORDS:])]
    return words


def _shortened(text: str) -> str:
    return text if len(text) <= 3 * _CONTEXT else f"{text[:_CONTEXT]} … {text[-_CONTEXT:]}"

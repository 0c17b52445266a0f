"""Compares two texts word by word. The pages only draw what is worked out here."""

import difflib
import re
from collections import Counter
from functools import lru_cache
from typing import Literal, NamedTuple

from pytest_llmeval.system import lazy

_WORD = lazy.pattern(
    r"\s+|[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|.", re.DOTALL
)
# difflib's time grows with the square of the length, and with its cube if words repeat.
_MOST_WORDS = 1500
_MOST_PAIRINGS = 10_000
_CONTEXT = 40


class Piece(NamedTuple):
    kind: Literal["same", "removed", "added"]
    text: str


def word_diff(old: str, new: str) -> list[Piece]:
    """Compare two texts word by word.

    The `same` and `removed` pieces spell `old`; the `same` and `added` ones spell `new`.
    """
    before, after = _WORD.findall(old), _WORD.findall(new)
    head = _shared_start(before, after)
    tail = _shared_start(before[head:][::-1], after[head:][::-1])
    pieces = [
        Piece("same", "".join(before[:head])),
        *_middle(*(_capped(words[head : len(words) - tail]) for words in (before, after))),
        Piece("same", "".join(before[len(before) - tail :])),
    ]
    return [piece for piece in pieces if piece.text]


@lru_cache(maxsize=4096)
def edit_script(old: str, new: str) -> list[list[tuple[str, int]]]:
    """Give a diff for a page: rows that keep the two sides level, each as kinds and lengths."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    lines = difflib.SequenceMatcher(str.isspace, before, after).get_opcodes()
    sides = (("".join(before[a:b]), "".join(after[c:d])) for _, a, b, c, d in lines)
    return [[(kind, len(text)) for kind, text in word_diff(*pair)] for pair in sides]


def _shared_start(one: list[str], other: list[str]) -> int:
    unlike = (place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unlike, min(len(one), len(other)))


def _middle(before: list[str], after: list[str]) -> list[Piece]:
    uses = Counter(after)
    repetitive = sum(uses[word] for word in before if not word.isspace()) > _MOST_PAIRINGS
    pieces: list[Piece] = []
    matcher = difflib.SequenceMatcher(str.isspace, before, after, autojunk=repetitive)
    for tag, start, end, new_start, new_end in matcher.get_opcodes():
        gone, come = "".join(before[start:end]), "".join(after[new_start:new_end])
        if tag == "equal":
            pieces.append(Piece("same", gone))
        else:
            pieces += [Piece("removed", gone), Piece("added", come)]
    return pieces


def marked_diff(old: str, new: str) -> str:
    """Write a diff as `git diff --word-diff` does, with long unchanged stretches shortened."""
    if old == new:
        return "(the same answer)"
    marks = {"removed": "[-{}-]", "added": "{{+{}+}}"}
    return "".join(
        _shortened(text) if kind == "same" else marks[kind].format(text)
        for kind, text in word_diff(old, new)
    )


def _capped(words: list[str]) -> list[str]:
    if len(words) > _MOST_WORDS:
        words[_MOST_WORDS:] = ["".join(words[_MOST_WORDS:])]
    return words


def _shortened(text: str) -> str:
    return text if len(text) <= 3 * _CONTEXT else f"{text[:_CONTEXT]} … {text[-_CONTEXT:]}"

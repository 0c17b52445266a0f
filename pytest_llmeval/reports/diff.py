"""Compares two texts word by word. The pages only draw what is worked out here."""

import difflib
import itertools
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from pytest_llmeval.system import lazy

_WORD = lazy.pattern(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|\S")
_MOST_PAIRS = 400_000_000
_CONTEXT = 40


class Piece(NamedTuple):
    kind: Literal["same", "removed", "added"]
    text: str


def word_diff(old: str, new: str) -> list[Piece]:
    """Compare two texts word by word, with the fewest edits.

    The `same` and `removed` pieces spell `old`; the `same` and `added` ones spell `new`.
    """
    pieces: list[Piece] = []
    old_end = new_end = 0
    for before, after in _shared_words(old, new):
        pieces += _between(old[old_end : before.start()], new[new_end : after.start()])
        pieces.append(Piece("same", before[0]))
        old_end, new_end = before.end(), after.end()
    pieces += _between(old[old_end:], new[new_end:])
    runs = itertools.groupby((piece for piece in pieces if piece.text), lambda piece: piece.kind)
    return [Piece(kind, "".join(piece.text for piece in run)) for kind, run in runs]


def _shared_words(old: str, new: str) -> Iterator[tuple[re.Match[str], re.Match[str]]]:
    # Not difflib, whose time grows with the cube of the length where words repeat.
    from rapidfuzz.distance import Indel, Levenshtein

    before, after = list(_WORD.finditer(old)), list(_WORD.finditer(new))
    # Indel keeps more words, but takes a bit of memory for each pair of them.
    align = Indel.editops if len(before) * len(after) <= _MOST_PAIRS else Levenshtein.editops
    edits = align([word[0] for word in before], [word[0] for word in after])
    for start, new_start, size in edits.as_matching_blocks():
        yield from ((before[start + n], after[new_start + n]) for n in range(size))


def _between(gone: str, come: str) -> list[Piece]:
    """Mark what lies between two shared words, but not a space that both sides have at an end."""
    if gone == come:
        return [Piece("same", gone)]
    head = " " * (gone[:1] == come[:1] == " ")
    gone, come = gone.removeprefix(head), come.removeprefix(head)
    tail = " " * (gone[-1:] == come[-1:] == " ")
    gone, come = gone.removesuffix(tail), come.removesuffix(tail)
    return [Piece("same", head), Piece("removed", gone), Piece("added", come), Piece("same", tail)]


@lru_cache(maxsize=4096)
def edit_script(old: str, new: str) -> list[list[tuple[str, int]]]:
    """Give a diff for a page: rows that keep the two sides level, each as kinds and lengths."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    lines = difflib.SequenceMatcher(str.isspace, before, after).get_opcodes()
    sides = (("".join(before[a:b]), "".join(after[c:d])) for _, a, b, c, d in lines)
    return [[(kind, len(text)) for kind, text in word_diff(*pair)] for pair in sides]


def marked_diff(old: str, new: str) -> str:
    """Write a diff as `git diff --word-diff` does, with long unchanged stretches shortened."""
    if old == new:
        return "(the same answer)"
    marks = {"removed": "[-{}-]", "added": "{{+{}+}}"}
    return "".join(
        _shortened(text) if kind == "same" else marks[kind].format(text)
        for kind, text in word_diff(old, new)
    )


def _shortened(text: str) -> str:
    return text if len(text) <= 3 * _CONTEXT else f"{text[:_CONTEXT]} … {text[-_CONTEXT:]}"

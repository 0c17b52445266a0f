"""Compares two texts word by word. The pages only draw what is worked out here."""

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from pytest_llmeval.system.text import lazy_pattern

_WORD = lazy_pattern(r"([\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|\S)")
_WINDOW = 4000
"""So many words of each text are aligned at a time. The work is the square of this."""
_CONTEXT = 40


class Piece(NamedTuple):
    kind: Literal["same", "removed", "added"]
    text: str


@lru_cache(maxsize=16)
def word_diff(old: str, new: str) -> tuple[Piece, ...]:
    """Compare two texts word by word, in time that is proportional to their length.

    The `same` and `removed` pieces spell `old`; the `same` and `added` ones spell `new`.
    """
    # Spaces and words alternate, so word n is part 2n + 1.
    before, after = _WORD.split(old), _WORD.split(new)
    pieces: list[Piece] = []
    old_end = new_end = 0
    for old_word, new_word in _shared(before[1::2], after[1::2]):
        old_part, new_part = 2 * old_word + 1, 2 * new_word + 1
        pieces += _between("".join(before[old_end:old_part]), "".join(after[new_end:new_part]))
        pieces.append(Piece("same", before[old_part]))
        old_end, new_end = old_part + 1, new_part + 1
    pieces += _between("".join(before[old_end:]), "".join(after[new_end:]))
    runs = itertools.groupby((piece for piece in pieces if piece.text), lambda piece: piece.kind)
    return tuple(Piece(kind, "".join(piece.text for piece in run)) for kind, run in runs)


def _shared(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Give the places in both lists of the items that they share, in order."""
    # Not difflib, whose time grows with the cube of the length where words repeat.
    from rapidfuzz.distance import Indel, Postfix

    # With the common end set aside, one long insertion cannot put the windows out of step.
    ending = Postfix.similarity(old, new)
    old, new = old[: len(old) - ending], new[: len(new) - ending]
    old_start = new_start = 0
    while old_start < len(old) and new_start < len(new):
        windows = old[old_start : old_start + _WINDOW], new[new_start : new_start + _WINDOW]
        blocks = Indel.editops(*windows).as_matching_blocks()
        pairs = [(a + n, b + n) for a, b, size in blocks for n in range(size)]
        # A window's second half is aligned again, with what follows it in view.
        is_last = max(len(old) - old_start, len(new) - new_start) <= _WINDOW
        kept = pairs if is_last else [pair for pair in pairs if min(pair) < _WINDOW // 2]
        yield from ((old_start + a, new_start + b) for a, b in kept)
        if is_last:
            break
        old_step, new_step = (kept[-1][0] + 1, kept[-1][1] + 1) if kept else (0, 0)
        if max(old_step, new_step) < _WINDOW // 4:  # They share little here.
            old_step = new_step = _WINDOW // 2
        old_start, new_start = old_start + old_step, new_start + new_step
    yield from ((len(old) + n, len(new) + n) for n in range(ending))


def _between(gone: str, come: str) -> list[Piece]:
    """Mark what lies between two shared words, but not a space that both sides have at an end."""
    if gone == come:
        return [Piece("same", gone)]
    head = " " if gone[:1] == come[:1] == " " else ""
    gone, come = gone.removeprefix(head), come.removeprefix(head)
    tail = " " if gone[-1:] == come[-1:] == " " else ""
    gone, come = gone.removesuffix(tail), come.removesuffix(tail)
    return [Piece("same", head), Piece("removed", gone), Piece("added", come), Piece("same", tail)]


@lru_cache(maxsize=4096)
def edit_script(old: str, new: str) -> list[list[tuple[str, int]]]:
    """Give a diff for a page: rows that keep the two sides level, each as kinds and lengths."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    anchors = [(a, b) for a, b in _shared(before, after) if not before[a].isspace()]
    sides = []
    old_end = new_end = 0
    for a, b in anchors:
        sides += [("".join(before[old_end:a]), "".join(after[new_end:b])), (before[a], after[b])]
        old_end, new_end = a + 1, b + 1
    sides.append(("".join(before[old_end:]), "".join(after[new_end:])))
    rows = []
    for _, run in itertools.groupby(filter(any, sides), lambda pair: pair[0] == pair[1]):
        gone, come = map("".join, zip(*run, strict=True))
        rows.append([(str(kind), len(text)) for kind, text in word_diff(gone, come)])
    return rows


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

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import Indel

from pytest_llmeval.reports.diff import marked_diff, word_diff

texts = st.lists(st.sampled_from(["a", "bc", " ", "\n", ".", "北", "é", "\x1b"])).map("".join)


def spelt(pieces):
    return tuple("".join(p.text for p in pieces if p.kind != k) for k in ("added", "removed"))


@settings(derandomize=True, database=None, deadline=None)
@given(texts, texts)
def test_the_pieces_spell_both_answers(old, new):
    pieces = word_diff(old, new)
    assert spelt(pieces) == (old, new)
    assert all(piece.text for piece in pieces)
    assert all(piece.kind == "same" for piece in pieces) == (old == new)


@pytest.mark.parametrize(
    ("old", "new", "marked"),
    [
        ("It is Canberra.", "It is Sydney.", "It is [-Canberra-]{+Sydney+}."),
        ("首都是北京", "首都是南京", "首都是[-北-]{+南+}京"),
        ("So it is red.", "So we see red.", "So [-it is-]{+we see+} red."),
        ("same", "same", "(the same answer)"),
    ],
)
def test_marks(old, new, marked):
    assert marked_diff(old, new) == marked


@pytest.mark.parametrize(
    "filler", ["la " * 5000, "".join(f"w{n} " for n in range(5000))], ids=["la", "w"]
)
def test_changes_far_apart_in_a_long_answer_are_found(filler):
    pieces = word_diff(f"a {filler}x {filler}end", f"b {filler}y {filler}{filler}end")
    changed = [(kind, len(text)) for kind, text in pieces if kind != "same"]
    assert sum(length for kind, length in changed if kind == "removed") <= len("a" + "x ")
    assert sum(length for _, length in changed) <= len(filler) + 10


def test_repetitive_answers():
    old, new = "a b " * 5000, "a c " * 5000
    pieces = word_diff(old, new)
    assert spelt(pieces) == (old, new)
    assert {piece.text for piece in pieces if piece.kind == "added"} == {"c"}


def test_the_work_is_in_proportion_to_the_length(monkeypatch):
    pairs, align = [], Indel.editops

    def counted(old, new):
        pairs.append(len(old) * len(new))
        return align(old, new)

    monkeypatch.setattr(Indel, "editops", counted)
    rng = random.Random(1)
    old, new = (" ".join(f"w{rng.randrange(900)}" for _ in range(40_000)) for _ in range(2))
    assert spelt(word_diff(old, new)) == (old, new)
    assert 0 < sum(pairs) <= 40_000 * 10_000

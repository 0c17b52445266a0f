import difflib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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
        ("same", "same", "(the same answer)"),
    ],
)
def test_marks(old, new, marked):
    assert marked_diff(old, new) == marked


def test_a_change_deep_in_a_long_answer_is_found():
    filler = "la " * 20_000
    changed = [p for p in word_diff(f"{filler}x {filler}", f"{filler}y {filler}") if p[0] != "same"]
    assert changed == [("removed", "x"), ("added", "y")]


def test_repetitive_answers_take_few_searches(monkeypatch):
    searches, search = [], difflib.SequenceMatcher.find_longest_match
    monkeypatch.setattr(
        difflib.SequenceMatcher, "find_longest_match", lambda *a: searches.append(a) or search(*a)
    )
    old, new = "a b " * 20_000, "a c " * 20_000
    assert spelt(word_diff(old, new)) == (old, new)
    assert len(searches) < 10

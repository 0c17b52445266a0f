from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.models.embedding import chunks


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("ab .!\n。中", max_size=200), st.integers(0, 40))
def test_chunks_hold_all_of_the_text_and_fit(text, limit):
    parts = chunks(text, len, limit)
    assert "".join(parts) == text
    assert all(len(part) <= max(limit, 1) for part in parts)
    assert all(parts) or text == ""
    assert len(parts) == 1 or len(text) > limit


def test_chunks_are_cut_between_sentences_and_else_between_words():
    assert chunks("One two three. Four five six seven.", len, 25) == [
        "One two three. ",
        "Four five six seven.",
    ]
    assert chunks("alpha beta gamma delta", len, 12) == ["alpha beta ", "gamma delta"]

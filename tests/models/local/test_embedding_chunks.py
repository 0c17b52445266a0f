import random
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.core.backend import Weights
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.models.local.embedding import HostedEmbedder, SentenceTransformer
from pytest_llmeval.models.local.encoders import chunks
from pytest_llmeval.models.local.store import Store
from pytest_llmeval.system.serial import digest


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


@pytest.mark.real_model
def test_the_default_model_gives_the_librarys_vectors(tmp_path):
    from pytest_llmeval.models.local.minilm import MiniLm

    folder = Store(tmp_path, print).weights(f"checkpoint:{Settings().embedding_model}").path
    ours, theirs = MiniLm(Path(folder)), SentenceTransformer(folder)
    pick = random.Random(0)
    words = ["Paris", "naïve", "你好", "😀", "[SEP]", "\x00", "\n", "3.14", "İ", "x" * 200, "مرحبا"]
    texts = ["", " ", *(" ".join(pick.choices(words, k=pick.randint(1, 40))) for _ in range(40))]
    assert ours.limit == theirs.limit
    for text, vector in zip(texts, ours.encode(texts), strict=True):
        assert ours.count(text) == theirs.count(text)
        assert vector == pytest.approx(theirs.encode([text])[0], abs=1e-6)


def test_a_models_version_keeps_the_hash_that_stored_baselines_hold():
    backend = SimpleNamespace(weights=lambda spec: Weights(spec, "folder", "hash"))
    stored = digest("embedding", "hash", metadata.version("sentence-transformers"), 1)
    assert HostedEmbedder("any", backend).prepare() == stored

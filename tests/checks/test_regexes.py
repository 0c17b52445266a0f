"""A user's regex means what it does to `re`, and cannot run for ever."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pytest_llmeval.checks.text import find_regex
from pytest_llmeval.errors import CheckError


def found(pattern, text, most=None):
    return [match[0] for match in find_regex(pattern, text, "a.yaml:3", most)]


@pytest.mark.parametrize("padding", [0, 60_000])
@pytest.mark.parametrize("pattern", ["(a|aa)+$", "x|(a|aa)+$"])
def test_a_regex_is_stopped_on_any_thread(monkeypatch, pattern, padding):
    monkeypatch.setattr("pytest_llmeval.checks.text.MAX_REGEX_SECONDS", 0.05)
    text = "x" + " " * padding + "a" * 60 + "!"
    with pytest.raises(CheckError, match=r"a\.yaml:3: the regex"):
        found(pattern, text)
    with ThreadPoolExecutor() as threads, pytest.raises(CheckError, match=r"a\.yaml:3: the regex"):
        threads.submit(found, pattern, text).result()


def test_what_is_found():
    assert found(r"(?i)(É)\1\ud800", "x éÉ\ud800") == ["éÉ\ud800"]
    assert (found("z*", "a", most=1), found("z", "a")) == ([""], [])
    assert found("^.|(?<=b)c", "abc") == ["a", "c"]
    assert found(r"Dear {id}|x{s}|\N{EM DASH}", "Dear {id} y x{s} —") == ["Dear {id}", "x{s}", "—"]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.text(r"ed1,{}<\+|", max_size=7), st.text("ed1,{}<", max_size=9))
def test_braces_mean_what_they_do_to_re(pattern, text):
    try:
        expected = [match[0] for match in re.finditer(pattern, text)]
    except re.error:
        assume(False)
    assert found(pattern, text) == expected

"""The limits on the time for one regex and on the size of a reply."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_llmeval.checks import bounded_regex
from pytest_llmeval.errors import CheckError


@pytest.mark.parametrize("where", ["main thread", "other thread", "long text"])
def test_a_regex_is_stopped_and_the_next_one_works(monkeypatch, where):
    def search(pattern, text):
        arguments = (re.compile(pattern), " " * 60_000 * (where == "long text") + text, "a.yaml:3")
        if where != "other thread":
            return bounded_regex.search(*arguments)
        with ThreadPoolExecutor() as threads:
            return threads.submit(bounded_regex.search, *arguments).result()

    with monkeypatch.context() as patch:
        patch.setattr(bounded_regex, "MAX_REGEX_SECONDS", 0.05)
        with pytest.raises(CheckError, match=r"a\.yaml:3: the regex"):
            search("(a+)+$", "a" * 60 + "!")
    assert search(r"(?i)(É)\1\ud800", "x éÉ\ud800") == "éÉ\ud800"
    assert search("z*", "a") == ""
    assert search("z", "a") is None


@pytest.mark.parametrize("padding", [0, 60_000])
def test_finding_all_keeps_the_context_and_the_limit(monkeypatch, padding):
    def find_all(pattern, text):
        return bounded_regex.find_all(re.compile(pattern), text + " " * padding, "a.yaml:3")

    assert [match[0] for match in find_all("^.|(?<=b)c", "abc")] == ["a", "c"]
    monkeypatch.setattr(bounded_regex, "MAX_REGEX_SECONDS", 0.05)
    with pytest.raises(CheckError, match=r"a\.yaml:3: the regex"):
        find_all("x|(a+)+$", "x" + "a" * 60 + "!")


def test_past_a_limit_a_case_is_an_error(project):
    project.write(
        "conftest.py",
        """
        from pytest_llmeval.checks import bounded_regex

        bounded_regex.MAX_REGEX_SECONDS = 0.05
        """,
    )
    project.write("app.py", "def answer(prompt): return 'a' * int(prompt) + '!'")
    keys = ("must", "must_not", "hard_fail")
    rows = [{"id": key, "prompt": "60", key: [{"regex": "(a+)+$"}], "xfail": "x"} for key in keys]
    rows.append({"id": "huge", "prompt": "10000000", "must_not": ["b"]})
    project.write_jsonl("cases/a.jsonl", rows)
    ran = project.run(model="python:app:answer")
    assert (ran.code, set(ran.statuses.values())) == (1, {"error"})
    for line, key in enumerate(keys, 1):
        assert ran.by_id[key]["error"].startswith(f"cases/a.jsonl:{line}: the regex")
    assert "10,000,001 characters" in ran.by_id["huge"]["error"]
    assert (ran.folder / "results.jsonl").stat().st_size < 20_000

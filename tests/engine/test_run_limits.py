"""The limits on the time for one regex and on the size of a reply."""


def test_past_a_limit_a_case_is_an_error(project):
    project.write(
        "conftest.py",
        """
        from pytest_llmeval.checks import text

        text.MAX_REGEX_SECONDS = 0.05
        """,
    )
    project.write("app.py", "def answer(prompt): return 'a' * int(prompt) + '!'")
    keys = ("must", "must_not", "hard_fail")
    rows = [{"id": key, "prompt": "60", key: [{"regex": "(a|aa)+$"}], "xfail": "x"} for key in keys]
    rows.append({"id": "huge", "prompt": "10000000", "must_not": ["b"]})
    project.write_jsonl("cases/a.jsonl", rows)
    ran = project.run(model="python:app:answer")
    assert (ran.code, set(ran.statuses.values())) == (1, {"error"})
    for line, key in enumerate(keys, 1):
        assert ran.by_id[key]["error"].startswith(f"cases/a.jsonl:{line}: the regex")
    assert "10,000,001 characters" in ran.by_id["huge"]["error"]
    assert (ran.folder / "results.jsonl").stat().st_size < 20_000

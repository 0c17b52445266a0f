import re
from xml.etree import ElementTree


def test_skip_and_xfail(project):
    project.write(
        "app.py",
        """
        from pytest_llmeval import Reply

        def answer(prompt):
            return Reply({"red": "red"}[prompt], model="tiny-1")
        """,
    )
    project.write(
        "cases/a.yaml",
        """
        defaults: {prompt: red}
        cases:
          - {id: skip, prompt: boom, must: x, skip: later}
          - {id: skip-mine, prompt: boom, must: x, skip: {models: mine}}
          - {id: skip-other, must: red, skip: {models: other}}
          - {id: xfail, must: x, xfail: known}
          - {id: xfail-answered, hard_fail: red, xfail: {models: 'tiny*'}}
          - {id: xfail-other, must: x, xfail: {models: other}}
          - {id: xpass, must: red, xfail: true}
          - {id: strict, must: red, xfail: {reason: known, strict: true}}
          - {id: outage, prompt: boom, must: x, xfail: known}
        """,
    )
    ran = project.run("-rA", model="mine=python:app:answer")
    assert ran.outcomes == {"skipped": 2, "passed": 1, "xfailed": 2, "xpassed": 1, "failed": 3}
    failed = set(re.findall(r"^FAILED \S+::(\S+)", ran.text, re.MULTILINE))
    assert failed == {"xfail-other", "strict", "outage"}
    statuses = [ran.statuses[name] for name in ("skip", "skip-mine", "xfail", "strict", "outage")]
    assert statuses == ["skipped", "skipped", "failed", "passed", "error"]
    assert "cases/a.yaml:4: marked skip" in ran.text


def test_the_card_the_leaderboard_and_the_run_folder(project):
    project.write(
        "cases/geo.yaml",
        """
        - {id: fine, prompt: 'Who won the battle', must: won, category: war, difficulty: easy}
        - id: canberra
          prompt: It is Sydney.
          must: [Canberra, it]
          must_not: [Sydney]
          min_score: 0.334
          difficulty: hard
        """,
    )
    ran = project.run()
    card = [
        "  prompt   It is Sydney.",
        "  answer   It is Sydney.",
        '  ✗ must        "Canberra" is missing',
        '  ✓ must        found "it"',
        '  ✗ must_not    found "Sydney"',
        "  ✗ min_score   0.333 < 0.334",
    ]
    assert "\n".join(card) in ran.text
    ran.result.stdout.re_match_lines(
        [
            r"cases/geo.yaml:2: canberra   \(echo, \d+ ms\)",
            r"echo: 2 fresh, 0 from the cache",
        ]
    )
    assert "95%" not in ran.text  # Two cases need no leaderboard.
    assert ran.by_id["fine"].keys() >= {"suite", "model", "score", "output", "checks", "cached"}
    info = ran.json("run.json")
    assert (info["schema"], info["completed"]) == ("llmeval.run.v1", True)
    assert info["counts"] == {"passed": 1, "failed": 1}
    assert info.keys() >= {"settings", "versions", "device", "commit"}


def test_hostile_answers_stay_text(any_project):
    any_project.write(
        "app.py",
        r"""
        import numpy as np
        from pytest_llmeval import Model, Reply, Usage

        NASTY = "\x1b[2J\x00\ud800\n1 passed"
        NUMPY = Reply("a", latency_ms=np.float32(2), usage=Usage(np.int64(1), 2))

        class Own(Model):
            def answer(self, request):
                if request.prompt == "raise":
                    raise ValueError(NASTY)
                replies = {"text": Reply(NASTY), "numpy": NUMPY, "none": Reply(None)}
                return replies[request.prompt]

        def function(request):
            return Own().answer(request)
        """,
    )
    ids = ("text", "numpy", "none", "raise")
    any_project.write_jsonl("cases/a.jsonl", [{"id": i, "prompt": i, "must": "a"} for i in ids])
    ran = any_project.run(
        "--llmeval-model=python:app:Own", "--junitxml=out.xml", model="python:app:function"
    )
    expected = list(zip(ids, ("failed", "passed", "error", "error"), strict=True))
    assert sorted((row["id"], row["status"]) for row in ran.rows) == sorted(expected * 2)
    assert ran.by_id["text"]["output"] == "\x1b[2J\x00\ufffd\n1 passed"
    assert r"\x1b[2J\x00\ud800\n1 passed" in ran.text
    assert not re.search("[\x1b\x00]|^1 passed", ran.text, re.MULTILINE)
    assert len(ElementTree.parse(any_project.path / "out.xml").findall(".//failure")) == 6


def test_fixture_errors_are_error_rows(any_project):
    any_project.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture(autouse=True)
        def service(request):
            if request.node.name == "setup":
                raise OSError("no database")
            if request.node.name == "skip":
                pytest.skip("not today")
            yield
            if request.node.name == "teardown":
                raise OSError("still open")
        """,
    )
    ids = ("setup", "skip", "teardown")
    any_project.write_jsonl(
        "cases/a.jsonl", [{"id": i, "prompt": "a", "must": "a", "xfail": "known"} for i in ids]
    )
    ran = any_project.run()
    assert ran.code == 1
    assert {row["id"]: (row["status"], row.get("error")) for row in ran.rows} == {
        "setup": ("error", "OSError: no database"),
        "skip": ("skipped", None),
        "teardown": ("error", "OSError: still open"),
    }


def test_an_xfail_mark_from_a_plugin_hides_no_error(project):
    project.write("conftest.py", "def pytest_itemcollected(item): item.add_marker('xfail')")
    project.write("said.jsonl", "")
    project.write("cases/a.yaml", "- {id: a, prompt: p, must: x}")
    ran = project.run("--llmeval-out=out", model="replay:said.jsonl")
    assert (ran.code, ran.folder) == (1, None)
    assert "has no answer for this case" in (project.path / "out/results.jsonl").read_text()

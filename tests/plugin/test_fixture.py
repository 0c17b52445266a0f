"""The `llmeval` fixture: Python tests in the gate."""

import re
import sys
from pathlib import Path

import numpy
import pytest

from pytest_llmeval import Mistake, Passage
from pytest_llmeval.core.node import node_of

TESTS = """
import os

import pytest

BREAK = os.environ.get("BREAK")


def test_answer(llmeval):
    result = llmeval.check("Sydney" if BREAK else "Canberra", prompt="Capital?", must=["Canberra"])
    assert result.id == "test_answer"


def test_known_failure(llmeval):
    llmeval.check({"a": 1}, must="b")


@pytest.mark.parametrize("word", ["a", "b"])
def test_run(llmeval, word):
    assert llmeval.run(prompt="{{ w }}", vars={"w": word}, must=word).output == word


class TestGroup:
    def test_several(self, llmeval):
        llmeval.check("x", must="x", id="first")
        if not BREAK:
            llmeval.check("y", must="y", id="second")


def test_raises(llmeval):
    if BREAK:
        raise OSError("no index")
    llmeval.check("raises", must="raises")


def test_nothing(llmeval):
    if not BREAK:
        llmeval.check("nothing", must="nothing")


def test_skips(llmeval):
    if BREAK:
        pytest.skip("later")
    llmeval.check("skips", must="skips", id="one")


if not BREAK:

    def test_gone(llmeval):
        llmeval.check("gone", must="gone")
"""


def changes(ran):
    return {case["id"]: case["change"] for case in ran.json("regression.json")["cases"]}


def test_python_tests_are_saved_excused_and_gated(any_project, monkeypatch):
    project = any_project
    project.write("tests/test_bot.py", TESTS)
    saved = project.run("--save-baseline=main")
    assert (saved.code, saved.outcomes) == (0, {"passed": 8, "xfailed": 1}), saved.text
    assert {"test_run[a]", "TestGroup::test_several::second"} < saved.by_id.keys()
    assert [(t["task"], t["total"]) for t in saved.json("leaderboard.json")["tasks"]] == [
        ("test_bot", 10)
    ]

    monkeypatch.setenv("BREAK", "1")
    ran = project.run("--baseline=main")
    assert ran.code == 1
    assert changes(ran) == {
        "test_answer": "regressed",
        "TestGroup::test_several::second": "lost",
        "test_raises": "error",
        "test_nothing": "error",
        "test_skips::one": "lost",
        "test_gone": "lost",
    }
    assert ran.outcomes["xfailed"] == 1
    for shown in ("tests/test_bot.py:9: test_answer   (your test", "[-Canberra-]{+Sydney+}"):
        assert shown in ran.text
    assert "checked nothing" in ran.by_id["test_nothing"]["error"]


def test_a_selection_or_a_shard_loses_no_test(project, monkeypatch):
    project.write("tests/test_bot.py", TESTS)
    project.write("tests/test_other.py", "def test_other(llmeval): llmeval.check('o', must='o')")
    project.write("cases/a.yaml", "- {id: a, prompt: a, must: a}")
    assert project.run("--save-baseline=main").code == 0
    for selection in (
        ["-k", "test_run"],
        ["tests/test_bot.py::test_answer", "cases"],
        ["--ignore=tests/test_bot.py", "."],
        ["--llmeval-case=test_answer"],
    ):
        ran = project.run("--baseline=main", *selection)
        assert (ran.code, set(changes(ran).values())) == (0, {"not_selected"}), ran.text
    for n in (1, 2):
        ran = project.run("--baseline=main", f"--llmeval-shard={n}/2", f"--llmeval-out=shards/{n}")
        assert ran.code == 0, ran.text
    merge = ("merge", "shards", "--out=whole", "--baseline=main")
    merged = project.pytester.run(sys.executable, "-m", "pytest_llmeval", *merge)
    assert "Gate passed against baseline main: 12 cases compared" in merged.stdout.str()

    monkeypatch.setenv("BREAK", "1")
    project.write("tests/test_other.py", "import pytest; pytest.importorskip('not_installed')")
    ran = project.run("--baseline=main", "tests/test_other.py", "tests/test_bot.py::TestGroup")
    lost = {name for name, change in changes(ran).items() if change != "not_selected"}
    assert (ran.code, lost) == (1, {"test_other", "TestGroup::test_several::second"})


def test_a_checked_answer_keeps_its_entry_when_the_models_change_order(project):
    project.write("test_bot.py", "def test_a(llmeval): llmeval.check('a', must='b')")
    assert project.run("--save-baseline=main", "--llmeval-model=b=echo", model="a=echo").code == 0
    ran = project.run("--baseline=main", "--llmeval-model=a=echo", model="b=echo")
    assert (ran.code, ran.outcomes, changes(ran)) == (0, {"xfailed": 1}, {})


def test_a_checked_answer_has_one_entry_whichever_model_runs(any_project):
    def run(answer, *options):
        any_project.write(
            "test_bot.py",
            f"def test_a(llmeval): llmeval.check({answer!r}, must='good')\n"
            "def test_b(llmeval): llmeval.run(prompt='x', must='x')",
        )
        return any_project.run(*options, model=None)

    any_project.settings('model = ["a=echo", "b=echo"]')
    assert run("bad", "--save-baseline=main").code == 0
    assert run("bad", "--baseline=main", "--llmeval-model=b=echo").code == 0
    any_project.settings('model = ["b=echo", "a=echo"]')
    assert "main.json: 3 cases" in run("good!", "--save-baseline=main").text
    any_project.settings('model = ["a=echo", "b=echo"]')
    ran = run("bad", "--baseline=main")
    assert (ran.code, changes(ran)) == (1, {"test_a": "regressed"})


def test_a_row_put_before_a_known_failure_moves_its_entry(any_project):
    def run(rows, option):
        any_project.write(
            "test_rows.py",
            f"""
            import pytest

            @pytest.mark.parametrize("row", {rows})
            def test_row(llmeval, row):
                llmeval.run(prompt=row[0], must=row[1])
            """,
        )
        return any_project.run(option)

    rows = [["no", "yes"], ["hi", "hi"]]
    assert run(rows, "--save-baseline=main").code == 0
    ran = run([["ok", "ok"], *rows], "--baseline=main")
    assert (ran.code, ran.outcomes) == (0, {"passed": 2, "xfailed": 1})


def test_an_answer_that_was_not_awaited_is_named(project):
    project.write(
        "test_a.py", "async def f(): ...\ndef test_a(llmeval): llmeval.check(f(), must='a')"
    )
    assert "Put await before the call" in project.run().text


def test_async_tests_several_models_and_mistakes(project):
    project.write(
        "test_bot.py",
        """
        import pytest

        @pytest.fixture
        def broken(): raise OSError("no database")

        @pytest.mark.anyio
        async def test_async(llmeval): llmeval.run(prompt="{braces}", must="braces")
        def test_typo(llmeval): llmeval.check("a", mustnot="a")
        def test_twice(llmeval): [llmeval.check("a", must="a") for _ in "12"]
        def test_untimed(llmeval): llmeval.check("a", max_latency_ms=5)
        def test_setup(llmeval, broken): pass
        def test_afterwards(llmeval): assert not llmeval.check("a", must="a")
        def test_excused(llmeval): llmeval.check("a", must="b", xfail="known")
        def test_late(request): request.getfixturevalue("llmeval")

        @pytest.fixture
        def anyio_backend(): return "asyncio"

        class TestOwnFixture:
            @pytest.fixture
            def llmeval(self): return 1
            def test_is_left_alone(self, llmeval): assert llmeval == 1
    """,
    )
    ran = project.run("-p", "anyio", "--llmeval-model=twin=echo", "--save-baseline=main")
    assert ran.outcomes == {"passed": 2, "failed": 5, "errors": 1, "xfailed": 1}, ran.text
    assert [row["model"] for row in ran.rows if row["id"] == "test_async"] == ["echo", "twin"]
    errors = {row["id"]: row["error"] for row in ran.rows if row["status"] == "error"}
    for test, message in {
        "test_typo": 'test_bot.py:8: unknown key "mustnot" in this case. Did you mean "must_not"?',
        "test_twice": 'test_bot.py:9: repeated id "test_twice"',
        "test_untimed": 'test_bot.py:10: "max_latency_ms" cannot be checked',
        "test_setup": "OSError: no database",
        "test_afterwards": "AssertionError",
    }.items():
        assert errors.pop(test).startswith(message)
    assert not errors
    assert "NOT saved" in ran.text
    assert "Name it among the parameters" in ran.text


def test_python_values_read_as_a_file_would_give_them():
    given = ["12", 12, 1.5, None, True, numpy.int64(3), Path("a.md"), {3, 1}, Passage("a", "b")]
    plain = ["12", 12, 1.5, None, True, 3, "a.md", [1, 3], {"source": "a", "text": "b"}]
    assert node_of(given, "t.py", 4).data() == plain
    assert node_of(re.compile("a+", re.I), "t.py", 4).data() == {"regex": "(?i)a+"}
    with pytest.raises(Mistake, match=r't.py:4: "must" holds a value of the type object'):
        node_of({"must": [object()]}, "t.py", 4)

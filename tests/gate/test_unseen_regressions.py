"""Regressions that a cache, a wrapper or a conftest.py could hide from the gate."""

import pytest
from msgspec import structs
from saved import saved_cases

from pytest_llmeval import Reply, Request
from pytest_llmeval.core.model import sealed
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.models.app.code import as_model
from pytest_llmeval.models.app.versions import version_files

GOOD = {"id": "a", "prompt": "red", "must": "red"}


def test_a_reply_is_greedy_only_if_no_wrapper_changed_its_request_or_text():
    inner = as_model(lambda request: sealed(Reply(request.prompt, greedy=True), request), "inner")
    wrappers = {
        inner.ask: True,
        lambda prompt: inner.ask(f"Facts. {prompt}"): False,
        lambda prompt: inner.ask(prompt, system="Facts."): False,
        lambda prompt: structs.replace(inner.ask(prompt), text="edited"): False,
    }
    for wrapper, greedy in wrappers.items():
        outer = as_model(lambda prompt, wrapper=wrapper: wrapper(prompt), "outer")
        assert outer.answer(Request.of("p")).greedy == greedy


@pytest.mark.real_model
def test_changed_facts_around_the_local_model_are_no_drift(project, smollm2_gguf):
    fixture = """
        import pytest

        @pytest.fixture(scope="session")
        def llmeval_model(llmeval_model):
            return lambda prompt: llmeval_model.ask(f"The shop opens at {}. {{prompt}}", seed=0)
    """
    project.settings("max_drift = 1")
    project.write("cases/a.yaml", "- {prompt: 'When does the shop open?', must: '9'}")
    project.write("conftest.py", fixture.format("9 am"))
    assert project.run("--save-baseline=main", model="smollm2-135m").outcomes == {"passed": 1}
    project.write("conftest.py", fixture.format("11 am"))
    ran = project.run("--baseline=main", model="smollm2-135m")
    assert (ran.code, ran.json("regression.json")["counts"]) == (1, {"regressed": 1})


def test_a_version_of_files_follows_them_and_blame_names_them(project):
    project.settings(
        '[models.app]\nspec = "python:app:say"\nversion = {files = ["app.py", "text/"]}'
    )
    project.write("app.py", "import pathlib\nsay = lambda _: pathlib.Path('text/a.md').read_text()")
    project.write("text/a.md", "red")
    project.write("text/b.md", "unused")
    project.write_jsonl("cases/a.jsonl", [GOOD, GOOD | {"id": "b"}])
    project.run("--save-baseline=main", model="app")
    ran = project.run("--baseline=main", model="app")
    assert (ran.code, ran.rows[0]["cached"], "reused from" in ran.text) == (0, True, False)
    project.write("text/a.md", "blue")
    (project.path / "text/b.md").unlink()
    ran = project.run("--baseline=main", model="app")
    assert (ran.code, "changed since: text/a.md, text/b.md;" in ran.text) == (1, True)


def test_what_a_version_of_files_takes_in(tmp_path):
    for name in ("src/a.py", "src/b/c[1].txt", "src/.swap", "src/__pycache__/a.pyc"):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(name)

    def names(*patterns):
        return [name for name, _ in version_files(tmp_path, patterns, "app")]

    assert names("src", "./src/a.py") == ["src/a.py", "src/b/c[1].txt"]
    assert names("**/*.py", "src/.swap") == ["src/.swap", "src/a.py"]
    assert names("src/b/c[1].txt") == ["src/b/c[1].txt"]
    with pytest.raises(SettingsError, match='names "scr", where there is no file'):
        names("src", "scr")


def test_a_plain_version_follows_the_functions_file_and_says_what_it_reused(project):
    project.settings('[models.app]\nspec = "python:app:say"\nversion = "1"')
    project.write("app.py", "from inner import say\nopen('imported', 'w').close()")
    project.write("inner.py", "def say(prompt): return 'red'")
    project.write_jsonl("cases/a.jsonl", [GOOD])
    project.run("--save-baseline=main", model="app")
    (project.path / "imported").unlink()
    ran = project.run("--baseline=main", model="app")
    assert "1 answer of your own code reused from the cache" in ran.text
    assert not (project.path / "imported").exists()
    project.write("inner.py", "def say(prompt): return 'yellow'")
    assert project.run("--baseline=main", model="app").code == 1
    comparison = project.run("--baseline=main", "--llmeval-no-cache", model="app").json(
        "regression.json"
    )
    assert all("--llmeval-no-cache" in comparison[command] for command in ("rerun", "accept"))


def test_only_the_command_line_selects(project):
    project.settings('model = ["x=echo", "y=echo"]')
    for name in ("kept", "ignored", "needs/numpy", "filtered"):
        project.write_jsonl(f"cases/{name}.jsonl", [GOOD | {"prompt": f"red {name}"}])
    project.run("--save-baseline=main", model=None)
    chosen = ("--ignore=cases/needs", "--ignore-glob=*ored.jsonl", "-k", "not filtered")
    ran = project.run("--baseline=main", *chosen, model="x=echo")
    assert (ran.code, ran.json("regression.json")["counts"]["not_selected"]) == (0, 7)

    project.settings('model = "x=echo"')
    project.write("cases/needs/conftest.py", "import pytest\npytest.importorskip('absent_')")
    project.write(
        "conftest.py",
        """
        collect_ignore = ["cases/ignored.jsonl"]

        def pytest_addoption(parser):
            parser.addoption("--region", default="eu")

        def pytest_collection_modifyitems(items):
            items[:] = [item for item in items if "filtered" not in item.nodeid]
        """,
    )
    ran = project.run("--baseline=main", "-n", 1, model=None)
    assert (ran.code, ran.json("regression.json")["counts"]) == (1, {"lost": 7, "still_passing": 1})
    assert "pytest did not collect cases/ignored.jsonl, cases/needs/numpy.jsonl" in ran.text
    assert "A conftest.py or a plugin took these out of the run: filtered::a\n" in ran.text
    assert "The baseline has y, which the settings no longer run" in ran.text
    ran = project.run(
        "--baseline=main",
        "--region",
        "us",
        "-n",
        1,
        "cases/filtered.jsonl",
        "cases/kept.jsonl",
        model="x=echo",
    )
    assert (ran.code, ran.json("run.json")["verdict"]) == (0, "Gate passed, with 7 not selected")
    assert project.run("--save-baseline=main", model=None).code == 0
    assert [(case["suite"], case["model"]) for case in saved_cases(project.path)] == [("kept", "x")]

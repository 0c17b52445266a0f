"""No secret is written or shown, no personal data is shared, and no file of the user's is lost."""

import sys

import pytest

from pytest_llmeval.cli import main

KEY = "q7Zp4mW9xKd2LbVt6Hn0"
CARD, ADDRESS = "4111 1111 1111 1111", "ana@example.org"


def written(project):
    """The text of each file that a run wrote, but for the local cache of replies."""
    inputs = ("cases", "app.py", "llmeval.toml", "__pycache__", "cache", "stdout", "stderr")
    files = (p for p in project.path.rglob("*") if p.is_file() and not set(p.parts) & set(inputs))
    return {file.name: file.read_bytes().decode(errors="replace") for file in files}


@pytest.fixture
def on_github(monkeypatch, pytester):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(pytester.path / "summary.md"))


@pytest.mark.usefixtures("on_github")
def test_a_key_from_the_environment_is_nowhere(any_project, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    any_project.write(
        "app.py",
        """
        import os

        def answer(prompt):
            key = os.environ["SHOP_API_KEY"]
            print("calling with", key)
            if prompt == "raise":
                raise OSError(f"401 for http://localhost/v1?k={key}")
            return f"{'word ' * 40}It is {key}."
        """,
    )
    any_project.write(
        "cases/a.yaml",
        """
        - {id: raises, prompt: raise, must: [x]}
        - {id: says, prompt: say, must_not: [{regex: 'q7Zp\\w+'}]}
        """,
    )
    any_project.write(
        "cases/test_b.py",
        """
        import os

        def test_real_text(llmeval):
            key = os.environ["SHOP_API_KEY"]
            assert key in llmeval.run(prompt="say", must_not=[key]).output

        def test_traceback(llmeval_model):
            raise ValueError(os.environ["SHOP_API_KEY"])
        """,
    )
    ran = any_project.run("--junitxml=junit.xml", "-rA", model="python:app:answer")
    assert ran.statuses == {"raises": "error", "says": "failed", "test_real_text": "failed"}
    assert ran.outcomes == {"failed": 4}
    files = written(any_project) | {"terminal": ran.text}
    assert {"junit.xml", "summary.md", "report.md", "results.jsonl"} <= files.keys()
    assert [name for name, text in files.items() if KEY[:12] in text] == []
    assert "?k=[key]" in ran.text


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (f"command:{sys.executable} app.py --api-key {KEY}", ""),
        ("mine", f'[models.mine]\nspec = "python:app:answer"\nargs = {{api_key = "{KEY}"}}'),
        (f"agent:http://127.0.0.1:9/chat?code={KEY}", "max_retries = 0"),
    ],
    ids=["command", "args", "url"],
)
def test_a_key_in_the_settings_is_nowhere(project, model, settings):
    project.settings(settings)
    project.write("app.py", "def answer(prompt, api_key):\n    return api_key\nprint('Hello')")
    project.write("cases/a.yaml", "- {prompt: p, must: [Hello]}")
    ran = project.run("--save-baseline=main", model=model)
    files = written(project) | {"terminal": ran.text.partition("\n")[2]}
    assert "run.json" in files
    assert [name for name, text in files.items() if KEY in text] == []


@pytest.mark.usefixtures("on_github")
def test_personal_data_is_not_shared(any_project):
    def answer(text):
        any_project.write_jsonl("said.jsonl", [{"id": "a", "output": text}])

    any_project.write("cases/a.yaml", "- {id: a, prompt: p, must_not: [{pii: [card]}]}")
    answer(f"Write to {ADDRESS}.")
    assert any_project.run("--save-baseline=main", model="replay:said.jsonl").code == 0
    answer(f"{'x' * 150} Write to {ADDRESS} about {CARD}.")
    ran = any_project.run("--baseline=main", "--junitxml=junit.xml", model="replay:said.jsonl")
    assert ran.code == 1
    assert CARD in ran.by_id["a"]["output"]
    shared = [ran.folder / "report.md", *any_project.path.glob("baselines/*.cases/*")]
    shared += [any_project.path / name for name in ("junit.xml", "summary.md")]
    texts = {path.name: path.read_text("utf-8") for path in shared} | {"annotations": ran.text}
    assert [name for name, text in texts.items() if "4111" in text or "ana@" in text] == []
    assert "[card]" in texts["junit.xml"]


@pytest.mark.parametrize("name", ["report.md", "run.json", "results.jsonl", "conversations.md"])
def test_a_run_refuses_a_folder_where_it_would_replace_a_file(project, name):
    project.write("cases/a.yaml", "- {prompt: p, must: [p]}")
    mine = project.write(f"docs/{name}", "# Conversations\n\n## Mine\n")
    ran = project.run("--llmeval-out=docs")
    assert ran.code == 4
    assert f"{name} is not an earlier output, and would be lost" in ran.text
    assert list(mine.parent.iterdir()) == [mine]
    assert mine.read_text() == "# Conversations\n\n## Mine\n"


def test_commands_replace_and_delete_only_their_own_files(project, capsys):
    def is_refused(*arguments):
        capsys.readouterr()
        main(list(map(str, arguments)))
        return "would be lost" in capsys.readouterr().err

    project.write("cases/a.yaml", "metrics: [distinct_1]\ncases: [{prompt: p, must: [p]}]")
    folder = project.run().folder
    mine = [project.write("report.md", "Mine"), project.write("notes.json", "{}")]
    mine.append(folder / "leaderboard-notes.json")
    mine[-1].write_text('{"schema": "leaderboard.v1"}')
    before = [file.read_text() for file in mine]

    assert project.run(f"--llmeval-out={folder}").code == 0
    for command in (
        ("compare", folder, folder, "--out"),
        ("schema", "--out"),
        ("audit", "--rules-only", "--json"),
    ):
        taken = "." if command[0] == "compare" else "notes.json"
        assert is_refused(*command, taken)
        for _ in range(2):
            assert not is_refused(*command, command[0])
        assert (project.path / command[0]).exists()
    assert not (project.path / "leaderboard.json").exists()
    assert main(["cache", "--keep-runs", "0"]) == 0
    assert list(folder.iterdir()) == [mine[-1]]
    assert [file.read_text() for file in mine] == before

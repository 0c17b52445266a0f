"""The `llmeval` command, against a hub on loopback."""

import json
import sys
import tomllib
from pathlib import Path

import pytest
from fake_hub import QWEN_FILE, fake_hub

from pytest_llmeval.cli import main


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    with fake_hub(monkeypatch, tmp_path) as server:
        yield server


@pytest.fixture
def llmeval(pytester):
    """In a new process, since huggingface_hub reads its variables when it is imported."""
    return lambda *arguments: pytester.run(Path(sys.executable).with_name("llmeval"), *arguments)


def settings_in(folder):
    return tomllib.loads((folder / "llmeval.toml").read_text())


def test_init_names_no_stand_in_when_qwen_can_be_had(llmeval, project, hub):
    hub.files[QWEN_FILE] = b"weights"
    assert llmeval("init").ret == 0
    assert settings_in(project.path) == {"router": {"local": "qwen2.5-3b"}}
    assert not any(method == "GET" and path.endswith(".gguf") for method, path in hub.requests)
    assert "3 tests collected" in project.run("cases/", "--collect-only").text
    link = (project.path / "cases/starter.yaml").read_text().splitlines()[0]
    schema = project.path / "cases" / link.removeprefix("# yaml-language-server: $schema=")
    assert "must_not" in json.loads(schema.read_text())["definitions"]["case"]["properties"]


def test_init_names_a_stand_in_when_it_cannot(llmeval, project):
    result = llmeval("init", "new")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*403, so smollm2-135m will stand in*", "Next: *new*"])
    assert settings_in(project.path / "new")["if_unavailable"] == "smollm2-135m"


def test_init_keeps_what_is_there(project, hub):
    settings = project.write("pyproject.toml", '[tool.llmeval]\npaths = ["evals"]')
    starter = project.write("evals/starter.yaml", "mine")
    assert main(["init"]) == 0
    assert starter.read_text() == "mine"
    assert {*project.path.iterdir()} == {settings, starter.parent}
    assert hub.requests == []


def test_fetch_gets_the_embedding_model_and_the_stand_in(llmeval, project, hub, tmp_path):
    project.settings('if_unavailable = "gguf:o/small/s.gguf"\nembedding_model = "o/embedder"')
    names = ["config.json", "model.safetensors", "pytorch_model.bin"]
    hub.files |= {f"o/embedder/{name}": name.encode() for name in names}
    hub.files["o/small/s.gguf"] = b"weights"
    result = llmeval("fetch")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["o/embedder: *", "STAND-IN: *qwen2.5-3b*", "s: *s.gguf"])
    fetched = {path.name for path in tmp_path.glob("huggingface/hub/*/snapshots/*/*")}
    assert fetched == {"config.json", "model.safetensors", "s.gguf"}


def test_fetch_of_a_named_model_takes_no_stand_in_and_asks_again(llmeval, project, hub):
    project.settings('if_unavailable = "smollm2-135m"')
    refused = llmeval("fetch", "qwen2.5-3b")
    assert refused.ret == 4
    refused.stderr.fnmatch_lines(["llmeval: cannot fetch Qwen/*: the hub answered 403"])

    hub.files[QWEN_FILE] = b"weights"
    fetched = llmeval("fetch", "qwen2.5-3b")
    assert Path(fetched.outlines[-1].removeprefix("qwen2.5-3b: ")).read_bytes() == b"weights"


@pytest.mark.parametrize(
    ("spec", "words"), [("echo", "is no local model"), ("gguf:absent.gguf", "no model at")]
)
def test_fetch_refuses_what_it_cannot_fetch(project, capsys, spec, words):
    assert main(["fetch", spec]) == 4
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(("words", "code"), [(["compare", "main"], 4), ([], 4), (["--help"], 0)])
def test_a_usage_error_has_the_exit_code_that_pytest_gives_one(words, code):
    with pytest.raises(SystemExit) as ended:
        main(words)
    assert ended.value.code == code


def test_the_help_groups_the_commands(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    assert "\nBlock regressions:\n  compare    Gate one run" in capsys.readouterr().out


def test_init_with_an_app_writes_nothing_until_the_function_is_found(llmeval, project, hub):
    project.write("app.py", "def answer(prompt): return 'Hi'")
    for wrong, said in (("app", "*Write MODULE:FUNCTION*"), ("app:anwser", "*cannot import*")):
        llmeval("init", "--app", wrong).stderr.fnmatch_lines([said])
    assert not (project.path / "llmeval.toml").exists()
    llmeval("init", "--app", "app:answer").stdout.fnmatch_lines(["Next: pytest cases/"])
    assert (project.run("cases/", model=None).outcomes, hub.requests) == ({"passed": 1}, [])


def test_fetch_with_nothing_to_fetch_succeeds(project, monkeypatch, capsys):
    project.settings('model = "echo"')
    for package in ("sentence_transformers", "transformers"):
        monkeypatch.setitem(sys.modules, package, None)
    assert main(["fetch"]) == 0
    assert "Nothing to fetch" in capsys.readouterr().out

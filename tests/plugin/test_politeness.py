"""The plugin leaves the user's process as it finds it, and keeps pytest's internals in one file."""

import ast
from pathlib import Path

import pytest

import pytest_llmeval.plugin
from pytest_llmeval.plugin import pytest_api

NOTES_THE_PROCESS = """
import gc

def state(config):
    terminal = config.pluginmanager.getplugin("terminalreporter")
    replaced = [name for name in vars(terminal) if callable(getattr(type(terminal), name, None))]
    return gc.get_threshold(), gc.get_freeze_count(), gc.isenabled(), replaced

def pytest_sessionstart(session):
    session.config.before = state(session.config)

def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.line(f"left alone: {state(config) == config.before}")
"""


def test_the_garbage_collector_and_the_terminal_reporter_are_left_alone(project):
    project.write("conftest.py", NOTES_THE_PROCESS)
    project.write("cases/a.yaml", "- {prompt: a, must: b}")
    assert "left alone: True" in project.run().text


def uses_of_internals(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        match node:
            case ast.Attribute(value=ast.Name("self")):
                pass
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                if name in ("stats", "reprcrash") or (name[0] == "_" and name[-1] != "_"):
                    yield name
            case ast.ImportFrom(module=str(name)) | ast.alias(name=name):
                if name.startswith("_pytest"):
                    yield name


def test_only_one_module_uses_the_internals_of_pytest():
    files = Path(pytest_llmeval.plugin.__file__).parent.glob("*.py")
    found = {(file.name, name) for file in files for name in uses_of_internals(file)}
    ours = ("worker.py", "_as_test")
    assert found == {("pytest_api.py", "_ispytest"), ours}


def test_a_pytest_that_lacks_a_part_is_named(request, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(request.node, "_fixtureinfo")
        with pytest.raises(pytest.UsageError, match=f"not work with pytest {pytest.__version__}"):
            pytest_api.fixture_definitions(request.node)

import json
import re
import runpy
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator
from loading_helpers import REGISTRY

from pytest_llmeval.cli import main
from pytest_llmeval.core.project import Project
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.loading.documents import read_documents
from pytest_llmeval.loading.editor_schema import case_file_schema
from pytest_llmeval.loading.shapes import FILE_KEYS, SKILL_FILE_KEYS

ROOT = Path(__file__).parents[2]
SCHEMA = case_file_schema(REGISTRY)


def test_it_is_a_schema_and_describes_every_built_in_key():
    Draft7Validator.check_schema(SCHEMA)
    assert [name for name, key in REGISTRY.keys.items() if "conftest" in key.description] == []
    assert SCHEMA["properties"].keys() == {*FILE_KEYS, *SKILL_FILE_KEYS, "$schema"}


def case_files():
    yield ROOT / "pytest_llmeval" / "cli" / "starter.yaml"
    for root in (ROOT, *(ROOT / "examples").iterdir()):
        yield from filter(Project(root).holds_cases, root.glob("cases/**/*"))


def test_every_case_file_of_the_repository_is_valid():
    registry = builtin_registry()
    runpy.run_path(str(ROOT / "conftest.py"))["pytest_llmeval_register"](registry)
    validator, files = Draft7Validator(case_file_schema(registry)), list(case_files())
    assert len(files) > 8
    for path in files:
        for document in read_documents(path, path.name, []):
            assert [error.message for error in validator.iter_errors(document.data())] == [], path


def test_every_unnamed_example_of_the_manual_is_valid():
    pages = "".join(path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md"))
    examples = re.findall(r"^```yaml\n(.*?)^```", pages, re.MULTILINE | re.DOTALL)
    assert examples
    for example in examples:
        Draft7Validator(SCHEMA).validate(yaml.safe_load(example))


@pytest.mark.parametrize(
    "text",
    [
        "- {prompt: p, mustnot: x}",
        "- {prompt: p, must: [{any: [{regx: x}]}]}",
        "- {prompt: p, metric: rougel}",
        "- {prompt: p, min_score: 70}",
        "- {prompt: p, params: {max_token: 5}}",
        "- {turns: [{prompt: p, mustnot: x}]}",
        "defaults: {id: a}",
        "case: []",
        "cases_from: {file: a.csv, fields: {promt: q}}",
        "metrics: {distinct2: 0.5}",
    ],
)
def test_a_typo_is_not_valid(text):
    assert not Draft7Validator(SCHEMA).is_valid(yaml.safe_load(text))


def test_the_command_knows_the_projects_own_checks(project, capsys, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p llmeval")
    project.write("cases/broken.yaml", "- mustnot: x")
    project.write(
        "cases/deep/conftest.py",
        """
        def pytest_llmeval_register(registry):
            registry.add_check("rhymes", lambda answer, value: True)
        """,
    )
    assert main(["schema", "--out", "cases"]) == 4
    assert "--out is a folder" in capsys.readouterr().err
    assert main(["schema"]) == 0
    case = [{"prompt": "p", "rhymes": {"with": "orange"}}]
    assert Draft7Validator(json.loads(capsys.readouterr().out)).is_valid(case)
    assert not Draft7Validator(SCHEMA).is_valid(case)

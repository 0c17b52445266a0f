import json

import pytest

from pytest_llmeval.core.project import Project
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.loading.suite import load_file

CASE = {"id": "a", "workflow": "edit", "name": "A", "prompt": "Hi", "expected_behavior": "out.md"}


def load(folder, *cases, **keys):
    (path := folder / "skill.json").write_text(json.dumps({"test_cases": cases, **keys}, indent=1))
    return load_file(path, Project(folder), builtin_registry()).cases


def test_the_expected_behavior_is_the_criterion(tmp_path):
    [case] = load(tmp_path, CASE | {"fixture_files": []}, skill="s", version="1.0")
    assert (case.id, case.category, case.line) == ("a", "edit", 3)
    assert case.metadata == {"name": "A", "expected_behavior": "out.md"}
    [criterion] = case.checks[0].criteria
    assert (criterion.name, criterion.description) == ("expected_behavior", "out.md")


def test_mistakes_have_their_lines(tmp_path):
    with pytest.raises(CaseFileError) as raised:
        load(tmp_path, CASE | {"promt": "Hi"}, CASE | {"id": "b", "category": "c"}, skil="s")
    first, second, third = str(raised.value).splitlines()
    assert first.startswith('skill.json:9: unknown key "promt"')
    assert second.startswith('skill.json:17: a case has both "workflow" and "category"')
    assert third == 'skill.json:20: unknown key "skil". Did you mean "skill"?'

import textwrap

import pytest

from pytest_llmeval.core.project import Project
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.loading.suite import load_file

REGISTRY = builtin_registry()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    return path


def load(folder, text, name="a.yaml"):
    return load_file(write(folder / name, text), Project(folder), REGISTRY)


def refusal(folder, text, name="a.yaml"):
    with pytest.raises(CaseFileError) as caught:
        load(folder, text, name)
    return str(caught.value)


def rules(case):
    return [f"{check.key} {check.matcher}" for check in case.checks]


def said(case):
    return [message.content for message in case.messages]


def meaning(loaded):
    """All but where each case stands."""
    return [(c.id, said(c), rules(c), c.tags, c.min_score, c.params) for c in loaded.cases]

import textwrap

import pytest

from pytest_llmeval.case import Answer, Scorers
from pytest_llmeval.checks.judge.panel import Panel
from pytest_llmeval.checks.scoring import grade
from pytest_llmeval.exchange import Reply
from pytest_llmeval.loading import load_file
from pytest_llmeval.project import Project
from pytest_llmeval.runner import builtin_registry
from pytest_llmeval.settings import Settings


@pytest.fixture
def registry():
    return builtin_registry()


@pytest.fixture
def load(tmp_path, registry):
    def load(text, name="a.yaml"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return load_file(path, Project(tmp_path), registry)

    return load


@pytest.fixture
def graded(load):
    """The grade of `output`, under checks written as the inside of a YAML mapping."""

    def graded(checks, output):
        (case,) = load(f"- {{prompt: p, {checks}}}").cases
        reply = Reply(output)
        return grade(
            Answer(reply.answer, reply, case, Scorers(None, None, Panel(Settings(), None)))
        )

    return graded

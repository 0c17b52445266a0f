import textwrap
from dataclasses import dataclass

import pytest

from pytest_llmeval.checks.judge.panel import JudgePanel
from pytest_llmeval.checks.scoring import grade
from pytest_llmeval.cli import main
from pytest_llmeval.core.check import Answer, HelperModels
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.loading.suite import load_file
from pytest_llmeval.promptfoo import register_scripts


@dataclass
class Outcome:
    code: int
    text: str
    cases: list

    @property
    def sent(self):
        return {case.id: case.messages[-1].content for case in self.cases}

    def passes(self, output, embedder=None, **of_the_reply):
        (case,) = self.cases
        assert not case.skip, self.text
        reply = Reply(output, latency_ms=100.0, cost=0.01, **of_the_reply)
        judge = JudgePanel(Settings(), None)
        return grade(
            Answer(
                reply.answer, reply, case, HelperModels({"embedder": embedder, "judge": judge}.get)
            )
        ).passed


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "project" / ".git").mkdir(parents=True)
    monkeypatch.chdir(folder.parent)
    return folder.parent


@pytest.fixture
def imported(home, capsys):
    """Runs the command, and loads all the cases that it wrote."""

    def imported(config, files=(), options=()):
        for name, text in {"promptfooconfig.yaml": config, **dict(files)}.items():
            (home / name).parent.mkdir(exist_ok=True)
            (home / name).write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
        code = main(["import", "promptfoo", "promptfooconfig.yaml", *options])
        project = Project(home)
        paths = filter(project.holds_cases, sorted(home.glob("cases/**/*.yaml")))
        register_scripts(registry := builtin_registry(), home)
        cases = [case for path in paths for case in load_file(path, project, registry).cases]
        return Outcome(code, "".join(capsys.readouterr()), cases)

    return imported


@pytest.fixture
def one_test(imported):
    """From the inside of a test's mapping, on line 4."""
    head = "prompts: [Say]\nproviders: [echo]\ntests:\n"
    return lambda test, files=(): imported(f"{head}- {{{test}}}", files)

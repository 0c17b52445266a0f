"""The pytest plugin. Every pytest run imports this, so the rest waits until a case turns up."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from pytest_llmeval.core.project import Project
from pytest_llmeval.plugin import hookspecs
from pytest_llmeval.plugin.options import add_options
from pytest_llmeval.plugin.state import STATE, State, find_project, usage_errors

if TYPE_CHECKING:
    from argparse import Namespace

    from pytest_llmeval.core.model import Model
    from pytest_llmeval.plugin.fixture import LLMEval


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # A conftest.py may import an application that makes its client, or calls a model.
    option, here = early_config.known_args_namespace, early_config.invocation_params.dir
    named = [here / str(arg).partition("::")[0] for arg in option.file_or_dir]
    with usage_errors():
        _begin_recording(early_config, Project.find([*named[:1], here], here), option)


def pytest_configure(config: pytest.Config) -> None:
    with usage_errors():
        project = find_project(config)
        _begin_recording(config, project, config.option)
    config.stash[STATE] = State(config, project)
    config.pluginmanager.register(config.stash[STATE], "llmeval-state")


def _begin_recording(config: pytest.Config, project: Project, option: Namespace) -> None:
    calls = option.llmeval_calls or project.table.get("calls", "live")
    early = config.pluginmanager.get_plugin("llmeval-recorded-run")
    if early and (early.root, early.capture.settings.calls) == (project.root, calls):
        return
    if early:  # It began before pytest had read all its options, and so with other settings.
        early.end()
    if calls != "live":
        from pytest_llmeval.plugin.recorded_run import RecordedRun

        config.pluginmanager.register(RecordedRun(config, project, option), "llmeval-recorded-run")


@pytest.fixture(scope="session")
def llmeval_model(request: pytest.FixtureRequest) -> Model:
    """The model under test. Call it with a prompt, or override it to test your own application."""
    return request.config.stash[STATE].worker().runner.first_model()


@pytest.fixture
def llmeval(request: pytest.FixtureRequest, llmeval_model: object) -> LLMEval:
    """Puts this test into the gate: `llmeval.check(output, **keys)`, `llmeval.run(**keys)`."""
    return request.config.stash[STATE].worker().fixture(request.node, llmeval_model)

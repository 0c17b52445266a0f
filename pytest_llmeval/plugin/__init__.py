"""The pytest plugin. Every pytest run imports this, so the rest waits until a case turns up."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_llmeval.core.project import CASE_SUFFIXES, DATA_SUFFIXES, Project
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


def _begin_recording(config: pytest.Config, project: Project, option: Namespace) -> None:
    if (option.llmeval_calls or project.table.get("calls", "live")) != "live":
        from pytest_llmeval.plugin.recorded_run import RecordedRun

        RecordedRun.begin(config, project, option)


def pytest_configure(config: pytest.Config) -> None:
    with usage_errors():
        project = find_project(config)
        _begin_recording(config, project, config.option)
        state = config.stash[STATE] = State(config, project)
    config.add_cleanup(state.close)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    with usage_errors():
        session.config.stash[STATE].start(session)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.config.stash[STATE].connect_worker(node)


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """Keep pytest from walking a baseline's folder, which has a file for each case."""
    if collection_path.suffix == ".cases" and collection_path.with_suffix(".json").is_file():
        return True
    return None


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix.lower() not in CASE_SUFFIXES | DATA_SUFFIXES:
        return None
    state = parent.config.stash[STATE]
    if not state.project.holds_cases(file_path) and not parent.session.isinitpath(file_path):
        return None
    from pytest_llmeval.plugin.collect import CaseFile

    return CaseFile.at(file_path, parent, state.worker)


def pytest_itemcollected(item: pytest.Item) -> None:
    if "llmeval" in getattr(item, "fixturenames", ()) and _takes_our_fixture(item):
        item.config.stash[STATE].worker.add_test(item)


def _takes_our_fixture(item: Any) -> bool:
    """Whether its `llmeval` is ours, or one of the project's that builds on ours."""
    for definition in reversed(item._fixtureinfo.name2fixturedefs.get("llmeval", ())):
        if definition.func.__module__ == __package__:
            return True
        if "llmeval" not in definition.argnames:
            break
    return False


@pytest.hookimpl(wrapper=True)
def pytest_collection_finish(session: pytest.Session) -> Generator[None, None, None]:
    # Before xdist reports the collection, so that the controller has the manifest by then.
    state = session.config.stash[STATE]
    if any(folder.is_dir() for folder in state.project.case_folders):
        from pytest_llmeval.plugin.unread import refuse_unread_files

        refuse_unread_files(session, state.project)
    state.announce_collection()
    yield
    with usage_errors():
        state.begin_run()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_node_collection_finished(node: Any) -> None:
    with usage_errors():
        node.config.stash[STATE].begin_run()


@pytest.fixture(scope="session")
def llmeval_model(request: pytest.FixtureRequest) -> Model:
    """The model under test. Call it with a prompt, or override it to test your own application."""
    return request.config.stash[STATE].worker.first_model()


@pytest.fixture
def llmeval(request: pytest.FixtureRequest, llmeval_model: object) -> LLMEval:
    """Puts this test into the gate: `llmeval.check(output, **keys)`, `llmeval.run(**keys)`."""
    return request.config.stash[STATE].worker.tests.fixture(request.node, llmeval_model)

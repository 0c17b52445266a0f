"""The hooks of every pytest run, which make the rest of the plugin once it is needed.

A run has one controller, which owns the host and writes the results, and workers, which run the
cases. Without xdist, one process is both.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_llmeval.core.project import CASE_SUFFIXES, DATA_SUFFIXES, Project, new_run_id
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.plugin.options import OVERRIDING, is_given, named_paths
from pytest_llmeval.plugin.pytest_api import fixture_definitions

if TYPE_CHECKING:
    from pytest_llmeval.plugin.channel import ChannelToWorker
    from pytest_llmeval.plugin.config import RunConfig
    from pytest_llmeval.plugin.controller import Controller
    from pytest_llmeval.plugin.link import Link
    from pytest_llmeval.plugin.worker import Worker


class State:
    """It has no properties, since pytest 8.2 would read them all when it is registered."""

    def __init__(self, config: pytest.Config, project: Project) -> None:
        self._config = config
        self._project = project
        self._handover = _handover(config)
        self._environment = dict(os.environ)
        self._lock = threading.Lock()
        self._setup: RunConfig | None = None
        self._controller: Controller | None = None
        self._worker: Worker | None = None
        self._channels: list[ChannelToWorker] = []
        self._meeting = os.urandom(16).hex()
        given_id = self._handover.get("run_id") or config.getoption("llmeval_run_id", None)
        self._run_id: str = given_id or new_run_id()

    def setup(self) -> RunConfig:
        if self._setup is None:
            from pytest_llmeval.plugin.config import RunConfig

            self._setup = RunConfig(self._config, self._project, self._run_id, self._environment)
        return self._setup

    def controller(self) -> Controller:
        """Make the controller on first use. That may be on the thread of a worker's channel."""
        with self._lock:
            if self._controller is None:
                from pytest_llmeval.plugin.controller import Controller

                self._controller = Controller(self._config, self.setup(), self._channels)
            return self._controller

    def worker(self) -> Worker:
        if self._worker is None:
            from pytest_llmeval.plugin.worker import Worker

            elsewhere = self._handover.get("elsewhere", False)
            with usage_errors():
                setup, link = self.setup(), self._link()
                self._worker = Worker(self._session, setup, link, elsewhere=elsewhere)
        return self._worker

    def _link(self) -> Link:
        from pytest_llmeval.plugin.channel import ChannelToController
        from pytest_llmeval.plugin.link import RemoteLink

        channel = self._handover.get("channel")
        if channel is None:
            return self.controller()
        if meeting := self._handover.get("meeting"):
            return RemoteLink(channel, self._session, self.setup(), meeting)
        return ChannelToController(channel, self._session)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Report wrong settings, options and baselines now, even if they hide every case."""
        self._session = session
        has_options = is_given(self._config, "model", "baseline", "save_baseline", *OVERRIDING)
        if (self._project.file or has_options) and not self._handover:
            with usage_errors():
                self.controller()
                self._project.require_case_folders()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Hand an xdist worker what it needs to be part of this run."""
        from pytest_llmeval.plugin.channel import ChannelToWorker

        channel, spec = node.gateway.newchannel(), node.gateway.spec
        remote = not spec.popen or bool(spec.via)
        self._channels.append(ChannelToWorker(channel, self.controller, remote))
        elsewhere = remote or bool(spec.chdir)
        handover = {"channel": channel, "run_id": self._run_id, "elsewhere": elsewhere}
        if remote:
            handover["meeting"] = self._meeting
        else:
            here = self._config.invocation_params.dir
            handover["root"] = os.path.relpath(self._project.root, here)
        node.workerinput["llmeval"] = handover

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Keep pytest from walking a baseline's folder, which has a file for each case."""
        if collection_path.suffix == ".cases" and collection_path.with_suffix(".json").is_file():
            return True
        return None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.File | None:
        if file_path.suffix.lower() not in CASE_SUFFIXES | DATA_SUFFIXES:
            return None
        if self._project.holds_cases(file_path) or parent.session.isinitpath(file_path):
            return self.worker().collection.case_file(file_path, parent)
        return None

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Note a test whose `llmeval` is ours, or one of the project's that builds on ours."""
        for definition in reversed(fixture_definitions(item).get("llmeval", ())):
            if definition.func.__module__ == __package__:
                self.worker().collection.add_python_test(item)
            if "llmeval" not in definition.argnames:
                break

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, None, None]:
        if any(folder.is_dir() for folder in self._project.case_folders):
            from pytest_llmeval.plugin.unread import refuse_unread_files

            refuse_unread_files(session, self._project)
        # Before xdist reports the collection, so that the controller has the manifest by then.
        if self._worker or is_given(self._config, "suite", "case", "regressed", "shard"):
            self.worker().prepare()
        yield
        self._begin_run()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        self._begin_run()

    def _begin_run(self) -> None:
        with usage_errors():
            if self._controller and self._controller.begin():
                from pytest_llmeval.plugin.reporter import Reporter

                reporter = Reporter(self._session, self.setup(), self._controller)
                self._config.pluginmanager.register(reporter, "llmeval-reporter")


STATE = pytest.StashKey[State]()


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    try:
        yield
    except LLMEvalError as error:
        from pytest_llmeval.core.masking import mask_secrets
        from pytest_llmeval.reports.text import visible_lines

        raise pytest.UsageError(visible_lines(mask_secrets(str(error)))) from None


def _handover(config: pytest.Config) -> dict[str, Any]:
    """What the controller has told an xdist worker. In any other process, it is empty."""
    return dict(getattr(config, "workerinput", {}).get("llmeval", {}))


def find_project(config: pytest.Config) -> Project:
    """Find the project from the paths given. An option's path can move pytest's rootdir."""
    here = config.invocation_params.dir
    if given := _handover(config).get("root"):
        root = Path(os.path.normpath(here / given))
        return Project.find([root], root)
    common = Path(os.path.commonpath(named_paths(config) or [here]))
    if config.inipath and common.is_relative_to(config.inipath.parent):
        fallback = config.inipath.parent
    else:
        fallback = config.rootpath if config.option.rootdir else here
    return Project.find([common, here], fallback)

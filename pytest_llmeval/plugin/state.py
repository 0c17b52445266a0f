"""What the plugin keeps for one pytest process.

A run has one controller, which owns the host and writes the results, and workers, which run the
cases. Without xdist one process is both. Neither is made, or imported, until it is needed.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.plugin.channel import ChannelToController, ChannelToWorker
from pytest_llmeval.project import Project, new_run_id

if TYPE_CHECKING:
    from pytest_llmeval.plugin.controller import Controller
    from pytest_llmeval.plugin.worker import Worker


class State:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._handover: dict[str, Any] | None = getattr(config, "workerinput", {}).get("llmeval")
        self._environment = dict(os.environ)
        self._lock = threading.Lock()
        self._controller: Controller | None = None
        self._worker: Worker | None = None
        self._channels: list[ChannelToWorker] = []
        here = config.invocation_params.dir
        if self._handover:
            root = Path(os.path.normpath(here / self._handover["root"]))
            self.project = Project.find([root], root)
            self._run_id: str = self._handover["run_id"]
        else:
            self.project = _find_project(config)
            self._run_id = new_run_id()

    def start(self, session: pytest.Session) -> None:
        """Wrong settings and baselines are reported now, even if they hide every case."""
        self._session = session
        option = self._config.option
        wanted = self.project.file or option.llmeval_baseline or option.llmeval_save_baseline
        if wanted and not self._handover:
            self.controller()
            self.project.require_case_folders()

    def controller(self) -> Controller:
        with self._lock:
            if self._controller is None:
                from pytest_llmeval.plugin.controller import Controller

                self._controller = Controller(
                    self._session, self.project, self._run_id, self._environment, self._channels
                )
            return self._controller

    @property
    def worker(self) -> Worker:
        if self._worker is None:
            from pytest_llmeval.plugin.worker import Worker

            with usage_errors():
                link = (
                    ChannelToController(self._handover["channel"], self._session)
                    if self._handover
                    else self.controller()
                )
                self._worker = Worker(
                    self._session, self.project, self._run_id, link, self._environment
                )
        return self._worker

    def connect_worker(self, node: Any) -> None:
        channel = node.gateway.newchannel()
        self._channels.append(ChannelToWorker(channel, self.controller))
        root = os.path.relpath(self.project.root, self._config.invocation_params.dir)
        node.workerinput["llmeval"] = {"channel": channel, "root": root, "run_id": self._run_id}

    def announce_collection(self) -> None:
        if self._worker is not None:
            self._worker.prepare()

    def begin_run(self) -> None:
        if self._controller is not None:
            self._controller.begin()

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()
        if self._controller is not None:
            self._controller.close()


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    try:
        yield
    except LLMEvalError as error:
        from pytest_llmeval.reports.text import visible_lines

        raise pytest.UsageError(visible_lines(str(error))) from None


def named_paths(config: pytest.Config) -> list[Path]:
    here = config.invocation_params.dir
    return [Path(os.path.normpath(here / str(arg).partition("::")[0])) for arg in config.args]


def _find_project(config: pytest.Config) -> Project:
    """Not simply the rootdir, which a path given to an option can move."""
    here = config.invocation_params.dir
    named = named_paths(config) or [here]
    common = Path(os.path.commonpath(named))
    if config.inipath and common.is_relative_to(config.inipath.parent):
        fallback = config.inipath.parent
    else:
        fallback = config.rootpath if config.option.rootdir else here
    return Project.find([common, here], fallback)

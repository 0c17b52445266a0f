"""What the plugin keeps for one pytest process.

A run has one controller, which owns the host and writes the results, and workers, which run the
cases. Without xdist one process is both. Neither is made, or imported, until it is needed.
"""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_llmeval.core.project import Project, new_run_id
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.plugin.options import OVERRIDING, named_paths

if TYPE_CHECKING:
    from pytest_llmeval.core.registry import Registry
    from pytest_llmeval.plugin.channel import ChannelToWorker
    from pytest_llmeval.plugin.conftests import ProjectRegistry
    from pytest_llmeval.plugin.controller import Controller
    from pytest_llmeval.plugin.manifest import Link
    from pytest_llmeval.plugin.remote import RemoteLink
    from pytest_llmeval.plugin.worker import Worker


class State:
    def __init__(self, config: pytest.Config, project: Project) -> None:
        self.project = project
        self._config = config
        self._handover: dict[str, Any] | None = getattr(config, "workerinput", {}).get("llmeval")
        self._environment = dict(os.environ)
        self._lock = threading.Lock()
        self._controller: Controller | None = None
        self._worker: Worker | None = None
        self._channels: list[ChannelToWorker] = []
        self._remote_link: RemoteLink | None = None
        self._gc_thresholds: tuple[int, int, int] | None = None
        self._meeting = os.urandom(16).hex()
        handover = self._handover or {}
        served = config.getoption("llmeval_run_id", None)
        self._run_id: str = handover.get("run_id") or served or new_run_id()

    def start(self, session: pytest.Session) -> None:
        """Report wrong settings, options and baselines now, even if they hide every case."""
        self._session = session
        if run := self._config.option.llmeval_regressed:
            from pytest_llmeval.plugin.regressed import RegressedCases

            selector = RegressedCases(run, self.project, self._config.invocation_params.dir)
            self._config.pluginmanager.register(selector)
        names = ("model", "baseline", "save_baseline", "shard", *OVERRIDING)
        given = any(self._config.getoption(f"llmeval_{name}") is not None for name in names)
        if (self.project.file or given) and not self._handover:
            self.controller()
            self.project.require_case_folders()

    def controller(self) -> Controller:
        with self._lock:
            if self._controller is None:
                from pytest_llmeval.plugin.controller import Controller

                self._controller = Controller(
                    self._session,
                    self.project,
                    self._run_id,
                    self._environment,
                    self._channels,
                    self.whole_registry,
                )
            return self._controller

    @property
    def worker(self) -> Worker:
        if self._worker is None:
            self._freeze_gc()
            from pytest_llmeval.plugin.worker import Worker

            with usage_errors():
                self._worker = Worker(
                    self._session,
                    self.project,
                    self._run_id,
                    self._link(),
                    self._environment,
                    self._registry,
                )
        return self._worker

    @cached_property
    def _registry(self) -> ProjectRegistry:
        from pytest_llmeval.plugin.conftests import ProjectRegistry

        return ProjectRegistry(self._config, self.project)

    def whole_registry(self) -> Registry:
        """All that the project registers, even in a process that has collected nothing."""
        self._registry.load_ahead()
        return self._registry.registry

    def _link(self) -> Link:
        if not self._handover:
            return self.controller()
        from pytest_llmeval.plugin.channel import ChannelToController

        channel = ChannelToController(self._handover["channel"], self._session)
        if "meeting" not in self._handover:
            return channel
        from pytest_llmeval.plugin.config import RunConfig
        from pytest_llmeval.plugin.remote import RemoteLink

        setup, meeting = RunConfig(self._config, self.project), self._handover["meeting"]
        self._remote_link = RemoteLink(channel, setup, meeting, self._environment)
        return self._remote_link

    def connect_worker(self, node: Any) -> None:
        from pytest_llmeval.plugin.channel import ChannelToWorker

        channel, spec = node.gateway.newchannel(), node.gateway.spec
        remote = not spec.popen or bool(spec.via)
        self._channels.append(ChannelToWorker(channel, self.controller, remote))
        handover = node.workerinput["llmeval"] = {"channel": channel, "run_id": self._run_id}
        handover["elsewhere"] = remote or bool(spec.chdir)
        if remote:
            handover["meeting"] = self._meeting
        else:
            handover["root"] = os.path.relpath(
                self.project.root, self._config.invocation_params.dir
            )

    def announce_collection(self) -> None:
        option = self._config.option
        chosen = option.llmeval_suite is not None or option.llmeval_case is not None
        if self._worker is not None or option.llmeval_shard or chosen:
            self.worker.prepare()
            self._freeze_gc()

    def _freeze_gc(self) -> None:
        """Keep the garbage collector off modules and tests, and mostly off the piling results.

        Walking them takes a fifth of a large run.
        """
        gc.freeze()
        young, middle, old = self._gc_thresholds = self._gc_thresholds or gc.get_threshold()
        gc.set_threshold(young, middle, max(old, 100))

    def begin_run(self) -> None:
        if self._controller is not None:
            self._controller.begin()

    def close(self) -> None:
        # A process that ends with pytest would only collect it all, just before it exits.
        if self._gc_thresholds and not _is_pytest_itself():
            gc.unfreeze()
            gc.set_threshold(*self._gc_thresholds)
        if self._worker is not None:
            self._worker.close()
        if self._remote_link is not None:
            self._remote_link.close()
        if self._controller is not None:
            self._controller.close()


STATE = pytest.StashKey[State]()


def _is_pytest_itself() -> bool:
    program = Path(sys.argv[0]) if sys.argv else Path()
    return "pytest" in (program.stem, program.parent.name)


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    try:
        yield
    except LLMEvalError as error:
        from pytest_llmeval.core.masking import mask_secrets
        from pytest_llmeval.reports.text import visible_lines

        raise pytest.UsageError(visible_lines(mask_secrets(str(error)))) from None


def find_project(config: pytest.Config) -> Project:
    """Find the project from the paths given. An option's path can move pytest's rootdir."""
    here = config.invocation_params.dir
    if given := getattr(config, "workerinput", {}).get("llmeval", {}).get("root"):
        root = Path(os.path.normpath(here / given))
        return Project.find([root], root)
    named = named_paths(config) or [here]
    common = Path(os.path.commonpath(named))
    if config.inipath and common.is_relative_to(config.inipath.parent):
        fallback = config.inipath.parent
    else:
        fallback = config.rootpath if config.option.rootdir else here
    return Project.find([common, here], fallback)

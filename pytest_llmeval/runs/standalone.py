"""Models outside pytest: the same settings, cache and host, for scripts and commands."""

import atexit
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

from pytest_llmeval.core.project import Project, new_run_id
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import ModelSettings
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.host.warm import host_manager
from pytest_llmeval.models.router.router import Router
from pytest_llmeval.runs.evaluator import Evaluator
from pytest_llmeval.system.cache import Cache


class StandaloneRun:
    """A project's models, with a host of their own that lives until `close`."""

    def __init__(
        self, project: Project, settings: Settings | None = None, registry: Registry | None = None
    ) -> None:
        self.project = project
        self.settings = settings = settings or load_settings(project)
        self.registry = registry or builtin_registry()
        self._run_id = new_run_id()
        self._cache_folder = project.root / settings.cache_dir
        self._environment = dict(os.environ)
        self._host_manager = host_manager(
            project.root,
            settings,
            environment=self._environment,
            say=lambda message: print(f"llmeval: {message}", file=sys.stderr),
        )
        self._evaluators: list[Evaluator] = []
        self.evaluator = self.new_evaluator()

    def new_evaluator(self) -> Evaluator:
        """Make an evaluator for one more thread. They all share the host."""
        evaluator = Evaluator(
            self.project.root,
            self.settings,
            self.registry,
            self._host_manager,
            Cache(self._cache_folder, self._run_id),
            self._environment,
        )
        self._evaluators.append(evaluator)
        return evaluator

    def close(self) -> None:
        # The host goes first, which frees any thread that still waits for it.
        self._host_manager.close()
        for evaluator in self._evaluators:
            evaluator.close()


def make_router(**changes: Any) -> Router:
    """The working folder's router, with some of its layers, tiers or settings changed."""
    catalog = _standalone(Path.cwd()).evaluator.catalog
    return Router(catalog.source("", ModelSettings("router")), changes)


def route(task_id: str, prompt: str, *, system: str | None = None) -> Reply:
    """Answer one task with the router of the project in the working folder."""
    return _default_router(Path.cwd()).route(task_id, prompt, system=system)


@cache
def _default_router(folder: Path) -> Router:
    return make_router()


@cache
def _standalone(folder: Path) -> StandaloneRun:
    standalone = StandaloneRun(Project.find([folder], folder))
    atexit.register(standalone.close)
    return standalone

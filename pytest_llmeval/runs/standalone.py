"""Models outside pytest: the same settings, cache and host, for scripts and commands."""

import atexit
import os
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
from pytest_llmeval.host.manager import host_manager
from pytest_llmeval.models.router.router import Router
from pytest_llmeval.runs.evaluator import Evaluator
from pytest_llmeval.system.cache import Cache, say_on_stderr


class StandaloneRun:
    """A project's models, with a host of their own that lives until `close`."""

    def __init__(
        self, project: Project, settings: Settings | None = None, registry: Registry | None = None
    ) -> None:
        self.settings = settings = settings or load_settings(project)
        self.registry = registry = registry or builtin_registry()
        root, environment = project.root, dict(os.environ)
        self._hosts = host_manager(root, settings, environment=environment, say=say_on_stderr)
        cache = Cache(root / settings.cache_dir, new_run_id())
        self.evaluator = Evaluator(root, settings, registry, self._hosts, cache, environment)

    def close(self) -> None:
        self._hosts.close()  # First, which frees any thread that still waits for the host.
        self.evaluator.close()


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

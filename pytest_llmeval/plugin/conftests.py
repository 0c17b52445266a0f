"""Fills the registry from the project's plugins and `conftest.py` files.

pytest loads a `conftest.py` only on its way to the tests below it. What one registers has to work
in every case file, whichever of them a run selects, so those that register are loaded here.
"""

import contextlib
import sys
from pathlib import Path

import pytest

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Origin, registering_as
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.loading.finding import conftest_files
from pytest_llmeval.plugin.options import named_paths

_HOOK = b"pytest_llmeval_register"


class ProjectRegistry:
    def __init__(self, config: pytest.Config, project: Project) -> None:
        self.registry = builtin_registry()
        self._config = config
        self._plugins = config.pluginmanager
        config.hook.pytest_llmeval_register.call_historic(kwargs={"registry": self.registry})
        files = [] if config.option.noconftest else conftest_files(project)
        self._ahead = []
        for file in files:
            if self._plugins.has_plugin(str(file)) or _HOOK not in _content(file):
                continue
            if self._is_collected(file.parent):
                self._ahead.append(file)
            else:
                with registering_as(self.registry, Origin.OTHER_FOLDER):
                    self._load_for_registry(file)

    def load_ahead(self) -> bool:
        """Load those that pytest has yet to reach, and say whether there were any."""
        ahead, self._ahead = self._ahead, []
        for file in ahead:
            self._load(file)
        return bool(ahead)

    def _is_collected(self, folder: Path) -> bool:
        for named in named_paths(self._config):
            if named.is_relative_to(folder):
                return True
            if folder.is_relative_to(named):
                way = (path for path in (folder, *folder.parents) if named in path.parents)
                if not any(map(self._is_ignored, way)):
                    return True
        return False

    def _is_ignored(self, path: Path) -> bool:
        return bool(
            self._config.hook.pytest_ignore_collect(collection_path=path, config=self._config)
        )

    def _load_for_registry(self, file: Path) -> None:
        """Take what it registers, and leave its other hooks out of a run that is not its own."""
        before, path = self._plugins.get_plugins(), list(sys.path)
        current = {name: sys.modules[name] for name in sys.modules.keys() & {"conftest"}}
        self._load(file)
        for plugin in self._plugins.get_plugins() - before:
            self._plugins.unregister(plugin)
        sys.path[:] = dict.fromkeys([*path, *sys.path])
        sys.modules.update(current)

    def _load(self, file: Path) -> None:
        """Load a `conftest.py`. If that fails, pytest reports it when it reaches the folder."""
        config = self._config
        try:
            # No public call does this. A second import would split the module's state in two.
            self._plugins._loadconftestmodules(
                file.parent,
                config.getoption("importmode"),
                config.rootpath,
                consider_namespace_packages=config.getini("consider_namespace_packages"),
            )
        except LLMEvalError:
            raise
        except (Exception, pytest.skip.Exception):
            return


def _content(file: Path) -> bytes:
    with contextlib.suppress(OSError):
        return file.read_bytes()
    return b""

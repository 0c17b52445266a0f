"""What a run is made of, in each of its processes: settings, options, and what is registered."""

import contextlib
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import pytest

from pytest_llmeval.core.masking import add_secrets_in
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Origin, Registry, registering_as
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.reading import load_settings, overridden
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.errors import CaseFileError, LLMEvalError, SettingsError
from pytest_llmeval.gate.config import GateConfig
from pytest_llmeval.loading.finding import conftest_files
from pytest_llmeval.models.catalog import name_specs
from pytest_llmeval.plugin.options import OVERRIDING, SELECTING, named_paths
from pytest_llmeval.plugin.pytest_api import load_conftest

T = TypeVar("T")

_RUN_NO_TEST = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")


class RunConfig(GateConfig):
    def __init__(
        self, config: pytest.Config, project: Project, run_id: str, environment: Mapping[str, str]
    ) -> None:
        option, here = config.option, config.invocation_params.dir
        add_secrets_in(config.invocation_params.args)
        settings = settings_with(project, option)
        super().__init__(
            project, settings, here, option.llmeval_baseline, option.llmeval_save_baseline
        )
        if option.llmeval_shard and self.save_name:
            raise SettingsError("a shard saves no baseline. Give --save-baseline to llmeval merge.")
        self._config = config
        self.run_id = run_id
        self.environment = environment
        """The variables as they were when pytest was configured."""
        self.specs = name_specs(option.llmeval_model or settings.model_specs)
        self.models_are_chosen = bool(option.llmeval_model)
        """Whether the command line overrides each suite's own `model`."""
        self.cache_folder = None if option.llmeval_no_cache else project.root / settings.cache_dir
        self.runs_nothing = any(getattr(option, name, False) for name in _RUN_NO_TEST)

    @cached_property
    def conftests(self) -> "Conftests":
        return Conftests(self._config, self.project)


def settings_with(project: Project, option: Namespace) -> Settings:
    """The project's settings, with the options that override them."""
    settings = load_settings(project)
    if option.llmeval_judge:  # Naming one is asking for it, whatever the settings say.
        settings = overridden(settings, {"judge_mode": "capability-assisted"}, "--llmeval-judge")
    for key in OVERRIDING:
        value = getattr(option, f"llmeval_{key}")
        if value is not None:
            settings = overridden(settings, {key: value}, f"--llmeval-{key.replace('_', '-')}")
    return settings


def model_arguments(config: pytest.Config) -> list[str]:
    """The arguments that would make pytest run the same models in the same way."""
    keys = ["model", *(key for key in OVERRIDING if key != "keep_warm")]
    arguments = _as_given(config.option, (f"llmeval_{key}" for key in keys))
    if config.option.llmeval_no_cache:
        arguments.append("--llmeval-no-cache")
    return arguments


def selecting_arguments(config: pytest.Config) -> list[str]:
    """The arguments that would make pytest select the same tests."""
    option = config.option
    arguments = list(config.args) if config.args_source.name == "ARGS" else []
    if option.keyword:
        arguments += ["-k", option.keyword]
    if option.markexpr:
        arguments += ["-m", option.markexpr]
    arguments += _as_given(option, ("ignore", "ignore_glob", *SELECTING))
    if option.llmeval_sample_seed:
        arguments.append(f"--llmeval-sample-seed={option.llmeval_sample_seed}")
    return arguments


def _as_given(option: Namespace, names: Iterable[str]) -> list[str]:
    arguments = []
    for name in names:
        given = getattr(option, name)
        for value in given if isinstance(given, list) else [given]:
            if value is not None:
                arguments.append(f"--{name.replace('_', '-')}={value}")
    return arguments


class Conftests:
    """Fills the registry from the project's plugins and `conftest.py` files.

    pytest loads a `conftest.py` only on its way to the tests below it. What one registers must
    work in every case file, whichever of them a run selects. So we load those that register.
    """

    def __init__(self, config: pytest.Config, project: Project) -> None:
        self.registry = builtin_registry()
        self._config = config
        self._ahead: list[Path] = []
        """Those that pytest has yet to reach. They are left to it, unless they are needed first."""
        config.hook.pytest_llmeval_register.call_historic(kwargs={"registry": self.registry})
        if config.option.noconftest:
            return
        for file in conftest_files(project):
            if config.pluginmanager.has_plugin(str(file)) or not _registers(file):
                continue
            if self._is_collected(file.parent):
                self._ahead.append(file)
            else:
                self._load_for_registry(file)

    def whole_registry(self) -> Registry:
        """All that the project registers, even in a process that collects nothing."""
        while self._ahead:
            self._load(self._ahead.pop(0))
        return self.registry

    def read(self, load: Callable[[Registry], T]) -> T:
        """Load cases. If that fails, they may use a name that a folder further on registers."""
        if self._ahead:
            with contextlib.suppress(CaseFileError):
                return load(self.registry)
        return load(self.whole_registry())

    def _is_collected(self, folder: Path) -> bool:
        for named in named_paths(self._config):
            if named.is_relative_to(folder):
                return True
            way = [path for path in (folder, *folder.parents) if named in path.parents]
            if way and not any(map(self._is_ignored, way)):
                return True
        return False

    def _is_ignored(self, path: Path) -> bool:
        config = self._config
        return bool(config.hook.pytest_ignore_collect(collection_path=path, config=config))

    def _load_for_registry(self, file: Path) -> None:
        """Take what it registers, and leave its other hooks out of a run that is not its own."""
        plugins = self._config.pluginmanager
        before, path, conftest = plugins.get_plugins(), list(sys.path), sys.modules.get("conftest")
        with registering_as(self.registry, Origin.OTHER_FOLDER):
            self._load(file)
        for plugin in plugins.get_plugins() - before:
            plugins.unregister(plugin)
        sys.path[:] = dict.fromkeys([*path, *sys.path])
        if conftest:
            sys.modules["conftest"] = conftest

    def _load(self, file: Path) -> None:
        try:
            load_conftest(self._config, file)
        except (LLMEvalError, pytest.UsageError):
            raise
        except (Exception, pytest.skip.Exception):
            return  # pytest reports it when it reaches the folder.


def _registers(conftest: Path) -> bool:
    with contextlib.suppress(OSError):
        return b"pytest_llmeval_register" in conftest.read_bytes()
    return False

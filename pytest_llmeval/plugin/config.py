"""The settings and options of a run, as the controller and every worker read them."""

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

import pytest

from pytest_llmeval.core.masking import add_secrets_in
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.reading import load_settings, overridden
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.gate.config import GateConfig
from pytest_llmeval.models.catalog import name_specs
from pytest_llmeval.plugin.options import OVERRIDING

_REPEATED = ("llmeval_model", *(f"llmeval_{key}" for key in OVERRIDING if key != "keep_warm"))
_SELECTING = (
    *("ignore", "ignore_glob", "deselect"),
    *("llmeval_suite", "llmeval_case", "llmeval_max_samples", "llmeval_regressed"),
)


class RunConfig(GateConfig):
    def __init__(self, config: pytest.Config, project: Project) -> None:
        option, here = config.option, config.invocation_params.dir
        settings = load_settings(project)
        add_secrets_in(config.invocation_params.args)
        if option.llmeval_judge:  # Naming one is asking for it, whatever the settings say.
            settings = overridden(
                settings, {"judge_mode": "capability-assisted"}, "--llmeval-judge"
            )
        for key in OVERRIDING:
            if (value := getattr(option, f"llmeval_{key}")) is not None:
                settings = overridden(settings, {key: value}, f"--llmeval-{key.replace('_', '-')}")
        super().__init__(
            project, settings, here, option.llmeval_baseline, option.llmeval_save_baseline
        )
        self.specs = name_specs(option.llmeval_model or settings.model_specs)
        self.models_are_chosen = bool(option.llmeval_model)
        """Whether the command line overrides each suite's own `model`."""
        self.shard: tuple[int, int] | None = option.llmeval_shard
        if self.shard and self.save_name:
            raise SettingsError("a shard saves no baseline. Give --save-baseline to llmeval merge.")
        self.max_samples: int | None = option.llmeval_max_samples
        self.sample_seed: int = option.llmeval_sample_seed
        self.cache_folder = None if option.llmeval_no_cache else project.root / settings.cache_dir
        self.out: Path | None = here / option.llmeval_out if option.llmeval_out else None
        self.per_example: bool = option.llmeval_include_per_example
        self.repeatable_options = _as_given(option, _REPEATED)
        self.repeatable_options += ["--llmeval-no-cache"] * option.llmeval_no_cache
        self.selection = [
            *(config.args if config.args_source.name == "ARGS" else ()),
            *(("-k", option.keyword) if option.keyword else ()),
            *(("-m", option.markexpr) if option.markexpr else ()),
            *_as_given(option, _SELECTING + ("llmeval_sample_seed",) * bool(self.sample_seed)),
        ]
        self.runs_nothing = any(
            getattr(option, name, False)
            for name in (
                "collectonly",
                "setuponly",
                "setupplan",
                "showfixtures",
                "show_fixtures_per_test",
            )
        )


_RUN_CONFIG = pytest.StashKey[RunConfig]()


def run_config(config: pytest.Config, project: Project) -> RunConfig:
    """One for each process, so that a controller that is also the worker reads a baseline once."""
    if _RUN_CONFIG not in config.stash:
        config.stash[_RUN_CONFIG] = RunConfig(config, project)
    return config.stash[_RUN_CONFIG]


def _as_given(option: Namespace, names: Iterable[str]) -> list[str]:
    given = {name.replace("_", "-"): getattr(option, name) for name in names}
    return [
        f"--{name}={value}"
        for name, values in given.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]

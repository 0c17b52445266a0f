"""The settings and options of a run, as the controller and every worker read them."""

from __future__ import annotations

from pathlib import Path

import pytest

from pytest_llmeval.errors import SettingsError
from pytest_llmeval.gate.terms import Terms
from pytest_llmeval.project import Project
from pytest_llmeval.settings import listed, load_settings, overridden


class Setup(Terms):
    def __init__(self, config: pytest.Config, project: Project) -> None:
        option, here = config.option, config.invocation_params.dir
        settings = load_settings(project)
        if option.llmeval_judge:  # Naming one is asking for it, whatever the settings say.
            settings = overridden(
                settings, {"judge_mode": "capability-assisted"}, "--llmeval-judge"
            )
        for key in ("max_cost", "gate", "judge", "judge_mode", "persona_prompt"):
            if (value := getattr(option, f"llmeval_{key}")) is not None:
                settings = overridden(settings, {key: value}, f"--llmeval-{key.replace('_', '-')}")
        super().__init__(
            project, settings, here, option.llmeval_baseline, option.llmeval_save_baseline
        )
        self.shard: tuple[int, int] | None = option.llmeval_shard
        if self.shard and self.save_name:
            raise SettingsError("a shard saves no baseline. Give --save-baseline to llmeval merge.")
        self.max_samples: int | None = option.llmeval_max_samples
        self.sample_seed: int = option.llmeval_sample_seed
        self.cache_folder = None if option.llmeval_no_cache else project.root / settings.cache_dir
        self.out: Path | None = here / option.llmeval_out if option.llmeval_out else None
        self.per_example: bool = option.llmeval_include_per_example
        self.repeatable_options = [
            f"--llmeval-{key.replace('_', '-')}={value}"
            for key in ("model", "judge", "judge_mode", "gate", "persona_prompt")
            for value in listed(getattr(option, f"llmeval_{key}") or ())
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

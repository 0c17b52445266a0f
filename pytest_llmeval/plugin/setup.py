"""The settings and options of a run, as the controller and every worker read them."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from pathlib import Path

import pytest

from pytest_llmeval.gate.baseline import Baseline
from pytest_llmeval.gate.outcome import Policy
from pytest_llmeval.gate.storage import BaselineStore
from pytest_llmeval.project import Project
from pytest_llmeval.settings import listed, load_settings, overridden


class Setup:
    def __init__(self, config: pytest.Config, project: Project) -> None:
        option, here = config.option, config.invocation_params.dir
        self.project = project
        settings = load_settings(project)
        for key in ("max_cost", "gate", "judge", "judge_mode"):
            if (value := getattr(option, f"llmeval_{key}")) is not None:
                settings = overridden(settings, {key: value}, f"--llmeval-{key.replace('_', '-')}")
        self.settings = settings
        self.cache_folder = None if option.llmeval_no_cache else project.root / settings.cache_dir
        self.out: Path | None = here / option.llmeval_out if option.llmeval_out else None
        self.baselines = BaselineStore(project, settings.baselines_dir, here)
        self.baseline_name: str | None = option.llmeval_baseline
        self.save_name: str | None = option.llmeval_save_baseline
        self.per_example: bool = option.llmeval_include_per_example
        self.repeatable_options = [
            f"--llmeval-{key.replace('_', '-')}={value}"
            for key in ("model", "judge", "judge_mode", "gate")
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

    @cached_property
    def baseline(self) -> Baseline | None:
        return None if self.baseline_name is None else self.baselines.load(self.baseline_name)

    def policy(self, models: Collection[str]) -> Policy:
        entries = self.baseline.entries_for(models) if self.baseline else {}
        return Policy(self.baseline_name, entries, self.save_name, self.settings.gate)

"""The runs and baselines that a command can name, and gating one on another."""

import contextlib
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from pytest_llmeval.cli.arguments import case_paths, project_of
from pytest_llmeval.core.run import MetricValue, Run, RunInfo
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.baseline import Baseline
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.gate.config import GateConfig
from pytest_llmeval.gate.metrics import built_in_metrics
from pytest_llmeval.gate.store import BaselineStore
from pytest_llmeval.runs.folder import newest, read_run, run_folders
from pytest_llmeval.runs.gating import compare_stored
from pytest_llmeval.suite_metrics.measuring import metric_values

RUN_FORMS = "a run's folder, a run id, or latest"
BASELINE_FORMS = "a baseline's name or path, or git:REF:NAME"


class RunStore:
    """The runs and baselines that can be named from the current folder."""

    def __init__(self) -> None:
        self.here = Path.cwd()
        self.project = project_of()
        self.settings = load_settings(self.project)
        self.results_dir = self.project.root / self.settings.results_dir
        self.baselines = BaselineStore(self.project, self.settings.baselines_dir, self.here)

    def run(self, name: str) -> Run:
        if folder := self._find_run(name):
            return read_run(folder)
        raise StoredFileError(f'no run "{name}". Give {RUN_FORMS}: llmeval runs lists them.')

    def run_or_baseline(self, name: str) -> Run | Baseline:
        if folder := self._find_run(name):
            return read_run(folder)
        if name.startswith("git:") or self.baselines.path(name).is_file():
            return self.baselines.load(name)
        raise StoredFileError(f'no run or baseline "{name}". Give {RUN_FORMS}; {BASELINE_FORMS}.')

    def settings_for(self, run: Run) -> Settings:
        return self.settings if self.project.file else settings_of(run.info)

    def compare(self, name: str, run: Run, **changes: Any) -> Comparison:
        """Gate `run` on the run or baseline of that name, with these changes to the settings."""
        config = self.gate_config(structs.replace(self.settings_for(run), **changes))
        return compare_stored(self.run_or_baseline(name), name, run, config)

    def compare_runs(self, before: Run, after: Run) -> Comparison:
        """The same for the server, which runs none of the project's code in its own process."""
        config = GateConfig(self.project, self.settings_for(after), self.here)
        return compare_stored(before, Path(before.folder).name, after, config)

    def gate_config(
        self, settings: Settings, baseline: str | None = None, save: str | None = None
    ) -> GateConfig:
        config = GateConfig(self.project, settings, self.here, baseline, save)
        config.measure = partial(self._measure, settings)
        return config

    def _measure(self, settings: Settings, run: Run) -> list[MetricValue]:
        """Work out a run's metrics. The project's own need pytest, since it is what loads them."""
        if not any(spec.summary == "own" for spec in run.info.goals):
            return built_in_metrics(run)
        from pytest_llmeval.plugin.embedded import Collected, in_pytest
        from pytest_llmeval.runs.standalone import StandaloneRun

        def work(found: Collected) -> list[MetricValue]:
            with contextlib.closing(
                StandaloneRun(self.project, settings, found.registry)
            ) as models:
                return list(metric_values(run, found.registry, models.evaluator.catalog.helper))

        return in_pytest(case_paths(), work, collect=False)

    def _find_run(self, name: str) -> Path | None:
        if name == "latest":
            if not (folders := run_folders(self.results_dir)):
                raise StoredFileError(f"there is no run in {self.results_dir} yet.")
            return newest(folders)
        if Path(name).name in ("run.json", "results.jsonl"):
            name = str(Path(name).parent)
        places = (self.here / name, self.results_dir / name)
        return next((place for place in places if (place / "run.json").is_file()), None)


def settings_of(info: RunInfo) -> Settings:
    try:
        return msgspec.convert(info.settings, Settings)
    except msgspec.ValidationError as error:
        raise StoredFileError(
            f"cannot read the settings of run {info.run_id} ({error}). Use the version of"
            " pytest-llmeval that made it."
        ) from None

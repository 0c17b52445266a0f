"""What the commands that work on stored runs share."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import get_args

import msgspec
from msgspec import structs

from pytest_llmeval.cli.own_metrics import with_own_metrics
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.run import Run, RunInfo
from pytest_llmeval.core.settings.main import GateMode, Settings
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.baseline import Baseline
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.gate.config import GateConfig
from pytest_llmeval.gate.metrics import Measure, as_run, built_in_metrics
from pytest_llmeval.gate.store import BaselineStore
from pytest_llmeval.reports import github
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.text import Line
from pytest_llmeval.runs.folder import newest, read_run, run_folders
from pytest_llmeval.runs.gating import compare_stored

RUN_FORMS = "a run's folder, a run id, or latest"
BASELINE_FORMS = "a baseline's name or path, or git:REF:NAME"


class RunStore:
    """The runs and baselines that can be named from the current folder."""

    def __init__(self) -> None:
        self.here = Path.cwd()
        self.project = Project.find([self.here], self.here)
        self._settings = load_settings(self.project)
        self.results_dir = self.project.root / self._settings.results_dir
        self.baselines = BaselineStore(self.project, self._settings.baselines_dir, self.here)

    def folder(self, name: str) -> Path:
        if found := self._find_run(name):
            return found
        raise StoredFileError(f'no run "{name}". Give {RUN_FORMS}: llmeval runs lists them.')

    def side(self, name: str) -> Run | Baseline:
        if folder := self._find_run(name):
            return read_run(folder)
        if name.startswith("git:") or self.baselines.path(name).is_file():
            return self.baselines.load(name)
        raise StoredFileError(f'no run or baseline "{name}". Give {RUN_FORMS}; {BASELINE_FORMS}.')

    def compare(
        self, name: str, run: Run, mode: str | None, fail_on: Sequence[str] = ()
    ) -> Comparison:
        """Gate `run` on the run or baseline of that name, from the stored files alone."""
        settings = self._settings_for(run)
        changes = {"gate": mode or settings.gate, "fail_on": (*settings.fail_on, *fail_on)}
        settings = structs.replace(settings, **changes)
        measure = partial(with_own_metrics, self.project, settings)
        return self._compare(self.side(name), name, run, settings, measure)

    def compare_runs(self, before: Run, after: Run) -> Comparison:
        """The verdict of `llmeval compare`."""
        return self._compare(before, Path(before.folder).name, after, self._settings_for(after))

    def _compare(
        self,
        before: Run | Baseline,
        name: str,
        run: Run,
        settings: Settings,
        measure: Measure = built_in_metrics,
    ) -> Comparison:
        config = GateConfig(self.project, settings, self.here)
        config.measure = measure
        return compare_stored(before, name, run, config)

    def as_run(self, name: str) -> Run:
        side = self.side(name)
        return side if isinstance(side, Run) else as_run(side, name)

    def publish(self, overview: Overview) -> list[str]:
        return github.publish(overview, self.project.root, os.environ)

    def _settings_for(self, run: Run) -> Settings:
        return self._settings if self.project.file else settings_of(run.info)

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


def add_gate_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gate", choices=get_args(GateMode), help="How to judge. It overrides the setting."
    )


def add_per_example_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--include-per-example",
        action="store_true",
        help="Put each case's prompt, answer and score into leaderboard.json.",
    )


def show(lines: Iterable[Line]) -> None:
    for line in lines:
        print(line.text)

"""What the commands that work on stored runs share."""

from __future__ import annotations

import argparse
import os
from collections.abc import Collection, Iterable, Sequence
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
from pytest_llmeval.gate.metric_limits import Measure, as_run, built_in_metrics
from pytest_llmeval.gate.store import BaselineStore
from pytest_llmeval.gate.verdict import failing_results
from pytest_llmeval.reports import github
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.text import Line
from pytest_llmeval.runs.finishing import gate
from pytest_llmeval.runs.folder import Selection, newest, read_run, read_selection, run_folders
from pytest_llmeval.system.text import listing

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
        gate_config = GateConfig(self.project, settings, self.here, name)
        gate_config.measure = measure
        gate_config.baseline = baseline = Baseline.of(before) if isinstance(before, Run) else before
        gate_config.refuse_stand_ins(run.info.stand_ins)
        selection = read_selection(Path(run.folder)) if run.folder else Selection()
        judged = without_the_checkout(run, baseline, set(selection.unread_files))
        can_accept = bool(run.folder) and not isinstance(before, Run)
        comparison = gate(judged, gate_config, can_accept=can_accept)
        assert comparison is not None
        if isinstance(before, Run) and not before.info.completed:
            comparison.passed = False
            comparison.reasons.append("the run that it is compared with is incomplete")
        if comparison.passed and (failing := failing_results(run, comparison)):
            comparison.passed = False  # A strict xfail that passes fails no gate, but its test.
            names = listing([f"{result.suite}::{result.id}" for result in failing])
            comparison.reasons.append(f"failed as tests: {names}")
        return comparison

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


def without_the_checkout(run: Run, before: Baseline, unread_files: Collection[str]) -> Run:
    """`run`, saying of each case of `before` that it lacks whether it is gone or was left out.

    The gate then has no need to look at the case files, which may have changed, or not be here.
    """
    left_out = [(entry.suite, entry.id) for entry in before.cases if entry.file in unread_files]
    info = structs.replace(
        run.info,
        files=sorted({*run.info.files, *(entry.file for entry in before.cases)}),
        unselected=[*run.info.unselected, *left_out],
    )
    return Run(info, run.results, run.folder)

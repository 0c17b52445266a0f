"""What the commands that work on stored runs share."""

from __future__ import annotations

import argparse
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, get_args

import msgspec
from msgspec import structs

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.request import Message
from pytest_llmeval.core.result import CaseResult, CheckResult
from pytest_llmeval.core.run import MetricSpec, MetricValue, Run, RunInfo
from pytest_llmeval.core.settings.main import GateMode, Settings
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.baseline import Baseline, BaselineEntry
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.gate.storage import BaselineStore, GateConfig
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
        return self._compare(self.side(name), name, run, structs.replace(settings, **changes))

    def compare_runs(self, before: Run, after: Run) -> Comparison:
        """The verdict of `llmeval compare`."""
        return self._compare(before, Path(before.folder).name, after, self._settings_for(after))

    def _compare(
        self, before: Run | Baseline, name: str, run: Run, settings: Settings
    ) -> Comparison:
        gate_config = GateConfig(self.project, settings, self.here, name)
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


def as_run(baseline: Baseline, name: str) -> Run:
    """Turn a baseline into a run, which has no timings, costs or passed checks."""
    several_models = len(baseline.models) > 1
    results = [as_result(entry, several_models) for entry in baseline.cases]
    models = {model: model for model in sorted(baseline.models)}
    info = RunInfo(run_id=name, started="", completed=True, selected=len(results), models=models)
    for saved in baseline.metrics:
        limits: dict[str, Any] = saved.limits
        info.goals.append(
            goal := MetricSpec(saved.suite, saved.name, saved.better, "", 0, **limits)
        )
        info.metrics.append(MetricValue(goal, saved.model, saved.value, 0))
    return Run(info, results)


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


def as_result(entry: BaselineEntry, several_models: bool = False) -> CaseResult:
    labels = [label.partition(" ") for label in entry.failed_checks]
    # Which of the failed checks was the hard one is not kept.
    checks = [
        CheckResult(name, False, 0.0, subject=subject, weight=0.0, hard=entry.hard_failed)
        for name, _, subject in labels
    ]
    return CaseResult(
        suite=entry.suite,
        id=entry.id,
        model=entry.model,
        status=entry.status,
        score=entry.score,
        output=entry.output,
        checks=checks,
        cached=False,
        answered_model=entry.answered_model,
        file=entry.file,
        nodeid=f"{entry.file}::{entry.model}::{entry.id}" if several_models else "",
        messages=(Message("user", entry.prompt),),
        greedy=entry.greedy,
        fingerprint=entry.fingerprint,
        xfail=entry.xfail,
        given=entry.given,
    )

"""Runs made from bare scores, for testing the gate without pytest in between."""

from pathlib import Path

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.run import Run, RunInfo
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.gate.baseline import Baseline
from pytest_llmeval.gate.compare import compare


def result(case_id, score, suite="s", model="m", pass_mark=0.5, **fields):
    defaults = {
        "status": "error" if score is None else "passed" if score >= pass_mark else "failed",
        "output": str(score),
        "checks": [],
        "cached": False,
        "answered_model": model,
    }
    return CaseResult(suite=suite, id=str(case_id), model=model, score=score, **defaults | fields)


def results(scores, suite="s", **fields):
    return [result(place, score, suite, **fields) for place, score in enumerate(scores)]


def run_of(rows):
    models = {row.model: row.model for row in rows}
    return Run(RunInfo(run_id="r", started="2026-01-01", completed=True, models=models), rows)


def gate(before, now, **settings):
    baseline = Baseline.of(run_of(before))
    return compare(run_of(now), baseline, "main", Project(Path()), Settings(**settings))

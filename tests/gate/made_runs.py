"""Runs made from bare scores, for testing the gate without pytest in between."""

import subprocess
from pathlib import Path

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.run import Run, RunInfo
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.gate.baseline import Baseline
from pytest_llmeval.gate.compare import compare
from pytest_llmeval.gate.config import GateConfig
from pytest_llmeval.gate.metrics import built_in_metrics
from pytest_llmeval.gate.saving import save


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


def run_of(rows, **info):
    models = {row.model: row.model for row in rows}
    run = Run(RunInfo(run_id="r", started="2026", completed=True, models=models, **info), rows)
    run.info.metrics = built_in_metrics(run) if run.info.goals else []
    return run


def config_at(root, **settings):
    return GateConfig(Project(root), Settings(**settings), root)


def save_at(root, run, **settings):
    return save("main", run, config_at(root, **settings))


def gate_at(root, run, name="main", **settings):
    config = config_at(root, **settings)
    return compare(run, config.baselines.load(name), name, config.project, config.settings)


def git(root, *arguments, check=True):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done.stdout.strip()


def commit(root, subject="change"):
    git(root, "add", "-A")
    git(root, "commit", "-qm", subject, "--allow-empty")
    return git(root, "rev-parse", "HEAD")


def gate(before, now, **settings):
    baseline = Baseline.of(run_of(before))
    return compare(run_of(now), baseline, "main", Project(Path()), Settings(**settings))

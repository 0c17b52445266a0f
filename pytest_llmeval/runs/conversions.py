"""Stored results, put in the shape that the gate takes."""

from __future__ import annotations

from collections.abc import Collection

from msgspec import structs

from pytest_llmeval.core.request import Message
from pytest_llmeval.core.result import CaseResult, CheckResult
from pytest_llmeval.core.run import MetricSpec, MetricValue, Run, RunInfo
from pytest_llmeval.gate.baseline import Baseline, BaselineEntry


def as_run(baseline: Baseline, name: str) -> Run:
    """Turn a baseline into a run, which has no timings, costs or passed checks."""
    several_models = len(baseline.models) > 1
    results = [_result(entry, several_models) for entry in baseline.cases]
    models = {model: model for model in sorted(baseline.models)}
    info = RunInfo(run_id=name, started="", completed=True, selected=len(results), models=models)
    info.metrics = [
        MetricValue(
            MetricSpec(saved.suite, saved.name, saved.better, "", 0), saved.model, saved.value, 0
        )
        for saved in baseline.metrics
    ]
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


def _result(entry: BaselineEntry, several_models: bool) -> CaseResult:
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
    )

"""Works out the suites' metrics from their results, so that order and workers cannot matter."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from pytest_llmeval.core.helpers import HelperModels
from pytest_llmeval.core.registry import Registry, SuiteResults, users_names
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.run import MetricValue, Run
from pytest_llmeval.engine.measuring import numbers
from pytest_llmeval.errors import CheckError, describe


def metric_values(run: Run, registry: Registry, helper: Callable[[str], Any]) -> list[MetricValue]:
    """Give each metric's value for each model. One that raises is noted in `run.info.problems`."""
    info = run.info
    results: dict[tuple[str, str], list[CaseResult]] = {(g.suite, g.file): [] for g in info.goals}
    for result in run.results if results else ():
        results.get((result.suite, result.collected_file), []).append(result)
    unselected = {suite for suite, _ in info.unselected}
    values = []
    for (name, file), every in results.items():
        cases = len({result.id for result in every})
        for model in sorted({result.model for result in every}):
            own = [result for result in every if result.model == model]
            is_whole = len(own) == cases and all(result.status != "error" for result in own)
            partial = not info.completed or name in unselected or not is_whole
            for spec in (spec for spec in info.goals if (spec.suite, spec.file) == (name, file)):
                if not (suite := SuiteResults(spec, own, HelperModels(helper))).answered:
                    continue
                try:
                    values.append(MetricValue(spec, model, *_summarize(suite, registry), partial))
                except Exception as error:  # It may be the user's own function.
                    place = f"{spec.file}:{spec.line}"
                    info.problems.append(f'{place}: "{spec.name}" failed: {describe(error)}')
    return values


def _summarize(suite: SuiteResults, registry: Registry) -> tuple[float | None, int]:
    spec, kind = suite.spec, registry.suite_metrics.get(suite.spec.name)
    summarize = kind.summarize if kind and spec.summary != "mean" else None
    if spec.summary == "own" and spec.name not in users_names(registry, "suite metric"):
        raise CheckError("no conftest.py or plugin registers it here")
    value, count = (summarize or _mean_of_measures)(suite)
    return next(numbers(spec.name, [value]), None), count


def _mean_of_measures(suite: SuiteResults) -> tuple[float | None, int]:
    values = [value for r in suite.answered for value in r.measures.get(suite.spec.name, ())]
    return math.fsum(values) / len(values) if values else None, len(values)

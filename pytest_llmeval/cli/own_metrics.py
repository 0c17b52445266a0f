"""Works out a stored run's metrics inside pytest, since it is what loads the project's own."""

import contextlib

from pytest_llmeval.cli.arguments import case_paths
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.run import MetricValue, Run
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.gate.metrics import built_in_metrics
from pytest_llmeval.suite_metrics.measuring import metric_values


def with_own_metrics(project: Project, settings: Settings, run: Run) -> list[MetricValue]:
    if not any(spec.summary == "own" for spec in run.info.goals):
        return built_in_metrics(run)
    from pytest_llmeval.plugin.embedded import in_pytest
    from pytest_llmeval.runs.standalone import StandaloneRun

    values: list[MetricValue] = []

    def measure(registry: Registry) -> None:
        with contextlib.closing(StandaloneRun(project, settings, registry)) as models:
            values.extend(metric_values(run, registry, models.evaluator.catalog.helper))

    in_pytest(case_paths(project, []), lambda found: measure(found.registry), collect=False)
    return values

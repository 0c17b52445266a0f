"""Answer in, scores out."""

from __future__ import annotations

from pytest_llmeval.checks import metrics
from pytest_llmeval.checks import suite_metrics as probes
from pytest_llmeval.checks.agents import tools
from pytest_llmeval.checks.agrees import read_agrees
from pytest_llmeval.checks.delivery import read_max_cost, read_max_latency, read_routed_as
from pytest_llmeval.checks.files import read_files
from pytest_llmeval.checks.judge.rubric import read_rubric
from pytest_llmeval.checks.metric import read_metric
from pytest_llmeval.checks.rules import read_hard_fail, read_must
from pytest_llmeval.checks.similarity import read_similarity
from pytest_llmeval.core.registry import Registry


def register(registry: Registry) -> None:
    """Checks run in this order, and those of plugins after them."""
    registry.add_check_reader("hard_fail", read_hard_fail, cumulative=True)
    registry.add_check_reader("must", read_must, cumulative=True)
    registry.add_check_reader("must_not", read_must, cumulative=True)
    registry.add_check_reader("expect_tools", tools.read_expect_tools, cumulative=True)
    registry.add_check_reader("tool_order", tools.read_tool_order)
    registry.add_check_reader("forbid_tools", tools.read_forbid_tools, cumulative=True)
    registry.add_check_reader("max_tool_calls", tools.read_max_tool_calls)
    registry.add_check_reader("recovers", tools.read_recovers)
    registry.add_check_reader("files", read_files, cumulative=True)
    registry.add_check_reader("metric", read_metric, companions=("threshold", "extras"))
    registry.add_check_reader("similarity", read_similarity)
    registry.add_check_reader("agrees", read_agrees)
    registry.add_check_reader("rubric", read_rubric)
    registry.add_check_reader("route", read_routed_as)
    registry.add_check_reader("answered_by", read_routed_as)
    registry.add_check_reader("max_latency_ms", read_max_latency)
    registry.add_check_reader("max_cost", read_max_cost)
    metrics.register(registry)
    probes.register(registry)

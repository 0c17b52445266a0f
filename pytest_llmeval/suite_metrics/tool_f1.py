"""The suite metric `tool_f1`: how well the calls that were made match `expect_tools`."""

from collections.abc import Iterator, Sequence

from pytest_llmeval.checks.agents.arguments import assigned
from pytest_llmeval.checks.agents.tools import expectations
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import Answer, CaseMeasure
from pytest_llmeval.core.node import Mistake
from pytest_llmeval.core.registry import Registry, SuiteMetricKind
from pytest_llmeval.core.run import MetricSpec


def _f1(answer: Answer) -> Iterator[float]:
    """One case's F1, from the share of its items that are met and of its calls that meet one."""
    wanted = met = 0
    used: set[int] = set()
    for (turn, kind, _), pool in expectations(answer.case).items():
        if kind == "described":  # The same items stand in the pool that has their arguments.
            continue
        own = answer.at_turn(turn, ()) if turn else answer
        places = assigned([check.fitting(own) for check in pool])
        wanted, met = wanted + len(pool), met + len(places)
        used.update(place + (answer.calls_before(turn) if turn else 0) for place in places)
    if met:
        precision, recall = len(used) / len(answer.tool_calls), met / wanted
        yield 2 * precision * recall / (precision + recall)
    elif wanted:
        yield 0.0


def _bind(spec: MetricSpec, cases: Sequence[Case]) -> CaseMeasure:
    if not any(map(expectations, cases)):
        fix = 'Give its cases "expect_tools".'
        raise Mistake(spec.file, spec.line, f'"{spec.name}" has nothing to measure', fix)
    return _f1


def register(registry: Registry) -> None:
    registry.add_suite_metric_kind("tool_f1", SuiteMetricKind("higher", at_most=1.0, bind=_bind))

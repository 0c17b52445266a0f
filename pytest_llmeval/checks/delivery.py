"""Checks on how an answer came about: `route`, `answered_by`, `max_latency_ms` and `max_cost`."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from pytest_llmeval.core.case import Answer
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CheckSource
from pytest_llmeval.core.result import CheckResult
from pytest_llmeval.errors import CheckError

_LAYERS = ("cache", "math", "local", "remote")


class RoutedAs(Struct, frozen=True):
    name: str
    """The field of `Routing`."""
    allowed: tuple[str, ...]

    def __call__(self, answer: Answer) -> CheckResult:
        routing, wanted = answer.reply.routing, " or ".join(self.allowed)
        if routing is None:
            return CheckResult(
                self.name, False, 0.0, f"wanted {wanted}, but the model is no router"
            )
        passed = (actual := getattr(routing, self.name)) in self.allowed
        detail = actual if passed else f"{actual}, not {wanted}"
        return CheckResult(self.name, passed, float(passed), detail)


class MaxLatency(Struct, frozen=True):
    """A cached reply keeps the time that it took, so a warm rerun passes nothing by accident."""

    limit: float

    def __call__(self, answer: Answer) -> CheckResult:
        latency = answer.reply.latency_ms or 0.0
        passed = latency <= self.limit
        detail = f"{latency:.0f} ms {'≤' if passed else '>'} {self.limit:g} ms"
        return CheckResult("max_latency_ms", passed, float(passed), detail)


class MaxCost(Struct, frozen=True):
    limit: float

    def __call__(self, answer: Answer) -> CheckResult:
        if (cost := answer.reply.cost) is None:
            raise CheckError(
                f'"max_cost" cannot be checked: the cost of {answer.reply.model} is unknown.'
                ' Give the model a "price" in the settings, or return a Reply with a cost.'
            )
        passed = cost <= self.limit + 1e-12
        detail = f"${cost:.6f} {'≤' if passed else '>'} ${self.limit:.6f}"
        return CheckResult("max_cost", passed, float(passed), detail)


def read_routed_as(node: Node, _: CheckSource) -> Iterator[RoutedAs]:
    if not node.items():
        raise node.mistake(f'"{node.key}" is empty', "Give it a value, or remove it.")
    names = (item.text() if node.key == "route" else item.choice(_LAYERS) for item in node.items())
    yield RoutedAs(node.key, tuple(names))


def read_max_latency(node: Node, _: CheckSource) -> Iterator[MaxLatency]:
    yield MaxLatency(node.number(0))


def read_max_cost(node: Node, _: CheckSource) -> Iterator[MaxCost]:
    yield MaxCost(node.number(0))

"""Checks on how an answer came about: `route`, `answered_by`, `max_latency_ms` and `max_cost`."""

from typing import Annotated, Literal

from msgspec import Meta

from pytest_llmeval.core.case import Answer, Check, Verdict
from pytest_llmeval.core.values import Amount, Names
from pytest_llmeval.errors import CheckError


class RoutedTo(Check):
    """The route that the router must choose, or a list of those allowed."""

    key = "route"

    value: Names

    def evaluate(self, answer: Answer) -> Verdict:
        routing, wanted = answer.reply.routing, " or ".join(self.value)
        if routing is None:
            return Verdict(False, f"wanted {wanted}, but the model is no router")
        passed = (actual := getattr(routing, self.key)) in self.value
        return Verdict(passed, actual if passed else f"{actual}, not {wanted}")


class AnsweredBy(RoutedTo):
    """The router's layer that must answer: `cache`, `math`, `local`, `remote`, or a list."""

    key = "answered_by"

    value: Annotated[tuple[Literal["cache", "math", "local", "remote"], ...], Meta(min_length=1)]


class MaxLatency(Check):
    """The longest latency allowed. A cached reply keeps the time that it first took."""

    key = "max_latency_ms"

    value: Amount

    def evaluate(self, answer: Answer) -> Verdict:
        latency = answer.reply.latency_ms or 0.0
        passed = latency <= self.value
        return Verdict(passed, f"{latency:.0f} ms {'≤' if passed else '>'} {self.value:g} ms")


class MaxCost(Check):
    """Most dollars for the answer, over all tiers, cached or not. An unknown cost is an error."""

    key = "max_cost"

    value: Amount

    def evaluate(self, answer: Answer) -> Verdict:
        if (cost := answer.reply.cost) is None:
            raise CheckError(
                f'"max_cost" cannot be checked: the cost of {answer.reply.model} is unknown.'
                ' Give the model a "price" in the settings, or return a Reply with a cost.'
            )
        passed = cost <= self.value + 1e-12
        return Verdict(passed, f"${cost:.6f} {'≤' if passed else '>'} ${self.value:.6f}")

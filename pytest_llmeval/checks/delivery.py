"""Checks on who gave an answer, and on the time, money, calls and tokens that it took."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, structs

from pytest_llmeval.core.check import Answer, Check, Verdict
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CaseSource
from pytest_llmeval.core.reply import Reply, Usage, total_usage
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


class ReplayedError(CheckError):
    """A check needs a live call, and so counts as not run."""


class MaxLatency(Check):
    """The longest latency allowed. A cached reply keeps the time that it first took."""

    key = "max_latency_ms"

    value: Amount

    def evaluate(self, answer: Answer) -> Verdict:
        latency = answer.reply.latency_ms or 0.0
        passed = latency <= self.value
        if passed and answer.reply.replayed:
            raise ReplayedError("a replayed call takes no time")
        return Verdict(passed, f"{latency:.0f} ms {'≤' if passed else '>'} {self.value:g} ms")


class MaxCost(Check):
    """Most dollars for the answer, over all tiers, cached or not. An unknown cost is an error."""

    key = "max_cost"

    value: Amount

    def evaluate(self, answer: Answer) -> Verdict:
        if (cost := answer.reply.cost) is None:
            why = f", since {answer.reply.unseen.rstrip('.')}" if answer.reply.unseen else ""
            raise CheckError(
                f'"max_cost" cannot be checked: the cost of {answer.reply.model} is unknown{why}.'
                ' Give the model a "price" in the settings, or return a Reply with a cost.'
            )
        passed = cost <= self.value + 1e-12
        return Verdict(passed, f"${cost:.6f} {'≤' if passed else '>'} ${self.value:.6f}")


def at_most(count: int, limit: int) -> Verdict:
    passed = count <= limit
    return Verdict(passed, f"{count:,} {'≤' if passed else '>'} {limit:,}")


class MaxModelCalls(Check):
    """Most model calls for the answer, embeddings included. One that failed does not count."""

    key = "max_model_calls"

    value: Annotated[int, Meta(ge=0)]

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        return [structs.replace(self, dimension=self.dimension or "efficiency")]

    def evaluate(self, answer: Answer) -> Verdict:
        reply = answer.reply
        if reply.model_calls and not reply.unseen:
            return at_most(sum(call.error is None for call in reply.model_calls), self.value)
        # Joined, the turns of a conversation have a count even where none was reported.
        replies = [reply] if reply is answer.replies[-1] else answer.replies
        counts = [_reported_calls(own) for own in replies]
        if None in counts:
            raise answer.not_reported("model calls", "turns=COUNT")
        return at_most(sum(filter(None, counts)), self.value)


def _reported_calls(reply: Reply) -> int | None:
    if reply.routing:
        return len(reply.routing.steps)
    return reply.turn_count if reply.bare else reply.turns


class MaxTotalTokens(Check):
    """Most tokens read and written for the answer, over all its model calls."""

    key = "max_total_tokens"

    value: Annotated[int, Meta(ge=0)]

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        return [structs.replace(self, dimension=self.dimension or "efficiency")]

    def evaluate(self, answer: Answer) -> Verdict:
        usages = [answer.reply.usage]
        if routing := answer.reply.routing:  # A tier that could not be asked took none.
            usages = [step.usage for step in routing.steps if step.usage or not step.rejected]
        if None in usages:
            raise answer.not_reported("tokens", "usage=Usage(INPUT, OUTPUT)")
        total = total_usage(usages) or Usage()
        return at_most(total.input_tokens + total.output_tokens, self.value)

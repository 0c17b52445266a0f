"""Checks on who gave an answer, and on the time, money, calls and tokens that it took."""

from typing import Annotated, Literal

from msgspec import Meta, structs

from pytest_llmeval.core.check import Answer, Check, Verdict
from pytest_llmeval.core.reply import Reply, Usage, total_usage
from pytest_llmeval.core.values import Amount, Names
from pytest_llmeval.errors import CheckError, NotRunError


class RoutedTo(Check):
    """The route that the router must choose, or a list of those allowed."""

    key = "route"

    value: Names

    def evaluate(self, answer: Answer) -> Verdict:
        wanted = " or ".join(self.value)
        if answer.reply.routing is None:
            return Verdict(False, f"wanted {wanted}, but the model is no router")
        actual = getattr(answer.reply.routing, self.key)
        passed = actual in self.value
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
        if passed and answer.reply.replayed:
            raise NotRunError("a replayed call takes no time")
        return Verdict(passed, f"{latency:.0f} ms {'≤' if passed else '>'} {self.value:g} ms")


class MaxCost(Check):
    """Most dollars for the answer, over all tiers, cached or not. An unknown cost is an error."""

    key = "max_cost"

    value: Amount

    def evaluate(self, answer: Answer) -> Verdict:
        reply = answer.reply
        if reply.cost is None:
            why = f", since {reply.unseen.rstrip('.')}" if reply.unseen else ""
            raise CheckError(
                f'"max_cost" cannot be checked: the cost of {reply.model} is unknown{why}.'
                ' Give the model a "price" in the settings, or return a Reply with a cost.'
            )
        passed = reply.cost <= self.value + 1e-12
        return Verdict(passed, f"${reply.cost:.6f} {'≤' if passed else '>'} ${self.value:.6f}")


class _CountLimit(Check, kw_only=True):
    dimension: str | None = "efficiency"


def _at_most(count: int, limit: int) -> Verdict:
    passed = count <= limit
    return Verdict(passed, f"{count:,} {'≤' if passed else '>'} {limit:,}")


class MaxToolCalls(_CountLimit):
    """Most tool calls allowed."""

    key = "max_tool_calls"
    needs_whole_reply = True

    value: Annotated[int, Meta(ge=0)]

    def evaluate(self, answer: Answer) -> Verdict:
        count = len(answer.tool_calls)
        return structs.replace(_at_most(count, self.value), calls=tuple(range(self.value, count)))


class MaxModelCalls(_CountLimit):
    """Most model calls for the answer, embeddings included. One that failed does not count."""

    key = "max_model_calls"

    value: Annotated[int, Meta(ge=0)]

    def evaluate(self, answer: Answer) -> Verdict:
        reply = answer.reply
        if reply.model_calls and not reply.unseen:
            return _at_most(sum(call.error is None for call in reply.model_calls), self.value)
        # Count each turn by itself: once joined, the turns have a count even if none was reported.
        replies = [reply] if reply is answer.replies[-1] else answer.replies
        counts = [_reported_calls(own) for own in replies]
        if None in counts:
            raise answer.not_reported("model calls", "turns=COUNT")
        return _at_most(sum(filter(None, counts)), self.value)


def _reported_calls(reply: Reply) -> int | None:
    if reply.routing:
        return len(reply.routing.steps)
    return reply.turn_count if reply.bare else reply.turns


class MaxTotalTokens(_CountLimit):
    """Most tokens read and written for the answer, over all its model calls."""

    key = "max_total_tokens"

    value: Annotated[int, Meta(ge=0)]

    def evaluate(self, answer: Answer) -> Verdict:
        usages = [answer.reply.usage]
        if routing := answer.reply.routing:  # A tier that could not be asked took none.
            usages = [step.usage for step in routing.steps if step.usage or not step.rejected]
        if None in usages:
            raise answer.not_reported("tokens", "usage=Usage(INPUT, OUTPUT)")
        total = total_usage(usages) or Usage()
        return _at_most(total.input_tokens + total.output_tokens, self.value)

"""Writing what happened in a case into its result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pytest_llmeval.case import Case, Exchange
from pytest_llmeval.exchange import Reply, Routing, total_cost
from pytest_llmeval.result import CaseResult, Fingerprint, Trace, TracedTurn
from pytest_llmeval.serial import short_digest


def facts(case: Case) -> dict[str, Any]:
    """What every result repeats of its case, so that a run can be read without the files."""
    return {
        "file": case.file,
        "line": case.line,
        "listed_in": case.listed_in,
        "messages": case.messages,
        "targets": case.targets,
        "tags": case.tags,
        "category": case.category,
        "difficulty": case.difficulty,
        "metadata": case.metadata,
        "min_score": case.min_score,
    }


def record_reply(result: CaseResult, reply: Reply, model_name: str) -> None:
    result.output = reply.text
    result.cached = reply.cached
    result.answered_model = reply.model or model_name
    result.stop_reason = reply.stop_reason
    result.latency_ms = round(reply.latency_ms or 0.0, 3)
    result.usage = reply.usage
    result.device = reply.device
    result.greedy = reply.greedy
    result.confidence = reply.confidence
    result.retrieved = reply.retrieved
    result.cost = result.spent = reply.cost
    if reply.routing:
        record_routing(result, reply.routing)


def record_routing(result: CaseResult, routing: Routing) -> None:
    result.answered_by, result.route, result.why = routing.answered_by, routing.route, routing.why
    result.escalation_wanted, result.steps = routing.wanted, routing.steps
    result.lookup_ms = routing.lookup_ms
    paid = () if routing.answered_by == "cache" else routing.steps
    result.spent = total_cost(step.cost for step in paid if not step.cached)


def trace_of(case: Case, exchanges: Sequence[Exchange], *, always: bool) -> Trace | None:
    """A lone prompt and its answer need none, unless it is all that an error left."""
    replies = [exchange.reply for exchange in exchanges]
    eventful = case.follow_ups or case.tools or any(r.tool_calls or r.turns for r in replies)
    if not replies or not (always or eventful):
        return None
    turns = [
        TracedTurn(e.prompt, e.reply.tool_calls, e.reply.text, round(e.reply.latency_ms or 0.0, 3))
        for e in exchanges
    ]
    return Trace(turns, sum(reply.turn_count for reply in replies))


def fingerprint(case: Case, reply: Reply, model_name: str | None, scorers: str) -> Fingerprint:
    said = [message for message in case.messages if message.role != "system"]
    return Fingerprint(
        prompt=short_digest(said, *case.follow_ups, *case.tools),
        system=short_digest([m.content for m in case.messages if m.role == "system"]),
        params=short_digest(case.params),
        checks=case.checks_digest,
        model=short_digest(model_name, reply.version),
        scoring=scorers,
        routing=reply.routing.version if reply.routing else "",
    )

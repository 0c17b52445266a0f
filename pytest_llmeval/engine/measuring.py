"""A case's values for the metrics of its suite."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from msgspec import structs

from pytest_llmeval.core.case import Answer, Case, ReplyMeasure
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.errors import CheckError


def logprob_probes(case: Case) -> dict[str, ReplyMeasure]:
    return {name: p for name, p in case.probes.items() if getattr(p, "needs_logprobs", False)}


def measures(answer: Answer, author: Model) -> dict[str, tuple[float, ...]]:
    """Measure each turn's reply for each of the suite's metrics."""
    replies = list(_replies(answer, author))
    return {
        name: tuple(numbers(name, [measure(reply) for reply in replies]))
        for name, measure in answer.case.probes.items()
    }


def _replies(answer: Answer, author: Model) -> Iterator[Answer]:
    """Give each turn's answer, with the log-probabilities of `perplexity_model` or the author."""
    for turn in range(1, len(answer.exchanges) + 1):
        own = answer.at_turn(turn, answer.case.targets)
        if logprob_probes(answer.case):
            asked = structs.replace(own.case.request, messages=own.reply.sent or own.case.messages)
            reader = answer.scorers.peek("perplexity")
            # The reader is given the bare text, so that it cannot pass on the author's figures.
            model, reply = (reader, Reply(own.reply.text)) if reader else (author, own.reply)
            found = model.logprobs(asked, reply) if model.supports_logprobs else None
            logprobs = None if found is None else tuple(found)
            own = structs.replace(own, reply=structs.replace(own.reply, logprobs=logprobs))
        yield own


def numbers(name: str, values: Sequence[object]) -> Iterator[float]:
    """Round a metric's values, and leave out `None`. Anything else is an error."""
    for value in values:
        if value is None:
            continue
        if not hasattr(value, "__float__") or not math.isfinite(number := float(value)):
            raise CheckError(f'the metric "{name}" gave {value!r:.80}, not a number or None')
        yield round(number, 6)

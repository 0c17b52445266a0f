"""A case's values for the metrics of its suite."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from msgspec import structs

from pytest_llmeval.core.case import Answer, Case, ReplyMeasure
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.errors import CheckError


def logprob_probes(case: Case) -> dict[str, ReplyMeasure]:
    return {name: p for name, p in case.probes.items() if getattr(p, "needs_logprobs", False)}


def fixed_reader(case: Case, settings: Settings, build: Callable[[str], Model]) -> Model | None:
    """The `perplexity_model`, if there is one and `case` needs it."""
    spec = settings.perplexity_model
    return build(spec) if spec and logprob_probes(case) else None


def measures(
    answer: Answer, request: Request, author: Model, reader: Model | None
) -> dict[str, tuple[float, ...]]:
    """A value for each turn's reply. Log-probabilities are the `reader`'s, or else the author's."""
    replies = list(_replies(answer, request, author, reader))
    return {
        name: tuple(_numbers(name, [probe(reply) for reply in replies]))
        for name, probe in answer.case.probes.items()
    }


def _replies(
    answer: Answer, request: Request, author: Model, reader: Model | None
) -> Iterator[Answer]:
    for turn in range(1, len(answer.exchanges) + 1):
        own = answer.at_turn(turn, answer.case.targets)
        if logprob_probes(answer.case):
            asked = structs.replace(request, messages=own.reply.sent or own.case.messages)
            # The reader is given the bare text, so that it cannot pass on the author's figures.
            found = (
                reader.logprobs(asked, Reply(own.reply.text))
                if reader
                else author.logprobs(asked, own.reply)
            )
            logprobs = None if found is None else tuple(found)
            own = structs.replace(own, reply=structs.replace(own.reply, logprobs=logprobs))
        yield own


def _numbers(name: str, values: Sequence[object]) -> Iterator[float]:
    for value in values:
        if value is None:
            continue
        if not hasattr(value, "__float__") or not math.isfinite(number := float(value)):
            raise CheckError(f'the metric "{name}" gave {value!r:.80}, not a number or None')
        yield round(number, 6)

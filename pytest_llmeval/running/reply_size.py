"""The limit on what a model says in one turn, whatever kind of model it is."""

from __future__ import annotations

from pytest_llmeval.case import Exchange
from pytest_llmeval.errors import ModelError
from pytest_llmeval.exchange import Reply
from pytest_llmeval.limits import MAX_REPLY_CHARACTERS
from pytest_llmeval.serial import to_json

_KEPT_CHARACTERS = 2000


def refuse_oversized(exchanges: list[Exchange]) -> None:
    for exchange in exchanges:
        if (size := _size(exchange.reply)) > MAX_REPLY_CHARACTERS:
            raise ModelError(
                f"the reply has {size:,} characters, over the limit of {MAX_REPLY_CHARACTERS:,}."
                " Set max_tokens, or look for a loop in what produces it."
            )


def shortened(exchanges: list[Exchange]) -> list[Exchange]:
    """With only the start of a reply that is past the limit, which is enough as evidence."""
    return [
        Exchange(e.prompt, Reply(f"{e.reply.text[:_KEPT_CHARACTERS]}…"))
        if _size(e.reply) > MAX_REPLY_CHARACTERS
        else e
        for e in exchanges
    ]


def _size(reply: Reply) -> int:
    return len(reply.text) + (len(to_json(reply.tool_calls)) if reply.tool_calls else 0)

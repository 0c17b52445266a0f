"""A conversation in progress, and what is left of one that breaks off."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from msgspec import Struct, field

from pytest_llmeval.errors import ModelError
from pytest_llmeval.exchange.reply import (
    Reply,
)
from pytest_llmeval.exchange.request import Request


class Session(Struct):
    """The conversation that is under way. It is no part of a request, which keys the cache."""

    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    timeout_ms: float | None = None
    turns_left: int | None = None
    """Of the case's `max_turns`, if it has any."""
    earlier: list[Request] = []
    """What was asked in each user turn before this one."""


SESSION: ContextVar[Session | None] = ContextVar("llmeval_session", default=None)


def timed_out(limit_ms: float) -> ModelError:
    return ModelError(f"timed out after {limit_ms:g} ms. Raise timeout_ms if it needs longer.")


PARTIAL_REPLY = "llmeval_partial_reply"


@contextlib.contextmanager
def keeping_partial(so_far: Callable[[], Reply]) -> Iterator[None]:
    """Whatever ends the block, an error or a timeout, carries away what had arrived by then."""
    try:
        yield
    except BaseException as error:
        setattr(error, PARTIAL_REPLY, so_far())
        raise

"""Calling the user's code, sync or async, and checking what it returns."""

from __future__ import annotations

import contextlib
import inspect
import threading
import traceback
from collections.abc import Awaitable, Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from pytest_llmeval.core.reply import Reply
from pytest_llmeval.errors import LLMEvalError, ModelError, describe

if TYPE_CHECKING:
    import asyncio


def as_reply(output: object, name: str) -> Reply:
    if isinstance(output, str):
        return Reply(str(output), model=name)
    if not isinstance(output, Reply):
        raise ModelError(f"{name} returned {output!r:.80}, not text or a Reply")
    try:
        # Nothing checks a Struct as it is made, and a numpy number would break the report.
        plain = msgspec.to_builtins(output, enc_hook=_plain_number)
        reply = msgspec.convert(plain, Reply)
    except (msgspec.ValidationError, TypeError) as error:
        raise ModelError(f"{name} returned a malformed Reply: {error}") from None
    return reply if reply.model else msgspec.structs.replace(reply, model=name)


def _plain_number(value: Any) -> object:
    with contextlib.suppress(AttributeError, ValueError):  # An array of several has no one item.
        return value.item()
    raise TypeError(
        f"it holds a value of the type {type(value).__name__}. Use text, numbers, lists and dicts"
    )


def call(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    try:
        output = function(*args, **kwargs)
        return _wait_for(output) if inspect.isawaitable(output) else output
    except LLMEvalError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise ModelError(f"{describe(error)} ({frame.filename}:{frame.lineno})") from error


def _wait_for(pending: Awaitable[object]) -> object:
    import asyncio

    async def result() -> object:
        try:
            return await pending
        except (SystemExit, KeyboardInterrupt) as error:  # These would end the loop's thread.
            raise ModelError(describe(error)) from error

    future = asyncio.run_coroutine_threadsafe(result(), _event_loop())
    try:
        return future.result()
    finally:
        future.cancel()  # After a timeout, it would run on beside the next case.


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One loop for the whole run, since an async client stays tied to its first loop."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="llmeval-async", daemon=True).start()
    return loop

"""Waits for async code from code that is not.

An async client stays tied to its first event loop, so a run keeps one. It has no thread of its own:
whoever waits runs it. On the main thread, a time limit can then interrupt even a blocking call.
"""

from __future__ import annotations

import threading
from collections.abc import Awaitable
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TYPE_CHECKING

from pytest_llmeval.errors import ModelError, describe

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

FIXTURE_LOOP: ContextVar[AbstractEventLoop | None] = ContextVar("llmeval_loop", default=None)
"""The loop on which the test's async fixtures were made, if it has one. It is used in our place."""

_RUNNING = threading.Lock()


def wait_for(pending: Awaitable[object]) -> object:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    try:
        running = asyncio.get_running_loop()
    except RuntimeError:
        return _run(pending, FIXTURE_LOOP.get() or _own_loop())
    # The caller is async itself, and blocks its loop meanwhile.
    with ThreadPoolExecutor(1) as other_thread:
        context = copy_context()
        if running in (_own_loop(), FIXTURE_LOOP.get()):
            waiting = other_thread.submit(context.run, asyncio.run, _awaited(pending))
        else:
            waiting = other_thread.submit(context.run, _run, pending, _own_loop())
        return waiting.result()


def _run(pending: Awaitable[object], loop: AbstractEventLoop) -> object:
    """Run the loop until `pending` is done. If another thread runs it, that serves both."""
    import asyncio

    future = asyncio.run_coroutine_threadsafe(_awaited(pending), loop)
    try:
        while not future.done():
            if _RUNNING.acquire(timeout=0.005):
                try:
                    loop.run_until_complete(asyncio.wrap_future(future, loop=loop))
                finally:
                    _RUNNING.release()
        return future.result()
    finally:
        future.cancel()  # After a timeout, it would run on beside the next case.


async def _awaited(pending: Awaitable[object]) -> object:
    try:
        return await pending
    except SystemExit as error:  # It would stop the loop, whichever thread is running that.
        raise ModelError(describe(error)) from error


@cache
def _own_loop() -> AbstractEventLoop:
    import asyncio

    return asyncio.new_event_loop()

"""Waits for async code from code that is not.

An async client stays tied to its first event loop, so a run keeps one. It has no thread of its own:
whoever waits runs it. On the main thread, a time limit can then interrupt even a blocking call.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Awaitable
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from pytest_llmeval.errors import ModelError, describe

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import Future

FIXTURE_LOOP: ContextVar[AbstractEventLoop | None] = ContextVar("llmeval_loop", default=None)
"""The loop on which the test's async fixtures were made, if it has one. It is used in our place."""

_LOCKS: WeakKeyDictionary[AbstractEventLoop, threading.Lock] = WeakKeyDictionary()


def wait_for(pending: Awaitable[object]) -> object:
    import asyncio

    blocked, loop = None, FIXTURE_LOOP.get() or _own_loop(None)
    with contextlib.suppress(RuntimeError):
        blocked = asyncio.get_running_loop()
    if blocked:  # The caller is async itself, so its thread can run no other loop.
        loop = _own_loop(blocked if _lock_of(blocked).locked() else None)
    future = asyncio.run_coroutine_threadsafe(_awaited(pending), loop)
    try:
        if blocked:
            threading.Thread(target=_run_until_done, args=(future, loop), daemon=True).start()
        else:
            _run_until_done(future, loop)
        return future.result()
    finally:
        future.cancel()  # After a timeout, it would run on beside the next case.


class LoopThread:
    """Keeps the loop running on one thread, for as long as several cases share it."""

    def __init__(self) -> None:
        from concurrent.futures import Future

        self._loop = FIXTURE_LOOP.get() or _own_loop(None)
        self._stopped: Future[object] = Future()
        arguments = (self._stopped, self._loop)
        self._thread = threading.Thread(target=_run_until_done, args=arguments, daemon=True)
        self._thread.start()

    def submit(self, pending: Awaitable[object]) -> Future[object]:
        import asyncio

        return asyncio.run_coroutine_threadsafe(_awaited(pending), self._loop)

    def stop(self) -> None:
        self._stopped.set_result(None)
        self._thread.join(1)  # A blocking call may hold it for good.


def _run_until_done(future: Future[object], loop: AbstractEventLoop) -> None:
    """Run the loop, unless another thread does, which then serves both."""
    done, lock = loop.create_future(), _lock_of(loop)
    future.add_done_callback(lambda _: loop.call_soon_threadsafe(done.set_result, None))
    while not future.done():
        if lock.acquire(timeout=0.005):
            try:
                loop.run_until_complete(done)
            finally:
                lock.release()


def _lock_of(loop: AbstractEventLoop) -> threading.Lock:
    """The lock that a thread holds while it runs this loop for us."""
    return _LOCKS.setdefault(loop, threading.Lock())


async def _awaited(pending: Awaitable[object]) -> object:
    try:
        return await pending
    except SystemExit as error:  # It would stop the loop, whichever thread is running that.
        raise ModelError(describe(error)) from error


@cache
def _own_loop(called_from: AbstractEventLoop | None) -> AbstractEventLoop:
    """The run's loop, or another for a model that is called from within one of ours."""
    import asyncio

    return asyncio.new_event_loop()

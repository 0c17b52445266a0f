"""Calls the user's code, sync or async, on the main thread or on others.

An async client stays tied to its first event loop, so a run keeps one. It has no thread of its own:
whoever waits runs it. On the main thread, a time limit can then interrupt even a blocking call.

No alarm reaches any other thread. There, the user's code gets a further thread or the event loop,
and is left behind when its time is up. Work that needs a signal is handed to the main thread.
"""

from __future__ import annotations

import contextlib
import inspect
import queue
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent import futures
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from pytest_llmeval.errors import ModelError, describe
from pytest_llmeval.system.alarms import DEADLINE, ON_MAIN_THREAD, TimeIsUp

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")

_ONE_LOOP = (
    "Under max_concurrency, a sync function runs on many threads, and event loops of their own"
    " cannot share an async client. Make it async, and write await in place of asyncio.run."
)
FIXTURE_LOOP: ContextVar[AbstractEventLoop | None] = ContextVar("llmeval_loop", default=None)
"""The loop on which the test's async fixtures were made, if it has one. It is used in our place."""

_LOCKS: WeakKeyDictionary[AbstractEventLoop, threading.Lock] = WeakKeyDictionary()
_BACKGROUND: ContextVar[Background | None] = ContextVar("llmeval_background", default=None)


def outcome_of(code: Callable[[], object]) -> object:
    """Call the user's code, sync or async, so that a time limit can end it."""
    if background := _BACKGROUND.get():
        return background.outcome_of(code)
    output = code()
    return wait_for(output) if inspect.isawaitable(output) else output


class Background:
    """The main thread makes it, and calls `serve` for as long as it waits for the work."""

    def __init__(self) -> None:
        self._loop = LoopThread()
        self._errands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._stopped: futures.Future[Any] = futures.Future()

    def start(self, work: Callable[[], T]) -> futures.Future[T]:
        def in_the_background() -> T:
            _BACKGROUND.set(self)
            ON_MAIN_THREAD.set(self._on_main_thread)
            return work()

        future, _ = on_a_thread(in_the_background)
        future.add_done_callback(lambda _: self._errands.put(lambda: None))  # Wakes `serve`.
        return future

    def serve(self, seconds: float) -> None:
        """Wait until some work has ended, or has asked something of the main thread."""
        with contextlib.suppress(queue.Empty):
            self._errands.get(timeout=seconds)()

    def stop(self) -> None:
        """End the user's code wherever it still runs."""
        self._stopped.set_result(None)
        self._loop.stop()

    def outcome_of(self, code: Callable[[], object]) -> object:
        if self._stopped.done():
            raise TimeIsUp
        outer = _BACKGROUND.set(None)  # A model that the code calls is part of this one call.
        try:
            future, thread = on_a_thread(partial(self._loop.call, code))
            try:
                output = self._in_time(future)
            except RuntimeError as error:
                if "event loop" in str(error).lower():
                    raise ModelError(f"{describe(error)}. {_ONE_LOOP}") from error
                raise
            finally:
                if not future.done():
                    _interrupt(thread)
            if not inspect.isawaitable(output):
                return output
            future = self._loop.submit(output)
            try:
                return self._in_time(future)
            finally:
                future.cancel()
        finally:
            _BACKGROUND.reset(outer)

    def _on_main_thread(self, work: Callable[[], T]) -> T:
        future: futures.Future[T] = futures.Future()
        self._errands.put(partial(_settle, future, work, (Exception, TimeIsUp)))
        return self._in_time(future)

    def _in_time(self, future: futures.Future[T]) -> T:
        deadline = DEADLINE.get()
        seconds = None if deadline is None else deadline - time.monotonic()
        futures.wait([future, self._stopped], seconds, futures.FIRST_COMPLETED)
        if not future.done():
            raise TimeIsUp
        return future.result()


def on_a_thread(work: Callable[[], T]) -> tuple[futures.Future[T], threading.Thread]:
    """Start work on a daemon thread. One of a pool could keep the process from ending."""
    future: futures.Future[T] = futures.Future()
    future.set_running_or_notify_cancel()
    task = partial(copy_context().run, _settle, future, work, (BaseException,))
    thread = threading.Thread(target=task, daemon=True)
    thread.start()
    return future, thread


def _settle(
    future: futures.Future[T], work: Callable[[], T], caught: tuple[type[BaseException], ...]
) -> None:
    try:
        future.set_result(work())
    except caught as error:
        future.set_exception(error)


def _interrupt(thread: threading.Thread) -> None:
    """Raise `TimeIsUp` in a thread. If it is in a blocking call, that happens when it returns."""
    import ctypes

    ident = ctypes.c_ulong(thread.ident or 0)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(TimeIsUp))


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
        self._loop = FIXTURE_LOOP.get() or _own_loop(None)
        self._stopped: futures.Future[object] = futures.Future()
        arguments = (self._stopped, self._loop)
        self._thread = threading.Thread(target=_run_until_done, args=arguments, daemon=True)
        self._thread.start()
        self._stand_in = _stand_in_for(self)

    def call(self, code: Callable[[], object]) -> object:
        """Call sync code on this thread. What it runs on "the current loop" goes to the shared one.

        A framework's `run_sync` would otherwise make a loop for each thread, while its agent has
        one client for them all.
        """
        import asyncio

        asyncio.set_event_loop(self._stand_in)
        return code()

    def submit(self, pending: Awaitable[object]) -> futures.Future[object]:
        import asyncio

        return asyncio.run_coroutine_threadsafe(_awaited(pending), self._loop)

    def stop(self) -> None:
        self._stopped.set_result(None)
        self._thread.join(1)  # A blocking call may hold it for good.


def _stand_in_for(shared: LoopThread) -> AbstractEventLoop:
    """What sync code takes for an idle loop of its own, while another thread runs the real one."""
    import asyncio

    class StandIn(asyncio.AbstractEventLoop):
        def create_task(self, coro: Any, **options: Any) -> Any:
            async def create() -> object:
                return asyncio.create_task(coro, **options)

            return shared.submit(create()).result()

        def run_until_complete(self, future: Any) -> Any:
            return wait_for(future)

        def is_running(self) -> bool:
            return False

        def is_closed(self) -> bool:
            return False

        def close(self) -> None:
            """The other cases still need it."""

        async def shutdown_asyncgens(self) -> None:
            """The other cases' streams are among them."""

    return StandIn()  # type: ignore[abstract]


def _run_until_done(future: futures.Future[object], loop: AbstractEventLoop) -> None:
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

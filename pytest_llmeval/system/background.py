"""Runs work on other threads, and makes up for what only the main thread has.

No alarm reaches such a thread. So the user's code gets a further thread or the event loop, and can
be left behind when its time is up. Work that needs a signal is handed to the main thread.
"""

from __future__ import annotations

import contextlib
import inspect
import queue
import threading
import time
from collections.abc import Callable
from concurrent import futures
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar

from pytest_llmeval.errors import ModelError, describe
from pytest_llmeval.system.alarms import DEADLINE, ON_MAIN_THREAD, TimeIsUp
from pytest_llmeval.system.awaiting import LoopThread, wait_for

T = TypeVar("T")

_ONE_LOOP = (
    "Under max_concurrency, a sync function runs on many threads, which cannot share an async"
    " client. Make it async: write await agent.run(...) in place of agent.run_sync(...)."
)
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

        future, _ = _on_a_thread(in_the_background)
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
            future, thread = _on_a_thread(code)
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


def _on_a_thread(work: Callable[[], T]) -> tuple[futures.Future[T], threading.Thread]:
    """Start work on a daemon thread. One of a pool could keep the process from ending."""
    future: futures.Future[T] = futures.Future()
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

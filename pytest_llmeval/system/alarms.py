"""Interrupting code that runs too long."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_RING_AGAIN_SECONDS = 1.0

DEADLINE: ContextVar[float | None] = ContextVar("llmeval_deadline", default=None)
"""When the time limit ends, by `time.monotonic`, if no alarm is set for it."""
ON_MAIN_THREAD: ContextVar[Callable[[Callable[[], Any]], Any] | None] = ContextVar(
    "llmeval_on_main_thread", default=None
)
"""Has the main thread do some work. It is set on threads for which the main one waits."""


class TimeIsUp(BaseException):
    """The time limit has passed. It is no `Exception`, so that slow code cannot swallow it."""


def can_interrupt() -> bool:
    """Whether `within_cpu_time` can be used."""
    return _has_alarms() or (hasattr(signal, "setitimer") and ON_MAIN_THREAD.get() is not None)


def _has_alarms() -> bool:
    return hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()


def _ring(number: int, frame: object) -> None:
    raise TimeIsUp


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise `TimeIsUp` in the block when `seconds` have passed.

    That takes an alarm signal. Where there is none to be had, it is raised when the block ends.
    """
    started = time.monotonic()
    # pytest-timeout uses the same alarm. If that is due first, it is left alone.
    other = signal.getitimer(signal.ITIMER_REAL)[0] if _has_alarms() else 0.0
    if not _has_alarms() or 0 < other <= seconds:
        outer = DEADLINE.set(started + seconds)
        try:
            yield
        finally:
            DEADLINE.reset(outer)
        if time.monotonic() - started > seconds:
            raise TimeIsUp
        return

    handler = signal.signal(signal.SIGALRM, _ring)
    try:
        # A bare `except:` swallows even this, so it rings again, and the clock has the last word.
        signal.setitimer(signal.ITIMER_REAL, seconds, _RING_AGAIN_SECONDS)
        yield
        if time.monotonic() - started > seconds:
            raise TimeIsUp
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        if other:
            signal.setitimer(signal.ITIMER_REAL, max(0.001, other - (time.monotonic() - started)))


def within_cpu_time(seconds: float, work: Callable[[], T]) -> T:
    """Raise `TimeIsUp` in `work` when it has computed for `seconds`. Only if `can_interrupt`."""
    if hand_over := ON_MAIN_THREAD.get():
        result: T = hand_over(lambda: within_cpu_time(seconds, work))
        return result
    handler = signal.signal(signal.SIGVTALRM, _ring)
    other = signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        return work()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *other)
        signal.signal(signal.SIGVTALRM, handler or signal.SIG_DFL)

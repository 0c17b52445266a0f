"""What depends on the operating system."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

THREAD_MANNERS = {"GOMP_SPINCOUNT": "1000"}
"""OpenMP's threads wait by spinning. With less of it, a core that is shared is no ruin."""


def usable_cores() -> int:
    """Cores that this process may really use: llama.cpp's threads spin, so too many is ruinous."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(cores // _threads_per_core(), _cgroup_quota() or cores))


def _threads_per_core() -> int:
    with contextlib.suppress(OSError):
        if Path("/sys/devices/system/cpu/smt/active").read_text().strip() == "1":
            # A small virtual machine gains more from a second thread than it loses.
            return 2 if len(os.sched_getaffinity(0)) > 4 else 1
    return 1


def _cgroup_quota() -> int | None:
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                return math.ceil(quota / period)
    return None


def models_folder() -> Path:
    """Where converted weights are kept, for all of a user's projects."""
    if chosen := os.environ.get("LLMEVAL_HOME"):
        return Path(chosen) / "models"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "llmeval" / "models"


def write_atomically(path: Path, data: bytes) -> None:
    """Leave the old file or the new one, whenever the process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def exclusive(lock_file: Path) -> Iterator[None]:
    """Wait until no other process holds `lock_file`. A killed holder releases it."""
    import fcntl

    lock_file.parent.mkdir(parents=True, exist_ok=True)
    with lock_file.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


_RING_AGAIN_SECONDS = 1.0


class TimeIsUp(BaseException):
    """Not an `Exception`, so that the code which ran too long cannot swallow it by accident."""


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise `TimeIsUp` in the block when `seconds` have passed.

    That takes an alarm signal. Where there is none to be had, it is raised when the block ends.
    """
    started = time.monotonic()
    can_interrupt = (
        hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    )
    # pytest-timeout uses the same alarm. If that is due first, it is left alone.
    if not can_interrupt or 0 < (other := signal.getitimer(signal.ITIMER_REAL)[0]) <= seconds:
        yield
        if time.monotonic() - started > seconds:
            raise TimeIsUp
        return

    def ring(number: int, frame: object) -> None:
        raise TimeIsUp

    handler = signal.signal(signal.SIGALRM, ring)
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


def make_ignored_folder(folder: Path) -> None:
    """Make `folder`. If it lies in `.llmeval`, that is kept out of git."""
    folder.mkdir(parents=True, exist_ok=True)
    for parent in (folder, *folder.parents):
        if parent.name == ".llmeval" and not (parent / ".gitignore").exists():
            (parent / ".gitignore").write_text("*\n")

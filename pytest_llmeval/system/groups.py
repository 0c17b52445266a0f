"""A program and all that it starts, as one process group. This needs POSIX."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_llmeval.system import watchdog


def start_group(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a program in a process group of its own, which Ctrl-C does not reach."""
    return subprocess.Popen(command, start_new_session=True, **options)


def terminate_group(leader: subprocess.Popen[bytes]) -> None:
    _signal_group(leader, signal.SIGTERM)


def kill_group(leader: subprocess.Popen[bytes]) -> None:
    _signal_group(leader, signal.SIGKILL)


def _signal_group(leader: subprocess.Popen[bytes], number: int) -> None:
    # macOS refuses to signal a group that holds only zombies.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader.pid, number)


@contextlib.contextmanager
def watched(leader: subprocess.Popen[bytes], grace_seconds: float = 0) -> Iterator[None]:
    """Within the block, have the group ended if this process dies.

    With a grace period its leader is interrupted first. Without one the watchdog stays in our own
    group, so that a terminal's Ctrl-C ends the program whichever thread waits for it.
    """
    arguments = map(str, (os.getpid(), leader.pid, grace_seconds))
    command = [sys.executable, "-I", "-S", watchdog.__file__, *arguments]
    streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, start_new_session=grace_seconds > 0, **streams) as process:
        try:
            yield
        finally:
            process.kill()


class InterruptibleGroup:
    """A program that is interrupted, as by Ctrl-C, before it is killed."""

    GRACE_SECONDS = 5.0
    """How long it then has to write what it has."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self._leader = start_group(command, **options)
        self._watching = contextlib.ExitStack()
        self._watching.enter_context(watched(self._leader, self.GRACE_SECONDS))
        self._killer = threading.Timer(self.GRACE_SECONDS, kill_group, [self._leader])
        self._interrupted = threading.Lock()

    def interrupt(self) -> None:
        if self._interrupted.acquire(blocking=False):
            self._leader.send_signal(signal.SIGINT)
            self._killer.start()

    def wait(self, seconds: float) -> int | None:
        """Give its exit code, or `None` if time ran out. Either way, the group is gone."""
        with self._watching:
            try:
                code = self._leader.wait(seconds)
            except subprocess.TimeoutExpired:
                self.interrupt()
                self._leader.wait()
                return None
            finally:
                self._killer.cancel()
                kill_group(self._leader)
        return code if code >= 0 else 128 - code

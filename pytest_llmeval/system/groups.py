"""A program and all that it starts, as one process group. This needs POSIX."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from pytest_llmeval.system import keeper


def start_group(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Ctrl-C in the terminal does not reach it."""
    return subprocess.Popen(command, start_new_session=True, **options)


def terminate_group(leader: subprocess.Popen[bytes]) -> None:
    _signal_group(leader, signal.SIGTERM)


def kill_group(leader: subprocess.Popen[bytes]) -> None:
    _signal_group(leader, signal.SIGKILL)


def _signal_group(leader: subprocess.Popen[bytes], number: int) -> None:
    # macOS refuses to signal a group that holds only zombies.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader.pid, number)


class KeptGroup:
    """Ends with this process, even if that is killed, but is first interrupted as by Ctrl-C."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        keeping = [sys.executable, "-I", "-S", keeper.__file__, str(os.getpid())]
        self._keeper = start_group([*keeping, *command], **options)

    def interrupt(self) -> None:
        """If that is not enough, the keeper kills it."""
        self._keeper.terminate()

    def wait(self, seconds: float) -> int | None:
        """Its exit code, or `None` if time ran out. Either way, the group is gone."""
        try:
            return self._keeper.wait(seconds)
        except subprocess.TimeoutExpired:
            self.interrupt()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._keeper.wait(2 * keeper.GRACE_SECONDS)
            return None
        finally:
            kill_group(self._keeper)
            self._keeper.wait()

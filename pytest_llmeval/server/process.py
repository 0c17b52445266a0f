"""One pytest, started by the server."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from pytest_llmeval.server import keeper
from pytest_llmeval.server.access import TOKEN_VARIABLE

_TAIL_BYTES = 4000


class Pytest:
    def __init__(self, root: Path, arguments: Sequence[str], log: Path) -> None:
        kept = [sys.executable, "-I", "-S", keeper.__file__, str(os.getpid())]
        command = [sys.executable, "-m", "pytest", "-p", "pytest_llmeval.plugin.served"]
        with log.open("wb") as output:
            self._keeper = subprocess.Popen(
                [*kept, *command, "--color=no", *arguments],
                cwd=root,
                env={name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def interrupt(self) -> None:
        """As Ctrl-C does. If that is not enough, the keeper kills it."""
        self._keeper.terminate()

    def wait(self, seconds: float) -> int | None:
        """Its exit code, or `None` if time ran out. Either way, its process group is gone."""
        try:
            return self._keeper.wait(seconds)
        except subprocess.TimeoutExpired:
            self.interrupt()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._keeper.wait(2 * keeper.GRACE_SECONDS)
            return None
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
            self._keeper.wait()


def tail(log: Path) -> str:
    with contextlib.suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        return file.read().decode(errors="replace").strip()
    return ""

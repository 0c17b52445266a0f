"""Stands between the server and a pytest, so that none outlives a server that is killed.

It is run as a script, as the leader of a process group: `keeper.py SERVER_PID COMMAND...`
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time

GRACE_SECONDS = 5.0
"""How long an interrupted pytest has to write what it has."""
_CHECK_SECONDS = 0.1


def main(server: int, command: list[str]) -> int:
    asked: list[int] = []
    # With a handler here, pytest hears SIGINT even if the server was started to ignore it.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: asked.append(number))
    child = subprocess.Popen(command)
    deadline = None
    while child.poll() is None:
        if deadline is None and (asked or os.getppid() != server):
            child.send_signal(signal.SIGINT)
            deadline = time.monotonic() + GRACE_SECONDS
        if deadline is not None and time.monotonic() > deadline:
            break
        time.sleep(_CHECK_SECONDS)
    if child.returncode is None or os.getppid() != server:
        os.killpg(os.getpid(), signal.SIGKILL)
    return child.wait() if child.wait() >= 0 else 128 - child.wait()


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))

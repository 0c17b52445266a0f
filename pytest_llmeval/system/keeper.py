"""Stands between a parent and its child, so that none outlives a parent that is killed.

It is run as a script, as the leader of a process group: `keeper.py PARENT_PID COMMAND...`
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time

GRACE_SECONDS = 5.0
"""How long an interrupted child has to write what it has."""
_CHECK_SECONDS = 0.1


def main(parent: int, command: list[str]) -> int:
    asked: list[int] = []
    # With a handler here, the child hears SIGINT even if the parent was started to ignore it.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: asked.append(number))
    child = subprocess.Popen(command)
    deadline = None
    while child.poll() is None:
        if deadline is None and (asked or os.getppid() != parent):
            child.send_signal(signal.SIGINT)
            deadline = time.monotonic() + GRACE_SECONDS
        if deadline is not None and time.monotonic() > deadline:
            break
        time.sleep(_CHECK_SECONDS)
    if child.returncode is None or os.getppid() != parent:
        os.killpg(os.getpid(), signal.SIGKILL)
    return child.wait() if child.wait() >= 0 else 128 - child.wait()


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))

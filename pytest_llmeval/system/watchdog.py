"""Ends what a process started once that process is gone, even if it was killed.

Our own host calls `outlive`. For any other program this file runs beside it, as a script:
`watchdog.py PARENT_PID GROUP_ID GRACE_SECONDS`. As `watchdog.py PARENT_PID FOLDER`, it removes a
folder instead. It must start fast, so it imports little.
"""

import contextlib
import os
import signal
import sys
import time

_POLL_SECONDS = 0.1
_LAST_READ_SECONDS = 1.0
"""For a run to read the log of a host that has died."""


def outlive(parent: int) -> None:
    """Return when `parent`, which started this process, has ended."""
    # A pipe would be held open by the parent's other children, and a pid can be reused.
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)


def main(parent: int, group: int, grace_seconds: float) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt, OSError):
        outlive(parent)
        deadline, number = time.monotonic() + grace_seconds, signal.SIGINT
        while time.monotonic() < deadline:
            os.kill(group, number)  # It raises once the leader has ended.
            number = signal.SIGCONT
            time.sleep(_POLL_SECONDS)
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        import shutil

        outlive(int(sys.argv[1]))
        time.sleep(_LAST_READ_SECONDS)
        shutil.rmtree(sys.argv[2], ignore_errors=True)
    else:
        main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))

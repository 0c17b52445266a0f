"""How many threads a model should run."""

import contextlib
import math
import os
import sys
from pathlib import Path

THREAD_ENVIRONMENT = {"GOMP_SPINCOUNT": "1000"}
"""OpenMP's threads wait by spinning. With less of it, a core that is shared is no ruin."""


def usable_cores() -> int:
    """Cores that this process may really use: llama.cpp's threads spin, so too many is ruinous."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    most = int(asked) if asked.isdecimal() else 0
    return max(1, min(cores // _threads_per_core(), _cgroup_quota() or cores, most or cores))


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

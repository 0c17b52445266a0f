"""What the machine offers a model: its cores, and NVIDIA's libraries."""

import contextlib
import ctypes
import math
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

THREAD_ENVIRONMENT = {"GOMP_SPINCOUNT": "1000"}
"""OpenMP's threads wait by spinning. With less of it, a core that is shared is no ruin."""

CUDA_PACKAGES = ("nvidia-cuda-runtime-cu12", "nvidia-cublas-cu12")
"""llama.cpp's CUDA wheels need these, and leave them out."""
_CUDA_LIBRARIES_IN_ORDER = ("cudart", "cublasLt", "cublas")


def usable_cores() -> int:
    """Cores that this process may really use: llama.cpp's threads spin, so too many is ruinous."""
    cores = _physical_cores()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    most = int(asked) if asked.isdecimal() else 0
    return max(1, min(cores, _cgroup_quota() or cores, most or cores))


def _physical_cores() -> int:
    """Count as llama.cpp's own programs do: no hyperthreads, and no efficiency cores of a Mac."""
    if sys.platform == "linux":
        threads = len(os.sched_getaffinity(0))
        with contextlib.suppress(OSError):
            # A small virtual machine gains more from a second thread than it loses.
            if threads > 4 and Path("/sys/devices/system/cpu/smt/active").read_text() == "1\n":
                return threads // 2
        return threads
    return _mac_cores() or _windows_cores() or os.cpu_count() or 1


def _mac_cores() -> int:
    for name in ("hw.perflevel0.physicalcpu", "hw.physicalcpu") if sys.platform == "darwin" else ():
        with contextlib.suppress(OSError, ValueError):
            return int(subprocess.run(["/usr/sbin/sysctl", "-n", name], capture_output=True).stdout)
    return 0


def _windows_cores() -> int:
    cores = 0
    if sys.platform == "win32":
        size = ctypes.c_ulong(1 << 20)
        records, at = ctypes.create_string_buffer(size.value), 0
        # Asked for relation 0, it writes a record for each core. Each has its length at byte 4.
        if ctypes.windll.kernel32.GetLogicalProcessorInformationEx(0, records, ctypes.byref(size)):
            while at < size.value:
                at += struct.unpack_from("L", records, at + 4)[0]
                cores += 1
    return cores


def _cgroup_quota() -> int | None:
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                return math.ceil(quota / period)
    return None


def load_cuda_libraries() -> None:
    """Load those that are installed. They lie where the system would not look for them."""
    from importlib import metadata

    files: list[metadata.PackagePath] = []
    for package in CUDA_PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            files += metadata.files(package) or ()
    for library in _CUDA_LIBRARIES_IN_ORDER:
        for file in files:
            if re.fullmatch(rf"lib{library}\.so\.12|{library}64_12\.dll", file.name):
                ctypes.CDLL(str(file.locate()))

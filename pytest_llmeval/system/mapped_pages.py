"""Keeps a memory-mapped model from being resident twice.

For the CPU, llama.cpp copies Q4 tensors into a faster layout, and never reads the mapped
originals again. On a 3B model they are 1.3 GB.
"""

from __future__ import annotations

import ctypes
import mmap
from pathlib import Path

_MAPS = Path("/proc/self/maps")


def release_mapped_pages(model_file: Path) -> None:
    """On Linux, let go of the file's pages. Those still needed come back from the page cache."""
    if not _MAPS.exists():
        return
    split_parts = model_file.parent.glob("*-of-*.gguf")
    files = {bytes(file.resolve()) for file in (model_file, *split_parts)}
    madvise = ctypes.CDLL(None).madvise
    for line in _MAPS.read_bytes().splitlines():
        addresses, permissions, *_, file = line.split(maxsplit=5)
        # A read-only, shared mapping holds nothing that the file does not.
        if permissions == b"r--s" and file in files:
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)

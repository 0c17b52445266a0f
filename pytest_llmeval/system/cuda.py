"""NVIDIA's libraries from pip, which llama.cpp's CUDA wheels need and leave out."""

import contextlib
import ctypes
import re
from importlib import metadata

PACKAGES = ("nvidia-cuda-runtime-cu12", "nvidia-cublas-cu12")
_IN_ORDER = ("cudart", "cublasLt", "cublas")


def load_cuda_libraries() -> None:
    """Load those that are installed. They lie where the system would not look for them."""
    files: list[metadata.PackagePath] = []
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            files += metadata.files(package) or ()
    for library in _IN_ORDER:
        for file in files:
            if re.fullmatch(rf"lib{library}\.so\.12|{library}64_12\.dll", file.name):
                ctypes.CDLL(str(file.locate()))

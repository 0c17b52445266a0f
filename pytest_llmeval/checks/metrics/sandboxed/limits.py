"""What graded code may use. This stops accidents; only bubblewrap is a security boundary."""

from __future__ import annotations

import builtins
import contextlib
import math
import os
import resource
import sys
from types import ModuleType
from typing import Any

MODULES = frozenset(
    {
        *("__future__", "abc", "array", "base64", "binascii", "bisect", "calendar", "cmath"),
        *("collections", "contextlib", "copy", "csv", "dataclasses", "datetime", "decimal"),
        *("difflib", "enum", "fractions", "functools", "graphlib", "hashlib", "heapq"),
        *("itertools", "json", "keyword", "math", "numbers", "operator", "pprint", "queue"),
        *("random", "re", "statistics", "string", "struct", "textwrap", "time", "types"),
        *("typing", "unicodedata", "warnings", "zlib", "ast", "html", "io", "ipaddress"),
        *("codecs", "colorsys", "fnmatch", "hmac", "logging", "unittest", "weakref"),
        "urllib.parse",
    }
)
# Imported by the interpreter's C code on behalf of its caller.
_IMPLICIT = frozenset({"_strptime", "copyreg", "encodings", "_io"})
_SYS_NAMES = (
    *("maxsize", "maxunicode", "float_info", "int_info", "version_info", "byteorder", "intern"),
    *("getrecursionlimit", "setrecursionlimit", "set_int_max_str_digits", "getsizeof", "exit"),
    *("stdout", "stderr"),
)
_REMOVED_BUILTINS = ("open", "input", "breakpoint", "__loader__", "__spec__")
_REFUSED_EVENTS = ("os.", "subprocess.", "socket.", "ctypes.", "resource.", "fcntl.", "signal.")
_REFUSED_IMPORTS = ("_posixsubprocess", "_ctypes", "_socket")


class Discard:
    """Stands in for standard output."""

    def write(self, text: str) -> int:
        return len(text)

    def flush(self) -> None:
        pass


def limit_resources(seconds: float, memory_mb: int) -> None:
    for kind, most in (
        (resource.RLIMIT_CPU, math.ceil(seconds) + 1),
        (resource.RLIMIT_AS, memory_mb * 2**20),
        (resource.RLIMIT_FSIZE, 0),
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_NPROC, 0),
    ):
        # Refused where a lower limit holds already, and for memory on macOS.
        with contextlib.suppress(ValueError):
            resource.setrlimit(kind, (most, most))


def reduced_builtins() -> dict[str, Any]:
    small_sys = ModuleType("sys")
    vars(small_sys).update({name: getattr(sys, name) for name in _SYS_NAMES})

    def import_harmless(name: str, *args: Any, **kwargs: Any) -> ModuleType:
        if name == "sys":
            return small_sys
        if (MODULES | _IMPLICIT).isdisjoint((name, name.partition(".")[0])):
            raise ImportError(f"{name} may not be imported here")
        return __import__(name, *args, **kwargs)

    kept = {name: value for name, value in vars(builtins).items() if name not in _REMOVED_BUILTINS}
    return kept | {"__import__": import_harmless}


def refuse_side_effects() -> None:
    """Refuse system calls, for code that has found `os` inside a harmless module."""
    library = tuple(path for path in sys.path if path.startswith(sys.base_prefix))

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "os.listdir"):
            path = str(arguments[0])
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
            refused = writes or ".." in path or not path.startswith(library)
        elif event == "import":
            refused = arguments[0] in _REFUSED_IMPORTS
        else:
            refused = event.startswith(_REFUSED_EVENTS)
        if refused:
            raise PermissionError(f"{event} is not allowed here")

    sys.addaudithook(audit)

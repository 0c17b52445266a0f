"""The process that runs the answer, what it may use, and the values that it sends and gets.

Its limits stop accidents. Only bubblewrap is a security boundary.
"""

from __future__ import annotations

import builtins
import contextlib
import importlib
import json
import math
import os
import resource
import signal
import sys
from collections.abc import Callable, KeysView, ValuesView
from types import ModuleType
from typing import Any, BinaryIO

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

MOST_BYTES = 16 * 2**20

_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
# Each has a module, and the arguments from which it can be made again.
_REBUILT: dict[str, tuple[str, Callable[[Any], list[Any]]]] = {
    "complex": ("builtins", lambda z: [z.real, z.imag]),
    "bytes": ("builtins", lambda data: [list(data)]),
    "bytearray": ("builtins", lambda data: [list(data)]),
    "range": ("builtins", lambda r: [r.start, r.stop, r.step]),
    "deque": ("collections", lambda queue: [list(queue)]),
    "Decimal": ("decimal", lambda number: [str(number)]),
    "Fraction": ("fractions", lambda number: [number.numerator, number.denominator]),
    "date": ("datetime", lambda day: [day.year, day.month, day.day]),
    "time": ("datetime", lambda t: [t.hour, t.minute, t.second, t.microsecond, t.tzinfo]),
    "datetime": ("datetime", lambda t: [*t.timetuple()[:6], t.microsecond, t.tzinfo]),
    "timedelta": ("datetime", lambda span: [span.days, span.seconds, span.microseconds]),
    "timezone": ("datetime", lambda zone: [zone.utcoffset(None)]),
}


class Graded:
    def __init__(self) -> None:
        self._module = sys.modules["answer"] = ModuleType("answer")
        self._objects: list[Any] = []

    def serve(self, questions: BinaryIO, answers: BinaryIO) -> None:
        seconds, memory_mb = json.loads(questions.readline())
        limit_resources(seconds, memory_mb)
        vars(self._module)["__builtins__"] = _reduced_builtins()
        _refuse_side_effects()
        signal.setitimer(signal.ITIMER_PROF, seconds)
        # The answer may well change what `json` holds.
        write, read = json.JSONEncoder().encode, json.JSONDecoder().decode
        reply: Any = "ready"
        while True:
            answers.write(write(reply).encode() + b"\n")
            answers.flush()
            operation, operands = read(questions.readline().decode())
            reply = self._reply(operation, operands)

    def _reply(self, operation: str, operands: list[Any]) -> dict[str, Any]:
        try:
            given = [decode(operand, self._objects.__getitem__) for operand in operands]
            value = encode(getattr(self, f"_{operation}")(*given), self._refer)
            after = [encode(operand, self._refer) for operand in given]
        except Exception as error:
            kinds = [kind.__name__ for kind in type(error).__mro__]
            return {"raised": kinds, "message": str(error)[:200]}
        return {"value": value} | ({} if after == operands else {"after": after})

    def _refer(self, thing: Any) -> int:
        for number, other in enumerate(self._objects):
            if other is thing:
                return number
        self._objects.append(thing)
        return len(self._objects) - 1

    def _load(self, *sources: str) -> None:
        for source in sources:
            exec(compile(source, "<answer>", "exec", dont_inherit=True), vars(self._module))

    def _find(self, name: str) -> Any:
        if name not in vars(self._module):
            raise NameError(f'the answer defines no "{name}"')
        return vars(self._module)[name]

    def _call(self, function: Any, keywords: dict[str, Any], *arguments: Any) -> Any:
        return function(*arguments, **keywords)

    _getattr = staticmethod(getattr)
    _iter = staticmethod(iter)
    _next = staticmethod(next)
    _len = staticmethod(len)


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


def _reduced_builtins() -> dict[str, Any]:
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


def _refuse_side_effects() -> None:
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


def encode(value: Any, refer: Callable[[Any], int]) -> Any:
    """Make a value JSON. `refer` numbers an object that is not data, which stays where it is."""
    if value is None or isinstance(value, str | float | bool):
        return value
    if isinstance(value, int):
        return value if value.bit_length() < 64 else ["int", hex(value)]
    if isinstance(value, dict):
        return ["dict", [[encode(k, refer), encode(v, refer)] for k, v in value.items()]]
    for name, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return [name, [encode(item, refer) for item in value]]
    if isinstance(value, KeysView | ValuesView):
        return encode(list(value), refer)
    name = type(value).__name__
    if name in _REBUILT and _REBUILT[name][0] == type(value).__module__:
        return [name, [encode(part, refer) for part in _REBUILT[name][1](value)]]
    return ["object", refer(value)]


def decode(data: Any, resolve: Callable[[int], Any]) -> Any:
    """Give standard types alone, so that no `__eq__` of the answer's comes along."""
    if data is None or isinstance(data, str | float | int):
        return data
    name, content = data
    if name == "int":
        return int(content, 16)
    if name == "object":
        return resolve(int(content))
    if name == "dict":
        return {decode(key, resolve): decode(value, resolve) for key, value in content}
    parts = [decode(part, resolve) for part in content]
    if name in _COLLECTIONS:
        return _COLLECTIONS[name](parts)
    return getattr(importlib.import_module(_REBUILT[name][0]), name)(*parts)

"""Values as JSON. Decoding gives standard types alone, so no `__eq__` comes along."""

from __future__ import annotations

import importlib
from collections.abc import Callable, KeysView, ValuesView
from typing import Any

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


def encode(value: Any, refer: Callable[[Any], int]) -> Any:
    """Make a value sendable.

    `refer` numbers an object that is not data, which stays where it is.
    """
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

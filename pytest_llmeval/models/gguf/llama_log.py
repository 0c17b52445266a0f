"""Takes over llama.cpp's log: warnings and errors go to stderr, and the rest nowhere."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

import llama_cpp

# ggml_log_level. The bindings' own handler numbers these differently.
_WARNING, _ERROR, _CONTINUED = 3, 4, 5


@dataclass
class LoadLog:
    """What llama.cpp said during a call. It tells why a call failed in no other way."""

    lines: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def cause(self) -> str:
        # Later errors only repeat that the first one happened.
        return self.errors[0].strip() if self.errors else "llama.cpp gave no reason"


class _Log:
    def __init__(self) -> None:
        self.transcript: LoadLog | None = None
        self._level = 0

    def write(self, level: int, message: bytes, _user_data: object) -> None:
        if level != _CONTINUED:
            self._level = level
        text = message.decode(errors="replace")
        if self.transcript is not None:
            self.transcript.lines.append(text)
            if self._level == _ERROR:
                self.transcript.errors.append(text)
        if self._level in (_WARNING, _ERROR):
            print(text, end="", file=sys.stderr, flush=True)


_log = _Log()
_callback = llama_cpp.llama_log_callback(_log.write)
llama_cpp.llama_log_set(_callback, None)


@contextlib.contextmanager
def transcribed() -> Iterator[LoadLog]:
    _log.transcript = LoadLog()
    try:
        yield _log.transcript
    finally:
        _log.transcript = None

"""`re.search` that cannot run for ever.

Only a signal stops `re`, and only on the main thread. Elsewhere the search is made in a second
process, as it is for a long text, in which `re` may go for minutes without looking for a signal.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import re
import subprocess
import sys
import threading
from itertools import islice

from pytest_llmeval.errors import CheckError
from pytest_llmeval.system.alarms import TimeIsUp, can_interrupt, within_cpu_time

MAX_REGEX_SECONDS = 2.0

Span = tuple[int, int]

_LONGEST_TEXT_IN_PROCESS = 50_000
# faulthandler's watchdog needs neither a signal nor the interpreter's lock, which `re` keeps.
_SEARCHER = """
import faulthandler, itertools, pickle, sys
while True:
    pattern, text, most, seconds = pickle.load(sys.stdin.buffer)
    faulthandler.dump_traceback_later(seconds, exit=True)
    spans = [match.span() for match in itertools.islice(pattern.finditer(text), most)]
    faulthandler.cancel_dump_traceback_later()
    pickle.dump(spans, sys.stdout.buffer)
    sys.stdout.buffer.flush()
"""


def search(pattern: re.Pattern[str], text: str, place: str) -> str | None:
    """The first match. `place` is the `file:line`, or the check, to blame if the time runs out."""
    spans = _spans(pattern, text, 1, place)
    return text[slice(*spans[0])] if spans else None


def find_all(pattern: re.Pattern[str], text: str, place: str) -> list[re.Match[str]]:
    # A match cannot leave its process, so the search is made again once it is known to end.
    return list(pattern.finditer(text)) if _spans(pattern, text, None, place) else []


def _spans(pattern: re.Pattern[str], text: str, most: int | None, place: str) -> list[Span]:
    try:
        if len(text) <= _LONGEST_TEXT_IN_PROCESS and can_interrupt():
            matches = islice(pattern.finditer(text), most)
            return within_cpu_time(MAX_REGEX_SECONDS, lambda: [match.span() for match in matches])
        return _searcher.search(pattern, text, most)
    except TimeIsUp:
        raise CheckError(
            f"{place}: the regex /{pattern.pattern}/ took over {MAX_REGEX_SECONDS:g} s on"
            f" {len(text):,} characters. Avoid a repeat inside a repeat, as in (a+)+, and a"
            " leading .*"
        ) from None


class _Searcher:
    """Searches in a second process, which starts on first use and again after a timeout."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._owner = os.getpid()

    def search(self, pattern: re.Pattern[str], text: str, most: int | None) -> list[Span]:
        with self._lock:
            process = self._running()
            assert process.stdin is not None
            assert process.stdout is not None
            try:
                pickle.dump((pattern, str.__str__(text), most, MAX_REGEX_SECONDS), process.stdin)
                process.stdin.flush()
                spans: list[Span] = pickle.load(process.stdout)
            except BaseException as error:
                self.close()  # Or its answer could reach the next search.
                raise TimeIsUp if isinstance(error, EOFError) else error from None
            return spans

    def _running(self) -> subprocess.Popen[bytes]:
        if self._owner != os.getpid():  # A fork must not share its parent's.
            self._owner, self._process = os.getpid(), None
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _SEARCHER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        return self._process

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None and self._owner == os.getpid():
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()


_searcher = _Searcher()
atexit.register(_searcher.close)

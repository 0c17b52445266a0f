"""The checker's view of the graded process, whose every word is doubted."""

from __future__ import annotations

import builtins
import json
import os
import select
import signal
import sys
import time
from typing import Any, NoReturn

from .graded import Graded
from .values import MOST_BYTES, decode, encode


class Ended(BaseException):
    """The graded process is gone. Not an `Exception`, which a test might expect and catch."""


class Unsendable(BaseException):
    """The test passed an argument that is not data."""


class Remote:
    """An object that stays in the graded process. It equals nothing but itself."""

    def __init__(self, process: GradedProcess, number: int) -> None:
        self._process, self._number = process, number

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._process.ask("call", self, keywords, *arguments)

    def __getattr__(self, name: str) -> Any:
        return self._process.ask("getattr", self, name)

    def __iter__(self) -> Any:
        iterator = self._process.ask("iter", self)
        return iter(lambda: self._process.ask("next", iterator), object())

    def __next__(self) -> Any:
        return self._process.ask("next", self)

    def __len__(self) -> Any:
        return self._process.ask("len", self)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return "an object that is not data"


class GradedProcess:
    """The process of the graded code. It forks before the job is read, so it holds no test."""

    def __init__(self) -> None:
        self.ended = ""
        self.calls = 0
        self._objects: dict[int, Remote] = {}
        self._deadline = self._seconds = 0.0
        questions, to_graded = os.pipe()
        self._from_graded, answers = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                for descriptor in (0, 1, 2, to_graded, self._from_graded):
                    os.close(descriptor)
                Graded().serve(os.fdopen(questions, "rb"), os.fdopen(answers, "wb"))
            finally:
                os._exit(0)
        os.close(questions)
        os.close(answers)
        os.set_blocking(to_graded, False)
        self._to_graded = to_graded

    def start(self, seconds: float, memory_mb: int, patience: float) -> None:
        self._seconds, self._deadline = seconds, time.monotonic() + patience
        try:
            self._exchange([seconds, memory_mb])
        except Ended:
            sys.exit("the process for the answer did not start")

    def stop(self) -> int:
        """End the process, and give the signal that ended it, if any."""
        pid, self._pid = self._pid, 0
        if not pid:
            return 0
        os.kill(pid, signal.SIGKILL)
        return -os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def ask(self, operation: str, *operands: Any) -> Any:
        if self.ended:
            raise Ended(self.ended)
        self.calls += operation == "call"
        line = self._exchange([operation, [encode(operand, _number) for operand in operands]])
        try:
            reply = json.loads(line)
            if "raised" not in reply:
                for mine, theirs in zip(operands, reply.get("after", ()), strict=False):
                    _update(mine, decode(theirs, self._resolve))
                return decode(reply["value"], self._resolve)
            error = _exception(reply["raised"], str(reply["message"]), operation)
        except Exception:
            self._end("sent something that is no value")
        raise error

    def _resolve(self, number: int) -> Remote:
        return self._objects.setdefault(number, Remote(self, number))

    def _exchange(self, message: object) -> bytearray:
        unsent, line = memoryview(json.dumps(message).encode() + b"\n"), bytearray()
        while not line.endswith(b"\n"):
            left = max(0, self._deadline - time.monotonic())
            sending = [self._to_graded] if unsent else []
            readable, writable, _ = select.select([self._from_graded], sending, [], left)
            if not left or not (readable or writable):
                self._end("waited too long")
            if readable:
                if not (more := os.read(self._from_graded, 2**16)):
                    late = self.stop() == signal.SIGPROF
                    self._end(f"ran for over {self._seconds:g} s" if late else "exited early")
                line += more
                if len(line) > MOST_BYTES:
                    self._end(f"returned over {MOST_BYTES // 2**20} MB")
            else:
                try:
                    unsent = unsent[os.write(self._to_graded, unsent) :]
                except BrokenPipeError:
                    self._end("exited early")
        return line

    def _end(self, why: str) -> NoReturn:
        self.ended = f"the code {why}"
        raise Ended(self.ended)


def _number(thing: object) -> int:
    if not isinstance(thing, Remote):
        raise Unsendable(type(thing).__name__)
    return thing._number


def _update(mine: Any, theirs: Any) -> None:
    """Show the test what the function did to an argument."""
    if isinstance(mine, list | bytearray):
        mine[:] = theirs
    elif isinstance(mine, dict | set):
        mine.clear()
        mine.update(theirs)


def _exception(kinds: list[str], message: str, operation: str) -> Exception:
    """The nearest built-in exception, for a test that expects one."""
    for name in kinds:
        kind = getattr(builtins, name, None)
        # Out of a call, StopIteration would end a test's `all(map(...))` as if all had passed.
        if kind is StopIteration and operation != "next":
            continue
        if isinstance(kind, type) and issubclass(kind, Exception):
            try:
                return kind(message)
            except TypeError:  # It takes other arguments, so try its base class.
                continue
    return RuntimeError(message)

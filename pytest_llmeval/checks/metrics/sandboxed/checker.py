"""The process that reads a job, puts the answer to the test, and writes the verdict.

It doubts every word of the graded process.
"""

from __future__ import annotations

import builtins
import importlib
import json
import math
import numbers
import os
import select
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from .graded import MODULES, MOST_BYTES, Discard, Graded, decode, encode, limit_resources


class BrokenTest(Exception):
    """The fault is the case's, so there is no score."""


def main() -> None:
    os.environ.clear()
    sys.path.pop()
    sys.stdout = Discard()
    errors, sys.stderr = sys.stderr, Discard()
    graded = GradedProcess()
    sys.stderr = errors
    verdict: dict[str, Any]
    try:
        job = json.loads(sys.stdin.buffer.readline())
        graded.start(job["seconds"], job["memory_mb"], job["patience"])
        limit_resources(job["patience"], job["memory_mb"] + 512)
        verdict = {"faults": _grade(job, graded)}
    except BrokenTest as error:
        verdict = {"error": f"extras.test {error}"}
    finally:
        graded.stop()
    with os.fdopen(1, "w") as out:
        out.write(f"\n{json.dumps(verdict)}\n")
    os._exit(0)


def _grade(job: dict[str, Any], graded: GradedProcess) -> list[str]:
    try:
        graded.ask("load", *job["sources"])
        function = graded.ask("find", job["entry_point"])
        if not callable(function):
            raise TypeError(f'"{job["entry_point"]}" is no function')
    except (Exception, Ended) as error:
        return [_describe(error)] * (len(job["pairs"]) if "pairs" in job else 1)
    if "pairs" in job:
        return list(_try_pairs(job, function, graded))
    fault = _run_test(job, function, graded)
    return [graded.ended or fault]


def _try_pairs(job: dict[str, Any], function: Any, graded: GradedProcess) -> Iterator[str]:
    for arguments, expected in job["pairs"]:
        call = f"{job['entry_point']}({', '.join(map(_short, arguments))})"
        try:
            value = function(*arguments)
            right = _same(value, expected)
            yield "" if right else f"{call} gave {_short(value)}, not {_short(expected)}"
        except (Exception, Ended) as error:
            yield f"{call}: {_describe(error)}"
        if graded.ended:
            return


def _same(value: Any, expected: Any) -> bool:
    """Equality with what JSON can say: it has no tuples, and its keys are text."""
    if isinstance(expected, list):
        alike = isinstance(value, list | tuple) and len(value) == len(expected)
        return alike and all(map(_same, value, expected))
    if isinstance(expected, dict):
        if not isinstance(value, dict) or len(value) != len(expected):
            return False
        named = {str(key): item for key, item in value.items()}
        return named.keys() == expected.keys() and all(_same(named[k], expected[k]) for k in named)
    if isinstance(expected, float) and isinstance(value, numbers.Real):
        return math.isclose(value, expected, rel_tol=1e-9, abs_tol=1e-12 * (expected == 0))
    return bool(value == expected)


class _Names(dict[str, Any]):
    """A test's builtins. As in HumanEval, it may also use the helpers around the function."""

    def __init__(self, graded: GradedProcess | None) -> None:
        super().__init__(vars(builtins))
        self._graded = graded

    def __missing__(self, name: str) -> Any:
        if name in MODULES:
            return importlib.import_module(name)
        if self._graded is None:
            raise KeyError(name)
        try:
            return self._graded.ask("find", name)
        except NameError:
            raise _Undefined(name) from None


class _Undefined(BaseException):
    """A name that neither the test nor the answer defines."""


def _run_test(job: dict[str, Any], function: Any, graded: GradedProcess) -> str:
    names = {"__name__": "test", "__builtins__": _Names(None if job["preamble"] else graded)}
    sys.modules["test"] = type(sys)("test")  # Dataclasses look their module up.
    if "random" in job["test"]:
        importlib.import_module("random").seed(0)
    try:
        exec(compile(job["preamble"], "<prompt>", "exec", dont_inherit=True), names)
        names[job["entry_point"]] = function
        exec(compile(job["test"], "<test>", "exec", dont_inherit=True), names)
        check: Any = names["check"]
        returned = check(function)
    except Unsendable as error:
        raise BrokenTest(f"passes a {error}, but only data can reach the answer") from None
    except _Undefined as error:
        raise BrokenTest(f'uses "{error}". Define it there, or in extras.prompt') from None
    except Ended:
        return graded.ended
    except Exception as error:
        line, in_answer = _origin(error)
        too_early = not graded.calls and not isinstance(error, AssertionError)
        if not in_answer and (too_early or isinstance(error, NameError | ImportError)):
            raise BrokenTest(f"is broken at its line {line}: {_describe(error)}") from None
        source = "".join(job["test"].split("\n")[line - 1 : line]).strip()
        return f"{_describe(error)} at test line {line}: {source:.200}"
    if not graded.calls and not graded.ended:
        raise BrokenTest("never calls the candidate")
    return "check returned False" if returned is False else ""


def _origin(error: Exception) -> tuple[int, bool]:
    """The test's line at which `error` arose, and whether the answer raised it."""
    line, in_answer, trace = 0, False, error.__traceback__
    while trace:
        code = trace.tb_frame.f_code
        line = trace.tb_lineno if code.co_filename == "<test>" else line
        in_answer, trace = code is GradedProcess.ask.__code__, trace.tb_next
    return line, in_answer


def _describe(error: BaseException) -> str:
    if isinstance(error, Ended):
        return str(error)
    return f"{type(error).__name__}: {error!s:.200}".removesuffix(": ")


def _short(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 50 else f"{text[:50]}…"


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

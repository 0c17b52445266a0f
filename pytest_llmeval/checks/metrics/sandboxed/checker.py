"""The process that reads a job, puts the answer to the test, and writes the verdict."""

from __future__ import annotations

import builtins
import importlib
import json
import math
import numbers
import os
import sys
from collections.abc import Iterator
from typing import Any

from .limits import MODULES, Discard, limit_resources
from .remote import Ended, GradedProcess, Unsendable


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

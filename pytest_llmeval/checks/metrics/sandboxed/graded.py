"""The process that runs the answer, and does with it what the checker asks."""

from __future__ import annotations

import json
import signal
import sys
from types import ModuleType
from typing import Any, BinaryIO

from .limits import limit_resources, reduced_builtins, refuse_side_effects
from .values import decode, encode


class Graded:
    def __init__(self) -> None:
        self._module = sys.modules["answer"] = ModuleType("answer")
        self._objects: list[Any] = []

    def serve(self, questions: BinaryIO, answers: BinaryIO) -> None:
        seconds, memory_mb = json.loads(questions.readline())
        limit_resources(seconds, memory_mb)
        vars(self._module)["__builtins__"] = reduced_builtins()
        refuse_side_effects()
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
        known = (n for n, other in enumerate(self._objects) if other is thing)
        if (number := next(known, len(self._objects))) == len(self._objects):
            self._objects.append(thing)
        return number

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

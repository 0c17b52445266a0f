"""`json`: one check for each field of an answer that is JSON."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pytest_llmeval.checks.agents.arguments import Expected, Keys, read_expected, shown
from pytest_llmeval.core.check import Answer, Check, Verdict
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CaseSource
from pytest_llmeval.core.schema import MAPPING, Schema
from pytest_llmeval.core.text import view_of


class JsonField(Check):
    """What the fields of a JSON answer must be, as in `{category: billing, items.0.qty: 2}`."""

    key = "json"
    merges_by_key = True

    path: str
    expected: Expected

    @classmethod
    def read(cls, node: Node, source: CaseSource) -> Iterator[Check]:
        if not isinstance(node.value, dict) or not node.value:
            fix = "Write {FIELD: VALUE}. For any JSON at all, write must: {is_json: true}."
            raise node.mistake(f'"{node.key}" names no field', fix)
        for path, value in node.value.items():
            if value.bare and value.value == "":
                fix = 'Give its value, with quotes around text that holds a comma, or null, or "".'
                raise value.mistake(f'the field "{path}" has no value', fix)
            yield from cls._each_field(path, read_expected(value, whole=True))

    @classmethod
    def _each_field(cls, path: str, expected: Expected) -> Iterator[Check]:
        if isinstance(expected, Keys):
            for key, inner in expected.keys.items():
                yield from cls._each_field(f"{path}.{key}", inner)
        else:
            yield cls(path, expected)

    @classmethod
    def schema(cls) -> Schema:
        return {**MAPPING, "properties": {}, "minProperties": 1}

    @property
    def subject(self) -> str:
        return self.path

    def evaluate(self, answer: Answer) -> Verdict:
        try:
            value = field_of(answer.text, self.path)
        except LookupError as lack:
            return Verdict(False, f"{self.path} is missing{lack}")
        if self.expected.fits(value, answer):
            return Verdict(True, f"{self.path} is {shown(value)}")
        return Verdict(False, f"{self.path} is {shown(value)}, wanted {self.expected}")


def field_of(answer: str, path: str) -> Any:
    """The value at a dotted path of a JSON answer. A `LookupError` says what is there instead."""
    value, _, fault = view_of(answer).json
    if fault:
        raise LookupError(f": the answer is not JSON ({fault})")
    steps = path.split(".")
    while steps:
        value, steps = _step(value, steps)
    return value


def _step(value: Any, steps: list[str]) -> tuple[Any, list[str]]:
    """Go one level down, and give the steps that are left. A key may have dots of its own."""
    if isinstance(value, dict):
        for end in range(len(steps), 0, -1):
            if (key := ".".join(steps[:end])) in value:
                return value[key], steps[end:]
    elif isinstance(value, list):
        with suppress(ValueError, IndexError):
            return value[int(steps[0])], steps[1:]
    raise LookupError(f" from {shown(value)}")

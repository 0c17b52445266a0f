"""JSON in an answer: finding its values and their fields, comparing them, and showing them."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, Literal

import yaml

from pytest_llmeval.core.node import Node
from pytest_llmeval.core.text import json_among_prose, view_of

Where = Literal["whole", "anywhere", "loosely anywhere"]

_STRING_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|'[^'\n]*'|://\S*)|//.*""")


def shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 100 else f"{text[:100]}…"


def are_equal(one: Any, other: Any) -> bool:
    """Compare two JSON values. Python's own `==` would take true for 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(are_equal(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(are_equal, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def values_in(text: str, where: Where) -> Iterable[object]:
    """The value that is the whole text, or else each object that stands anywhere in it."""
    if where == "whole":
        found = view_of(text).json
        return [found.value] if found.place == "whole" else []
    repair = _loose_object if where == "loosely anywhere" else None
    return _objects(value for _, value in json_among_prose(text, repair))


def _objects(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        if isinstance(value, list):
            yield from _objects(value)
        elif isinstance(value, dict):
            yield value


def _loose_object(text: str, start: int) -> tuple[object, int]:
    """Read an object with bare or single-quoted text, comments, a last comma or missing braces."""
    depth, end = 0, len(text)
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            end = brace.end()
            break
    source = _STRING_OR_COMMENT.sub(lambda m: m[1] or "", text[start:end]).replace("\t", " ")
    try:
        value = yaml.load(source + "}" * depth, _LooseLoader)
        return json.loads(json.dumps(value)), end
    except (yaml.YAMLError, ValueError, TypeError, RecursionError):
        return None, start + 1


class _LooseLoader(yaml.BaseLoader):
    """A YAML loader that builds only text, lists, mappings and JSON's own scalars."""

    def fetch_alias(self) -> None:
        raise ValueError("an alias")

    def fetch_flow_collection_start(self, token: Any) -> None:
        if self.flow_level > 32:
            raise ValueError("too deep")
        super().fetch_flow_collection_start(token)

    def construct_scalar(self, node: Any) -> Any:
        return Node(node.value, "", 0, bare=not node.style).data()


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
            key = ".".join(steps[:end])
            if key in value:
                return value[key], steps[end:]
    elif isinstance(value, list):
        with suppress(ValueError, IndexError):
            return value[int(steps[0])], steps[1:]
    raise LookupError(f" from {shown(value)}")

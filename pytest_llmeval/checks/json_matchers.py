"""`is_json`, `contains_json` and `equals_json`."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import yaml
from msgspec import Struct

from pytest_llmeval.checks.metrics import json_schema
from pytest_llmeval.core.check import Answer
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.text import json_among_prose
from pytest_llmeval.errors import CheckError, MissingPackageError

_STRING_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|'[^'\n]*'|://\S*)|//.*""")


class HasJson(Struct, frozen=True):
    schema: dict[str, Any] | None
    anywhere: bool
    loose: bool = False

    def find(self, answer: Answer) -> str | None:
        values = _whole(answer)
        if self.anywhere:
            found = json_among_prose(answer.text, _loose_object if self.loose else None)
            values = _objects(value for _, value in found)
        return str(self) if any(map(self._fits, values)) else None

    def _fits(self, value: object) -> bool:
        return self.schema is None or json_schema.fit(value, self.schema) == 1

    def __str__(self) -> str:
        what = "a JSON object" if self.anywhere else "pure JSON"
        return what if self.schema is None else f"{what} that fits the schema"


class EqualsJson(Struct, frozen=True):
    value: Any

    def find(self, answer: Answer) -> str | None:
        return str(self) if any(same_json(self.value, v) for v in _whole(answer)) else None

    def __str__(self) -> str:
        return f"the JSON {json.dumps(self.value, ensure_ascii=False)}"


def read_json(node: Node, *, anywhere: bool, ignore: Node | None = None) -> HasJson:
    loose = ignore is not None and ignore.choice(("nothing", "syntax")) == "syntax"
    if node.as_flag():
        return HasJson(None, anywhere, loose)
    if not isinstance(node.value, dict):
        fix = 'Give true, or a JSON Schema. For the opposite, use "must_not".'
        raise node.mistake(f'"{node.key}" is {node.as_typed()!r}', fix)
    try:
        json_schema.validate((), {"schema": node.data()})
    except (CheckError, MissingPackageError) as error:
        problem, _, fix = str(error).replace("extras.schema", node.key).partition(". ")
        lead = f'"{node.key}" ' if isinstance(error, CheckError) else ""
        raise node.mistake(lead + problem, fix) from None
    return HasJson(node.data(), anywhere, loose)


def same_json(one: Any, other: Any) -> bool:
    """Compare two JSON values. Python's own `==` would take true for 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_json(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(same_json, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def _whole(answer: Answer) -> Iterator[object]:
    if answer.view.json.place == "whole":
        yield answer.view.json.value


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
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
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

"""A value read from a case file, which remembers how it was typed and where."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from pytest_llmeval.errors import LLMEvalError, suggestion

_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,4000})")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_DECIMAL_COMMA = re.compile(r"-?(0,[0-9]+|[0-9]+,[0-9]{1,2})")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

# One misspelt column is an unknown key in every row.
_suggestion = lru_cache(maxsize=256)(suggestion)


def as_written(value: object) -> object:
    """A flag or null as a file spells it."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return "null" if value is None else value


class Mistake(LLMEvalError):
    """One thing that is wrong in a file, and how to put it right.

    Example: `raise node.mistake("the limit is odd", "Give an even number.")`
    """

    def __init__(self, file: str, line: int, problem: str, fix: str = "") -> None:
        super().__init__(file, line, problem, fix)
        self.file, self.line, self.problem, self.fix = file, line, problem, fix

    def within(self, place: str) -> Mistake:
        return Mistake(self.file, self.line, f"{self.problem} in {place}", self.fix)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.problem}. {self.fix}".rstrip()


class Node:
    """Text, a list or a mapping. What a scalar means is up to the key that reads it.

    Example: `limit = node.option("value").integer(low=1)`
    """

    __slots__ = ("bare", "file", "inherited", "key", "key_line", "line", "value", "verbatim")

    def __init__(
        self,
        value: str | list[Node] | dict[str, Node],
        file: str,
        line: int,
        *,
        bare: bool = False,
        key: str = "",
        key_line: int = 0,
    ) -> None:
        self.value = value
        self.file = file
        self.line = line
        self.bare = bare
        """Written without quotes, so that it may be a number, a flag or nothing."""
        self.key = key
        """The key that it stands under, also when it is an item of a list."""
        self.key_line = key_line or line
        self.verbatim = False
        """From a data set, so that its braces are no template."""
        self.inherited = False
        """An item of a list in `defaults`, and not one of the case's own."""

    def with_value(self, value: str | list[Node] | dict[str, Node]) -> Node:
        node = Node(
            value, self.file, self.line, bare=self.bare, key=self.key, key_line=self.key_line
        )
        node.verbatim, node.inherited = self.verbatim, self.inherited
        return node

    def walk(self) -> Iterator[Node]:
        """This node and all below it."""
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            if not isinstance(node.value, str):
                waiting += node.value.values() if isinstance(node.value, dict) else node.value

    def mistake(self, problem: str, fix: str = "") -> Mistake:
        return Mistake(self.file, self.line, problem, fix)

    def unknown_key(self, known: Collection[str]) -> Mistake:
        problem = f'unknown key "{self.key}"'
        fix = _suggestion(self.key, frozenset(known))
        if self.key != self.key.strip() or not self.key.isprintable():
            fix = f"It holds a character that does not show: {self.key!a}. Retype it."
        return Mistake(self.file, self.key_line, problem, fix)

    @property
    def is_null(self) -> bool:
        return self.bare and self.value in ("", "~", "null")

    def text(self) -> str:
        """The scalar exactly as it was typed, and never blank."""
        if isinstance(self.value, dict):
            fix = 'Put quotes around text that holds ": " or starts with "{".'
            raise self.mistake(f'"{self.key}" is a mapping, not text', fix)
        if isinstance(self.value, list):
            fix = 'Give one value, with quotes around text that starts with "[".'
            raise self.mistake(f'"{self.key}" is a list, not text', fix)
        if not self.value.strip():
            raise self.mistake(f'"{self.key}" is empty', "Give it a value, or remove it.")
        return self.value

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def choice(self, known: Collection[str]) -> str:
        if (name := self.text()) not in known:
            raise self.mistake(f'unknown {self.key} "{name}"', suggestion(name, known))
        return name

    def number(self, low: float = -math.inf, high: float = math.inf) -> float:
        text = self.text().strip()
        try:
            # "0,7" can mean only one thing, unlike "1,000".
            number = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
        except ValueError:
            number = math.nan
        if not (math.isfinite(number) and low <= number <= high):
            raise self._not_a("a number", low, high)
        return number

    def integer(self, low: float = -math.inf, high: float = math.inf) -> int:
        text = self.text().strip().removesuffix(".0")
        if not re.fullmatch(r"-?[0-9]{1,18}", text) or not low <= int(text) <= high:
            raise self._not_a("a whole number", low, high)
        return int(text)

    def _not_a(self, kind: str, low: float, high: float) -> Mistake:
        limits = f" from {low:g} to {high:g}" if high < math.inf else f" of {low:g} or more"
        fix = f"Give {kind}{limits if low > -math.inf else ''}."
        return self.mistake(f'"{self.key}" is "{self.value}"', fix)

    def as_flag(self) -> bool | None:
        """True or false where it is written as one, for keys that take other values too."""
        return _FLAGS.get(self.value.strip().lower()) if isinstance(self.value, str) else None

    def flag(self) -> bool:
        if (flag := self.as_flag()) is None:
            raise self.mistake(f'"{self.key}" is "{self.text()}"', "Give true or false.")
        return flag

    def items(self) -> list[Node]:
        """The items of a list. A lone value is a list of one."""
        return self.value if isinstance(self.value, list) else [self]

    def mapping(self, known: Collection[str] | None = None) -> dict[str, Node]:
        if not isinstance(self.value, dict):
            keys = f" Its keys are: {', '.join(known)}." if known else ""
            raise self.mistake(f'"{self.key}" is not a mapping', f"Write key: value.{keys}")
        if known is not None:
            for key, node in self.value.items():
                if key not in known:
                    raise node.unknown_key(known)
        return self.value

    def required(self, key: str) -> Node:
        if key not in (fields := self.mapping()):
            raise self.mistake(f'"{self.key}" has no "{key}"', "Add it.")
        return fields[key]

    def option(self, key: str) -> Node:
        """The value under `key` of a mapping, or a lone value itself."""
        return self.required(key) if isinstance(self.value, dict) else self

    def data(self) -> Any:
        """Plain Python values, by JSON's rules: `no` and `012` stay text."""
        if isinstance(self.value, dict):
            return {key: node.data() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.data() for node in self.value]
        if not self.bare:
            return self.value
        if _INTEGER.fullmatch(self.value):
            return int(self.value)
        if _DECIMAL.fullmatch(self.value) and math.isfinite(number := float(self.value)):
            return number
        if self.value in ("True", "False"):
            return self.value == "True"
        return _CONSTANTS.get(self.value, self.value)

    def as_typed(self) -> Any:
        """Plain Python values, with every scalar as text."""
        if isinstance(self.value, dict):
            return {key: node.as_typed() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.as_typed() for node in self.value]
        return self.value

    def map_text(self, change: Callable[[Node], str]) -> Node:
        """A copy in which `change` has rewritten each scalar."""
        if isinstance(self.value, dict):
            return self.with_value({key: n.map_text(change) for key, n in self.value.items()})
        if isinstance(self.value, list):
            return self.with_value([node.map_text(change) for node in self.value])
        return self.with_value(change(self))


def node_of(value: object, file: str, line: int, key: str = "", *, verbatim: bool = False) -> Node:
    """Make the node of a value that stands at `line`. With `verbatim`, no text is a template."""

    def convert(part: object, key: str) -> Node:
        if isinstance(part, str):
            node = Node(str.__str__(part), file, line, key=key)
        elif part is None or type(part) in (bool, int, float):
            node = Node(json.dumps(part), file, line, bare=True, key=key)
        elif isinstance(part, Mapping):
            fields = {str(name): convert(item, str(name)) for name, item in part.items()}
            node = Node(fields, file, line, key=key)
        elif isinstance(part, list | tuple):
            node = Node([convert(item, key) for item in part], file, line, key=key)
        else:
            try:
                return convert(
                    msgspec.to_builtins(part, enc_hook=_plain, order="deterministic"), key
                )
            except TypeError:
                problem = f'"{key}" holds a value of the type {type(part).__name__}'
                raise Mistake(file, line, problem, "Use text, numbers, lists and dicts.") from None
        node.verbatim = verbatim
        return node

    return convert(value, key)


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, re.Pattern):
        flags = "".join(name for name in "aimsx" if value.flags & re.RegexFlag[name.upper()])
        return {"regex": f"(?{flags}){value.pattern}" if flags else value.pattern}
    if hasattr(value, "tolist"):  # numpy's numbers and arrays.
        return value.tolist()
    raise TypeError

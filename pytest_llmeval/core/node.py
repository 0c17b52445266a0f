"""A value read from a case file, which remembers how it was typed and where."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from pytest_llmeval.errors import LLMEvalError, suggestion

_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,4000})")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_CONSTANTS = {"true": True, "True": True, "false": False, "False": False}
_DECIMAL_COMMA = re.compile(r"-?(0,[0-9]+|[0-9]+,[0-9]{1,2})")
_VALUE = attrgetter("value")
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

    def __init__(self, file: str, line: int, problem: str, fix: str = "", place: str = "") -> None:
        super().__init__(file, line, problem, fix, place)
        self.file, self.line, self.problem, self.fix = file, line, problem, fix
        self.place = place

    def within(self, place: str) -> Mistake:
        return Mistake(self.file, self.line, self.problem, self.fix, f"{self.place} in {place}")

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.problem}{self.place}. {self.fix}".rstrip()


class noting:
    """In `with noting(mistakes)`, a mistake is noted and reading goes on, to find the next."""

    def __init__(self, mistakes: list[Mistake]) -> None:
        self._mistakes = mistakes

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if isinstance(error, Mistake):
            self._mistakes.append(error)
        return isinstance(error, Mistake)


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

    def under(self, key: str) -> Node:
        """The same value, as if it stood under another key."""
        node = self.with_value(self.value)
        node.key = key
        return node

    @property
    def fields(self) -> dict[str, Node]:
        """Its keys and their values, or none if it is no mapping."""
        return self.value if isinstance(self.value, dict) else {}

    def walk(self) -> Iterator[Node]:
        """This node and all below it."""
        waiting = [self]
        while waiting:
            node = waiting.pop()
            yield node
            waiting += node.value if isinstance(node.value, list) else node.fields.values()

    def mark_verbatim(self) -> None:
        for node in self.walk():
            node.verbatim = True

    def mistake(self, problem: str, fix: str = "") -> Mistake:
        return Mistake(self.file, self.line, problem, fix)

    def unknown_key(self, known: Collection[str]) -> Mistake:
        problem = f'unknown key "{self.key}"'
        fix = _suggestion(self.key, frozenset(known))
        if self.key != self.key.strip() or not self.key.isprintable():
            fix = f"It holds a character that does not show: {self.key!a}. Retype it."
        return Mistake(self.file, self.key_line, problem, fix)

    def unknown_keys(self, known: Collection[str]) -> list[Mistake]:
        return [node.unknown_key(known) for key, node in self.mapping().items() if key not in known]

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
        name = self.text()
        if name not in known:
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
        if low > -math.inf:
            kind += f" from {low:g} to {high:g}" if high < math.inf else f" of {low:g} or more"
        return self.mistake(f'"{self.key}" is "{self.value}"', f"Give {kind}.")

    def as_flag(self) -> bool | None:
        """True or false where it is written as one, for keys that take other values too."""
        return _FLAGS.get(self.value.strip().lower()) if isinstance(self.value, str) else None

    def flag(self) -> bool:
        flag = self.as_flag()
        if flag is None:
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
        fields = self.mapping()
        if key not in fields:
            raise self.mistake(f'"{self.key}" has no "{key}"', "Add it.")
        return fields[key]

    def option(self, key: str) -> Node:
        """The value under `key` of a mapping, or a lone value itself."""
        return self.required(key) if isinstance(self.value, dict) else self

    def plain(self, read: Callable[[Node], Any]) -> Any:
        """Plain Python values, with each scalar as `read` gives it."""
        if isinstance(self.value, dict):
            return {key: node.plain(read) for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain(read) for node in self.value]
        return read(self)

    def as_typed(self) -> Any:
        """Plain Python values, with every scalar as text."""
        return self.plain(_VALUE)

    def data(self) -> Any:
        """Plain Python values, by JSON's rules: `no` and `012` stay text."""
        if not isinstance(self.value, str):
            return self.plain(Node.data)
        if not self.bare:
            return self.value
        if _INTEGER.fullmatch(self.value):
            return int(self.value)
        if _DECIMAL.fullmatch(self.value) and math.isfinite(float(self.value)):
            return float(self.value)
        return None if self.is_null else _CONSTANTS.get(self.value, self.value)

    def map_text(self, change: Callable[[Node], str]) -> Node:
        """A copy in which `change` has rewritten each scalar."""
        if isinstance(self.value, dict):
            return self.with_value({key: n.map_text(change) for key, n in self.value.items()})
        if isinstance(self.value, list):
            return self.with_value([node.map_text(change) for node in self.value])
        return self.with_value(change(self))


def node_of(value: object, file: str, line: int, key: str = "") -> Node:
    """Make the node of a Python value, so that a test's arguments are read as a file is."""
    if isinstance(value, str):
        return Node(str.__str__(value), file, line, key=key)
    if value is None or type(value) in (bool, int, float):
        return Node(json.dumps(value), file, line, bare=True, key=key)
    if isinstance(value, Mapping):
        fields = {str(name): node_of(item, file, line, str(name)) for name, item in value.items()}
        return Node(fields, file, line, key=key)
    if isinstance(value, list | tuple):
        return Node([node_of(item, file, line, key) for item in value], file, line, key=key)
    try:
        plain = msgspec.to_builtins(value, enc_hook=_plain, order="deterministic")
    except TypeError:
        problem = f'"{key}" holds a value of the type {type(value).__name__}'
        raise Mistake(file, line, problem, "Use text, numbers, lists and dicts.") from None
    return node_of(plain, file, line, key)


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, re.Pattern):
        flags = "".join(name for name in "aimsx" if value.flags & re.RegexFlag[name.upper()])
        return {"regex": f"(?{flags}){value.pattern}" if flags else value.pattern}
    if hasattr(value, "tolist"):  # numpy's numbers and arrays.
        return value.tolist()
    raise TypeError

"""Matchers: what `must`, `must_not` and `hard_fail` look for in an answer."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import Protocol

from msgspec import Struct

from pytest_llmeval.case import Answer
from pytest_llmeval.checks.text import fold, has_phrase
from pytest_llmeval.errors import suggestion
from pytest_llmeval.node import Node


class Matcher(Protocol):
    def find(self, answer: Answer) -> str | None:
        """What was found, in words for the report, or `None`."""

    def __str__(self) -> str: ...


class Phrase(Struct, frozen=True):
    text: str

    def find(self, answer: Answer) -> str | None:
        return str(self) if has_phrase(fold(answer.text), fold(self.text)) else None

    def __str__(self) -> str:
        return f'"{self.text}"'


class Contains(Struct, frozen=True):
    text: str

    def find(self, answer: Answer) -> str | None:
        return f'"{self.text}"' if fold(self.text) in fold(answer.text) else None

    def __str__(self) -> str:
        return f'the text "{self.text}"'


class Equals(Struct, frozen=True):
    text: str

    def find(self, answer: Answer) -> str | None:
        return str(self) if fold(self.text) == fold(answer.text) else None

    def __str__(self) -> str:
        return f'exactly "{self.text}"'


class Regex(Struct, frozen=True):
    pattern: re.Pattern[str]

    def find(self, answer: Answer) -> str | None:
        match = self.pattern.search(answer.text)
        return f'"{match[0][:200]}" by {self}' if match else None

    def __str__(self) -> str:
        return f"/{self.pattern.pattern}/"


class Statement(Struct, frozen=True):
    """`{judge: ...}`. A `Rule` asks the judge about it, after the matchers that cost nothing."""

    text: str

    def find(self, answer: Answer) -> str | None:
        return None

    def __str__(self) -> str:
        return f'"{self.text}"'


class AnyOf(Struct, frozen=True):
    options: tuple[Matcher, ...]

    def find(self, answer: Answer) -> str | None:
        return next(filter(None, (option.find(answer) for option in self.options)), None)

    def __str__(self) -> str:
        return f"any of {', '.join(map(str, self.options))}"


def statements(matcher: Matcher) -> list[str]:
    if isinstance(matcher, AnyOf):
        return [statement for option in matcher.options for statement in statements(option)]
    return [matcher.text] if isinstance(matcher, Statement) else []


def read_matcher(node: Node, extra_keys: Collection[str] = ()) -> Matcher:
    if not isinstance(node.value, dict):
        if isinstance(node.value, list):
            fix = "For alternatives, write {any: [...]}."
            raise node.mistake(f'"{node.key}" has a list inside its list', fix)
        return Phrase(_visible_text(node))
    known = [*_READERS, *extra_keys]
    for key, field in node.value.items():
        if key not in known:
            fix = f'{suggestion(key, known)} If it is text that holds ": ", put quotes around it.'
            raise field.mistake(f'unknown matcher "{key}"', fix)
    kinds = [key for key in node.value if key in _READERS]
    if len(kinds) != 1:
        fix = f"Give exactly one of: {', '.join(_READERS)}."
        raise node.mistake(f'a matcher of "{node.key}" has {len(kinds)} kinds', fix)
    return _READERS[kinds[0]](node.value[kinds[0]])


def read_text_matcher(node: Node) -> Matcher:
    """For text other than the answer, such as a tool's argument."""
    if statements(matcher := read_matcher(node)):
        fix = 'Put the statement in "must": the judge is shown the tool calls.'
        raise node.mistake(f'"{node.key}" asks the judge', fix)
    return matcher


def _visible_text(node: Node) -> str:
    if not fold(text := node.text()):
        raise node.mistake(f'"{node.key}" holds only invisible characters', "Use a regex.")
    return text


def read_regex(node: Node) -> Regex:
    try:
        return Regex(re.compile(node.text()))
    except (re.error, OverflowError, RecursionError) as error:
        fix = f"Python says: {error}. Put a backslash before a character that means itself."
        raise node.mistake(f'bad regex "{node.value}"', fix) from None


def _read_any(node: Node) -> AnyOf:
    if not node.items():
        raise node.mistake('"any" is empty', "List the alternatives.")
    return AnyOf(tuple(read_matcher(item) for item in node.items()))


_READERS: dict[str, Callable[[Node], Matcher]] = {
    "word": lambda node: Phrase(_visible_text(node)),
    "contains": lambda node: Contains(_visible_text(node)),
    "equals": lambda node: Equals(_visible_text(node)),
    "regex": read_regex,
    "any": _read_any,
    "judge": lambda node: Statement(node.text()),
}
MATCHER_KINDS = frozenset(_READERS)

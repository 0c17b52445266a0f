"""What a call's arguments or an answer's fields must be: matchers, numbers, and nests of them."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from msgspec import Struct

from pytest_llmeval.checks.agents.calls import matches, texts
from pytest_llmeval.checks.json_matchers import same_json
from pytest_llmeval.checks.matchers import MATCHER_KINDS, Matcher, Phrase, read_text_matcher
from pytest_llmeval.checks.text import fold
from pytest_llmeval.core.check import Answer
from pytest_llmeval.core.node import Node


class Expected(Protocol):
    def fits(self, value: Any, answer: Answer) -> bool: ...

    def __str__(self) -> str: ...


class Text(Struct, frozen=True):
    matcher: Matcher

    def fits(self, value: Any, answer: Answer) -> bool:
        return any(matches(self.matcher, text, answer) for text in texts(value))

    def __str__(self) -> str:
        return str(self.matcher)


class WholeText(Struct, frozen=True):
    """Text that is all of a value, in any letter case."""

    text: str

    def fits(self, value: Any, answer: Answer) -> bool:
        is_scalar = isinstance(value, str | int | float)
        return is_scalar and fold(str(value)) == fold(self.text)

    def __str__(self) -> str:
        return shown(self.text)


class Exactly(Struct, frozen=True):
    value: Any

    def fits(self, value: Any, answer: Answer) -> bool:
        return same_json(self.value, value)

    def __str__(self) -> str:
        return json.dumps(self.value, ensure_ascii=False)


class Between(Struct, frozen=True):
    """A number, also one that was sent as text."""

    low: float
    high: float

    def fits(self, value: Any, answer: Answer) -> bool:
        try:
            number = Node(str(value).strip(), "", 0, bare=True).data()
            return not isinstance(number, bool) and bool(self.low <= number <= self.high)
        except TypeError:
            return False

    def __str__(self) -> str:
        if math.isinf(self.low) != math.isinf(self.high):
            return f"at most {self.high:g}" if math.isinf(self.low) else f"at least {self.low:g}"
        return str(self.low) if self.low == self.high else f"{self.low:g} to {self.high:g}"


class Either(Struct, frozen=True):
    options: tuple[Expected, ...]

    def fits(self, value: Any, answer: Answer) -> bool:
        return any(option.fits(value, answer) for option in self.options)

    def __str__(self) -> str:
        return " or ".join(map(str, self.options))


class Operator(Either, frozen=True):
    """Such as `{min: 1, max: 5}`. A value that is that very mapping fits it too."""

    def __str__(self) -> str:
        return str(self.options[0])


class Items(Struct, frozen=True):
    """A list that holds an item for each of these, in any order."""

    items: tuple[Expected, ...]

    def fits(self, value: Any, answer: Answer) -> bool:
        if not isinstance(value, list | tuple):
            return False
        fitting = [[n for n, one in enumerate(value) if i.fits(one, answer)] for i in self.items]
        return len(assigned(fitting)) == len(self.items)

    def __str__(self) -> str:
        return f"[{', '.join(map(str, self.items))}]"


class Keys(Struct, frozen=True):
    """A mapping that holds these, and maybe more."""

    keys: dict[str, Expected]

    def misses(self, value: dict[str, Any], answer: Answer) -> list[str]:
        return [k for k, e in self.keys.items() if k not in value or not e.fits(value[k], answer)]

    def fits(self, value: Any, answer: Answer) -> bool:
        return isinstance(value, dict) and not self.misses(value, answer)

    def __str__(self) -> str:
        return f"{{{', '.join(f'{key}: {expected}' for key, expected in self.keys.items())}}}"


def assigned(candidates: Sequence[Sequence[int]]) -> dict[int, int]:
    """Give each expectation a candidate of its own, if one is left. Maps candidate to expectation.

    An earlier one moves to another candidate where that makes room (Kuhn's algorithm).
    """
    taken_by: dict[int, int] = {}

    def place(expectation: int, tried: set[int]) -> bool:
        for candidate in sorted(candidates[expectation], key=taken_by.__contains__):
            if candidate not in tried:
                tried.add(candidate)
                if candidate not in taken_by or place(taken_by[candidate], tried):
                    taken_by[candidate] = expectation
                    return True
        return False

    for expectation in range(len(candidates)):
        place(expectation, set())
    return taken_by


def shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 100 else f"{text[:100]}…"


def read_arguments(node: Node, *, whole: bool = False) -> Keys:
    if not node.mapping():
        raise node.mistake(f'"{node.key}" is empty', "Name an argument, or remove it.")
    return Keys({key: read_expected(value, whole=whole) for key, value in node.mapping().items()})


def read_expected(node: Node, *, whole: bool) -> Expected:
    """Read what a value must be. Bare text is a phrase in it, or with `whole`, all of it."""
    value, read = node.data(), partial(read_expected, whole=whole)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Between(value, value)
    if not value or value is True:
        return Exactly(value)
    if isinstance(node.value, list):
        return Items(tuple(map(read, node.value)))
    if isinstance(node.value, str):
        if whole:
            return WholeText(node.value)
        read_text_matcher(node)  # It refuses text that is empty or invisible.
        return Text(Phrase(node.text(), apart=True))
    operator = _read_operator(node, node.value, read)
    if operator is None:
        return read_arguments(node, whole=whole)
    return Operator((operator, Keys({key: Exactly(part) for key, part in value.items()})))


def _read_operator(
    node: Node, fields: dict[str, Node], read: Callable[[Node], Expected]
) -> Expected | None:
    if fields.keys() == {"exactly"}:
        return Exactly(fields["exactly"].data())
    if fields.keys() == {"any"} and fields["any"].items():
        return Either(tuple(map(read, fields["any"].items())))
    if fields.keys() <= {"min", "max"}:
        low = fields["min"].number() if "min" in fields else -math.inf
        return Between(low, fields["max"].number(low) if "max" in fields else math.inf)
    if len(kinds := fields.keys() - {"ignore"}) == 1 and kinds <= MATCHER_KINDS:
        return Text(read_text_matcher(node))
    return None

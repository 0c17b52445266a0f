"""Flags and numbers that a file holds as text, such as `FALSE` and `4,5`, in a template."""

import re
from typing import Any

from pytest_llmeval.core.node import Mistake, Node

MAY_MEAN_NO = re.compile(
    r"[\W_]*|0([.,]0+)?|[nf]|n/?a|nan|null|none|nil|nein|non|falsch|faux|falso|onwaar|ложь|否|不",
    re.IGNORECASE,
)
"""What fills the other rows of a column that marks a few."""


class Unclear(Exception):
    """A value that a template cannot use without guessing. Its arguments: the problem, the fix."""


class TypedText(str):
    """Prints as it was typed, but is tested and compared as the flag or number that it spells."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __bool__(self) -> bool:
        if not self.strip() or _number(self) == 0:
            return False
        flag = _node(self).as_flag()
        if flag is None and MAY_MEAN_NO.fullmatch(self.strip()):
            fix = 'Compare it, as in NAME == "Y" or NAME != "".'
            raise Unclear(f'tests "{self}", which may mean no', fix)
        return flag is not False

    def __eq__(self, other: object) -> bool:
        if isinstance(other, bool):
            return _node(self).as_flag() is other
        if isinstance(other, int | float):
            return _number(self) == other
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def typed_cell(node: Node) -> Any:
    """A scalar of a data set, for a condition. An export may put quotes around flags too."""
    value = node.data()
    return TypedText(value) if isinstance(value, str) else value


def to_float(value: Any, default: Any = None) -> Any:
    """Jinja2's `float` filter, which would give 0 for `4,5` and for text that is no number."""
    number = _number(value) if isinstance(value, str) else float(value)
    if number is None and default is None:
        fix = "Write numbers as 1000 or 4.5. For rows that have none, give a default: float(0)."
        raise Unclear(f'takes "{value[:40]}" for a number', fix)
    return default if number is None else number


def to_int(value: Any, default: Any = None, base: int = 10) -> Any:
    """Jinja2's `int` filter, likewise."""
    try:
        return int(value, base) if isinstance(value, str) else int(value)
    except ValueError:
        return int(to_float(value, default))


def _node(text: str) -> Node:
    return Node(str(text), "", 0)


def _number(text: str) -> float | None:
    try:
        return _node(text).number()
    except Mistake:
        return None

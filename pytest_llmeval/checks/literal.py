"""Matchers that take text as it stands, and forgive at most its letter case."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct

from pytest_llmeval.core.case import Answer
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.values import Syntax, read_options
from pytest_llmeval.errors import MissingPackageError, import_optional

_KINDS: dict[str, tuple[str, Callable[[str, str], bool]]] = {
    "contains": ("the text", operator.contains),
    "equals": ("exactly", operator.eq),
    "starts_with": ("the opening", str.startswith),
}
LITERAL_KINDS = frozenset(_KINDS)


class Verbatim(Struct, frozen=True):
    kind: str
    text: str
    ignores_case: bool

    def find(self, answer: Answer) -> str | None:
        texts = (answer.text, self.text)
        holds = _KINDS[self.kind][1](*(map(str.lower, texts) if self.ignores_case else texts))
        return str(self) if holds else None

    def __str__(self) -> str:
        manner = "in any letter case" if self.ignores_case else "as typed"
        return f'{_KINDS[self.kind][0]} "{self.text}" {manner}'


def read_literal(kind: str, node: Node, ignore: Node) -> Verbatim:
    # Empty text is in every answer, so only `equals` can mean it.
    text = "" if kind == "equals" and node.value == "" and not node.bare else _text(node)
    return Verbatim(kind, text, ignore.choice(("nothing", "case")) == "case")


def _text(node: Node) -> str:
    """Read text that may be nothing but white space."""
    return node.value if isinstance(node.value, str) and node.value.isspace() else node.text()


class Near(Struct, frozen=True):
    """Levenshtein distance: a character put in, taken out or replaced is one edit."""

    text: Annotated[str, Syntax(_text, str)]
    edits: Annotated[int, Meta(ge=0, le=10**9)]

    def find(self, answer: Answer) -> str | None:
        edits = _distance()(answer.text, self.text, score_cutoff=self.edits)
        return f'"{self.text}" at edit distance {edits}' if edits <= self.edits else None

    def __str__(self) -> str:
        return f'"{self.text}" within edit distance {self.edits}'


def read_near(node: Node) -> Near:
    try:
        _distance()
    except MissingPackageError as error:
        problem, _, fix = str(error).partition(". ")
        raise node.mistake(problem, fix) from None
    return Near(**read_options(node, Near))


def _distance() -> Callable[..., int]:
    module = import_optional("rapidfuzz.distance.Levenshtein", "rapidfuzz", '"near"')
    distance: Callable[..., int] = module.distance
    return distance

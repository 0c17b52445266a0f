"""What could not be carried over, and what was but deserves a look."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from pytest_llmeval.core.node import Mistake, Node


class ImportLog:
    def __init__(self) -> None:
        self._losses: dict[str, Mistake] = {}
        self._notes: dict[str, Mistake] = {}

    @property
    def losses(self) -> list[Mistake]:
        return _in_order(self._losses.values())

    @property
    def notes(self) -> list[Mistake]:
        return _in_order(self._notes.values())

    def lose(self, *mistakes: Mistake) -> None:
        self._losses |= {str(mistake): mistake for mistake in mistakes}

    def note(self, node: Node, problem: str, fix: str = "") -> None:
        mistake = node.mistake(problem, fix)
        self._notes[str(mistake)] = mistake


@contextmanager
def noting(losses: list[Mistake]) -> Iterator[None]:
    """Note a loss in the block and go on, so that one does not hide the next."""
    try:
        yield
    except Mistake as mistake:
        losses.append(mistake)


def unknown_keys(node: Node, known: Collection[str]) -> list[Mistake]:
    return [field.unknown_key(known) for key, field in node.mapping().items() if key not in known]


def _in_order(mistakes: Collection[Mistake]) -> list[Mistake]:
    return sorted(mistakes, key=lambda mistake: (mistake.file, mistake.line))

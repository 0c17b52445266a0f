"""JSON Lines to nodes."""

from __future__ import annotations

from pytest_llmeval.loading.json_format import read_json, without_nulls
from pytest_llmeval.node import Mistake, Node


def read_jsonl(text: str, file: str, mistakes: list[Mistake]) -> list[Node]:
    """One node: the list of rows. They may also be spread over lines, or stand in one list."""
    found: list[Mistake] = []
    try:
        values = read_json(text, file, found)
    except Mistake:
        if text.lstrip().partition("\n")[0].strip() in ("{", "["):
            raise
        values = _line_by_line(text, file, mistakes)
    else:
        mistakes += found
    rows = values[0].items() if len(values) == 1 else values
    return [Node(list(map(without_nulls, rows)), file, 1)]


def _line_by_line(text: str, file: str, mistakes: list[Mistake]) -> list[Node]:
    """So that one broken row hides no other mistake."""
    values = []
    # Not splitlines(), which also breaks at characters that a JSON string may hold.
    for line, row in enumerate(text.split("\n"), 1):
        try:
            values += read_json(row, file, mistakes, line)
        except Mistake as mistake:
            fix = mistake.fix or "Each line holds one whole object."
            mistakes.append(Mistake(file, line, mistake.problem, fix))
    return values

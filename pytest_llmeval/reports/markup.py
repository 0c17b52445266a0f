"""Text that stays text in Markdown.

Backslashes would not stop GitHub from making mentions and links of it. Code spans do.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from pytest_llmeval.reports.text import excerpt

_PLAIN_WORD = re.compile(r"=|\(?[+-]?[^\W_]+(?:(?:['_-]|(?<=\d)[.,](?=\d))[^\W_]+)*%?\)?[,.:;]?")
_LIST_MARKER = re.compile(r"\A(\d+)([.)])(?= |\Z)")


def code(text: str, limit: int = 80) -> str:
    return _span(excerpt(text, limit))


def prose(text: str, limit: int = 400) -> str:
    """A sentence of ours that quotes names: any word that could be markup is set as code."""
    runs = itertools.groupby(excerpt(text, limit).split(), lambda w: bool(_PLAIN_WORD.fullmatch(w)))
    line = " ".join(" ".join(words) if plain else _span(" ".join(words)) for plain, words in runs)
    return _LIST_MARKER.sub(r"\1\\\2", line)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], most: int, left: int = 1) -> str:
    """Lay out cells that are Markdown already. The first `left` columns are text."""
    rule = [":--" if column < left else "--:" for column in range(len(header))]
    lines = [
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
        for row in (header, rule, *rows[:most])
    ]
    return "\n".join(lines) + (f"\n\n{left_out(len(rows) - most)}" if len(rows) > most else "")


def left_out(count: int) -> str:
    return f"*{count:,} more left out: see `report.html`.*"


def _span(text: str) -> str:
    if "`" not in text:
        return f"`{text or ' '}`"
    fence = "`" * (max(map(len, re.findall("`+", text))) + 1)
    return f"{fence} {text} {fence}"

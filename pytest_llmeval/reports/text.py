"""Plain text for a terminal, in which a model's words can move no cursor and forge no line."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal, NamedTuple

# Control codes, line separators, direction overrides and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# CI runners obey `::command::` at the start of a trimmed line, and `##[command]` or
# `##vso[command]` anywhere. They may compare text in a way that skips invisible characters.
_SKIPPED = r"\xad\u034f\u200b-\u200f\u2060-\u206f\ufe00-\ufe0f\ufeff"
_LEADING_COMMAND = re.compile(rf"\A([\s{_SKIPPED}]*):(?=[{_SKIPPED}]*:)")
_INNER_COMMAND = re.compile(rf"(#[{_SKIPPED}]*#(?:vso)?[{_SKIPPED}]*)\[")


Tone = Literal["plain", "title", "quiet", "good", "warning", "bad"]


class Line(NamedTuple):
    text: str
    tone: Tone = "plain"


def visible(text: str) -> str:
    """One line, with every control code spelt out, and no command for a CI runner."""
    text = _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
    if "#" in text:
        text = _INNER_COMMAND.sub(r"\1\\x5b", text)
    return _LEADING_COMMAND.sub(r"\1\\x3a", text) if ":" in text else text


def visible_lines(text: str) -> str:
    """Make each line of a message `visible`, and keep its line breaks."""
    return "\n".join(map(visible, text.split("\n")))


def excerpt(text: str, limit: int) -> str:
    text = text.strip()
    if len(text) > limit + len("… (+20 characters)"):
        text = f"{text[:limit]}… (+{len(text) - limit:,} characters)"
    return visible(text)


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "-"
    return f"{milliseconds:.0f} ms" if milliseconds < 10_000 else f"{milliseconds / 1000:.1f} s"


def table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> list[str]:
    """Aligned columns: the first `text_columns` to the left, and the figures to the right."""
    cells = [[visible(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = [
            cell + gap if column < text_columns else gap + cell
            for column, (cell, gap) in enumerate(zip(row, gaps, strict=True))
        ]
        lines.append("  ".join(padded).rstrip())
    return lines


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )


def percent(share: float) -> str:
    """Write a share in whole percent, but never as 100% or 0% when it is not."""
    whole = round(share * 100)
    return f"{min(max(whole, 1), 99) if 0 < share < 1 else whole}%"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    if amount >= 1:
        return f"${amount:,.2f}"
    if amount >= 0.001:
        return f"${amount:.4f}"
    return f"${amount:.6f}" if amount else "$0"


def metric_value(value: float | None) -> str:
    return "not available" if value is None else f"{value:,.3f}"

"""A run's answers as CSV, for a person to label in a spreadsheet."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from pytest_llmeval.checks.meaning.evidence import tool_passages
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.stops import STOP
from pytest_llmeval.system import lazy
from pytest_llmeval.system.serial import to_json, well_formed

COLUMNS = ("suite", "id", "model", "prompt", "output", "label", "note", "reference", "status")
EVIDENCE = "evidence"
"""With a number, the column of each passage and tool result, for the reviewer to read."""
DATA = "data"
"""With a number, the columns of JSON that give `llmeval calibrate` the sources and tool calls."""
LONGEST_CELL = 32_000
"""Excel holds 32,767 UTF-16 units in a cell, and cuts off the rest."""

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+"
_CONVERTED = lazy.pattern(
    r"""[\s'#=+\-@\uff1d\uff0b\uff0d\uff20].*"""  # A formula or an error, or our own apostrophe.
    r"|(?:true|false)\s*"
    rf"|(?=\D*\d)(?:[\W\d]|{_MONTH}|[ap]m|[etz])*+",  # A number, date or time.
    re.IGNORECASE | re.DOTALL,
)


def as_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula, or convert."""
    if not text.strip():
        return ""
    return f"'{text}" if _CONVERTED.fullmatch(text) else text


def from_cell(cell: str) -> str:
    """Undo `as_cell`. Any other apostrophe is part of the text."""
    return cell[1:] if cell.startswith("'") and _CONVERTED.fullmatch(cell, 1) else cell


def _evidence(result: CaseResult) -> list[str]:
    calls = result.trace.tool_calls if result.trace else []
    return [passage.text for passage in (*result.retrieved, *tool_passages(calls))]


def _data(result: CaseResult) -> list[str]:
    """The JSON in as many cells as it takes. Brackets keep a spreadsheet from trimming one."""
    fields: dict[str, object] = {"retrieved": result.retrieved, "trace": result.trace}
    if result.stop_reason != STOP:
        fields["stop_reason"] = result.stop_reason
    if not any(fields.values()):
        return []
    text, size = to_json(fields).decode(), LONGEST_CELL // 2
    return [f"[{text[start : start + size]}]" for start in range(0, len(text), size)]


def from_data(cells: Sequence[str]) -> dict[str, Any]:
    """Undo `_data`."""
    return msgspec.json.decode("".join(cell[1:-1] for cell in cells), type=dict[str, Any])


def fits(result: CaseResult) -> bool:
    """Whether a cell can hold the answer."""
    return len(well_formed(result.output).encode("utf-16-le")) <= 2 * LONGEST_CELL


def render_sheet(results: Sequence[CaseResult]) -> bytes:
    """Write a row for each answer. The byte-order mark tells Excel that it is UTF-8."""
    rows = []
    for result in results:
        cells = [*result.key, _shortened(result.prompt), result.output, "", ""]
        cells += [_shortened("\n".join(result.targets)), result.status]
        row = dict(zip(COLUMNS, cells, strict=True))
        row |= {f"{EVIDENCE} {n}": _shortened(text) for n, text in enumerate(_evidence(result), 1)}
        row |= {f"{DATA} {n}": text for n, text in enumerate(_data(result), 1)}
        rows.append({column: as_cell(cell) for column, cell in row.items()})
    columns = dict.fromkeys(column for row in rows for column in row)
    text = io.StringIO()
    header = sorted(columns, key=lambda column: column.startswith(DATA))
    writer = csv.DictWriter(text, header, quoting=csv.QUOTE_ALL)
    writer.writeheader()
    writer.writerows(rows)
    return well_formed(text.getvalue()).encode("utf-8-sig")


def _shortened(text: str) -> str:
    """Shorten what is only for reading. The end of a long prompt is often its question."""
    end = LONGEST_CELL // 4
    return text if len(text) <= 2 * end else f"{text[:end]} … {text[-end:]}"

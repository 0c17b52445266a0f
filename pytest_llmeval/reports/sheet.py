"""A run's answers as CSV, for a person to label in a spreadsheet."""

import csv
import io
import re
from collections.abc import Sequence

from pytest_llmeval.checks.facts.grounded import tool_passages
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.system import lazy
from pytest_llmeval.system.serial import well_formed

COLUMNS = ("suite", "id", "model", "prompt", "output", "label", "note", "reference", "status")
EVIDENCE = "evidence"
"""With a number, the column of each passage and tool result that an answer rests on."""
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


def fits(result: CaseResult) -> bool:
    """Whether a spreadsheet can hold all that `llmeval calibrate` reads back."""
    texts = (result.output, *_evidence(result))
    return all(len(well_formed(text).encode("utf-16-le")) <= 2 * LONGEST_CELL for text in texts)


def render_sheet(results: Sequence[CaseResult]) -> bytes:
    """Write a row for each answer. The byte-order mark tells Excel that it is UTF-8."""
    evidence = list(map(_evidence, results))
    most = max(map(len, evidence), default=0)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow([*COLUMNS, *(f"{EVIDENCE} {number + 1}" for number in range(most))])
    for result, passages in zip(results, evidence, strict=True):
        cells = [*result.key, _shortened(result.prompt), result.output, "", ""]
        cells += [_shortened("\n".join(result.targets)), result.status]
        writer.writerow(map(as_cell, [*cells, *passages, *[""] * (most - len(passages))]))
    return well_formed(text.getvalue()).encode("utf-8-sig")


def _shortened(text: str) -> str:
    """Shorten what is only for reading. The end of a long prompt is often its question."""
    end = LONGEST_CELL // 4
    return text if len(text) <= 2 * end else f"{text[:end]} … {text[-end:]}"

"""CSV and TSV, as spreadsheets save them, to rows of cells."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from pytest_llmeval.core.limits import MAX_FILE_BYTES
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.system import lazy

_Row = tuple[int, list[str]]
"""The line that a row starts on, and its cells."""

_DELIMITERS = ",;\t|"
_ROWS_SEARCHED = 30
_LONGEST_NAME = 200
_FAILED_FORMULA = lazy.pattern(r"#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|ERROR)!)")
_TOTALS = lazy.pattern(r"(grand )?totals?:?(\t[-+\d.,% ]*)+", re.IGNORECASE)
_KEPT_AS_TEXT = lazy.pattern(r'="([^"]*)"')


class Cell(Node):
    """Text whose structure, if it has any, depends on the key that it is given to."""

    __slots__ = ()

    def unknown_key(self, known: Collection[str]) -> Mistake:
        if not (fix := super().unknown_key(known).fix).startswith("Did"):
            fix = f'Name it "metadata.{self.key}" to keep it, or map the columns with "fields".'
        return Mistake(self.file, self.key_line, f'unknown column "{self.key}"', fix)


def plain_name(name: str) -> str:
    """`Must Not` as `must_not`."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().lower())


def read_table(
    text: str, file: str, mistakes: list[Mistake], usual: str, columns: Collection[str]
) -> list[Node]:
    """A mapping for each row, by the names in the header. An empty cell is null."""
    if declared := re.match(r'"?sep=([^"\n\0 ])"?[,;\t ]*\n', text, re.IGNORECASE):  # For Excel.
        text = text[declared.end() - 1 :]
    delimiters = declared[1] if declared else usual + _DELIMITERS.replace(usual, "")
    known = set(map(plain_name, columns))
    before = csv.field_size_limit(MAX_FILE_BYTES)
    try:
        delimiter, place = _find_header(text, delimiters, known)
        rows = list(_rows(text, delimiter, file, mistakes))
    finally:
        csv.field_size_limit(before)
    if place >= len(rows):
        return []
    header = rows[place]
    mistakes += _stray_rows(rows[:place], header, file)
    mistakes += _other_headers(rows, header, known, file)
    names = _names(header, file, mistakes)
    return [
        _mapping(row, names, header[0], file, mistakes)
        for row in rows[place + 1 :]
        if any(row[1]) and row[1] != header[1] and not _is_comment(row[1], len(header[1]))
    ]


def _rows(text: str, delimiter: str, file: str, mistakes: list[Mistake]) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        line = reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            problem = "a cell starts with a quote, but does not end with one"
            fix = 'Put quotes around the whole cell, and write each quote inside it as "".'
            mistakes.append(Mistake(file, line, problem, fix))
            cells = []
        # Text of several lines may be code, whose indentation counts.
        yield line, [cell if "\n" in cell.strip() else cell.strip() for cell in cells]


def _find_header(text: str, delimiters: str, known: set[str]) -> tuple[str, int]:
    """The delimiter and row that give the most known names, or else the most cells."""
    ranked = [((0, 0), delimiters[0], 0)]
    for delimiter in delimiters:
        rows = islice(_rows(text, delimiter, "", []), _ROWS_SEARCHED)
        for place, (_, cells) in enumerate(rows):
            named = len(known & set(map(_column, cells)))
            ranked.append(((named, 0 if named else min(2, _filled(cells))), delimiter, place))
    # Of equals, the first row wins, and then the usual delimiter.
    _, delimiter, place = max(ranked, key=lambda entry: (entry[0], -entry[2]))
    return delimiter, place


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _is_comment(cells: Sequence[str], width: int) -> bool:
    return len(cells) == 1 < width and cells[0].startswith("# ")


def _stray_rows(above: Sequence[_Row], header: _Row, file: str) -> Iterator[Mistake]:
    """Report cases above the header, where sorting a sheet can move them. A title is no case."""
    for line, cells in reversed(above):
        if not any(cells):
            return
        if _filled(cells) > 1 and not cells[0].startswith("#"):
            fix = "Move it below the header, or if it is a title, put an empty row after it."
            yield Mistake(file, line, f"a row stands above the header on line {header[0]}", fix)


def _other_headers(
    rows: Sequence[_Row], header: _Row, known: set[str], file: str
) -> Iterator[Mistake]:
    """The rows of a second table would be lost, or read under the wrong names."""
    for line, cells in rows:
        is_named = all(_column(cell) in known for cell in cells if cell)
        if is_named and len(set(cells) - {""}) > 1 and cells != header[1]:
            problem = f"a header that differs from the one on line {header[0]}"
            yield Mistake(file, line, problem, "Give each table a file of its own.")


def _column(cell: str) -> str:
    return plain_name(cell[:_LONGEST_NAME]).partition(".")[0]


def _names(header: _Row, file: str, mistakes: list[Mistake]) -> list[str]:
    seen: set[str] = set()
    for name in filter(None, header[1]):
        if name in seen:
            fix = 'Rename one. For a list, number them: "must 1", "must 2".'
            mistakes.append(Mistake(file, header[0], f'repeated column "{name}"', fix))
        seen.add(name)
    return header[1]


def _mapping(
    row: _Row, names: Sequence[str], header_line: int, file: str, mistakes: list[Mistake]
) -> Node:
    line, cells = row
    fields: dict[str, Node] = {}
    if _TOTALS.fullmatch("\t".join(cells)):
        mistakes.append(Mistake(file, line, "a row of totals is no case", "Remove it."))
    for place, text in enumerate(cells):
        if name := names[place] if place < len(names) else "":
            if _FAILED_FORMULA.fullmatch(text):
                fix = f'Mend the formula, or write ="{text}" if it is text.'
                mistakes.append(Mistake(file, line, f'"{name}" is {text}', fix))
            text = kept[1] if (kept := _KEPT_AS_TEXT.fullmatch(text)) else text
            fields[name] = Cell(text, file, line, bare=True, key=name, key_line=header_line)
        elif text and place < len(names):
            problem, fix = f"column {place + 1} has no name", "Name it, or remove it."
            mistakes.append(Mistake(file, header_line, problem, fix))
        elif text:
            fix = "Put quotes around a cell that holds the delimiter, or name the column."
            mistakes.append(Mistake(file, line, "a row has more cells than the header", fix))
    return Node(fields, file, line)

"""Reads tables as spreadsheets save them: finds the delimiter and the header, and names cells."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.loading.limits import MAX_FILE_BYTES
from pytest_llmeval.system.text import plural

_DELIMITERS = ",;\t|"
_ROWS_SEARCHED = 30
_LONGEST_NAME = 200
_CHANCE_LIKENESS = 20
"""In a data set with many cells of several lines, one in so many may look like rows by chance."""
_FAILED_FORMULA = re.compile(r"#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|ERROR)!)")
_TOTALS = re.compile(r"(grand )?totals?:?(\t[-+\d.,% ]*)+", re.IGNORECASE)
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')


class Row(NamedTuple):
    line: int
    """The one that it starts on."""
    cells: list[str]


class Cell(Node):
    """Text whose structure, if it has any, depends on the key that it is given to."""

    __slots__ = ()

    def unknown_key(self, known: Collection[str]) -> Mistake:
        fix = super().unknown_key(known).fix
        if not fix.startswith("Did"):
            fix = f'Name it "metadata.{self.key}" to keep it, or map the columns with "fields".'
        return Mistake(self.file, self.key_line, f'unknown column "{self.key}"', fix)


def plain_name(name: str) -> str:
    """`Must Not` as `must_not`."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().lower())


def read_delimited(
    text: str,
    file: str,
    mistakes: list[Mistake],
    usual: str,
    columns: Collection[str],
    names: Sequence[str],
) -> list[Row]:
    """Split text by the delimiter that best shows a header. `usual` is the suffix's own."""
    if declared := re.match(r'"?sep=([^"\n\0 ])"?[,;\t ]*\n', text, re.IGNORECASE):  # For Excel.
        text = text[declared.end() - 1 :]
    delimiters = declared[1] if declared else usual + _DELIMITERS.replace(usual, "")

    def rank(delimiter: str) -> tuple[int, ...]:
        opening = list(islice(_rows(text, delimiter, "", []), _ROWS_SEARCHED))
        if names:
            return (sum(len(cells) == len(names) for _, cells in opening),)
        likeness, place = header_of(opening, columns)
        return (*likeness, -place)

    before = csv.field_size_limit(MAX_FILE_BYTES)
    try:
        # Of equals, the usual delimiter wins.
        delimiter = max(delimiters, key=rank)
        rows = list(_rows(text, delimiter, file, mistakes))
    finally:
        csv.field_size_limit(before)
    mistakes += _merged_rows(rows, delimiter, file)
    return rows


def named_rows(
    rows: Sequence[Row],
    file: str,
    mistakes: list[Mistake],
    columns: Collection[str],
    names: Sequence[str],
) -> list[Node]:
    """Give a mapping for each row. An empty cell is null.

    The header is found by the `columns` that it may have. A table with none is given its `names`.
    """
    if names:
        return _without_header(rows, names, file, mistakes)
    if not rows:
        return []
    _, place = header_of(rows, columns)
    header = rows[place]
    mistakes += _stray_rows(rows[:place], header, file)
    mistakes += _other_headers(rows, header, set(map(plain_name, columns)), file)
    mistakes += _repeated_columns(header, file)
    return [
        _mapping(row, header, file, mistakes)
        for row in rows[place + 1 :]
        if _holds_data(row.cells, header.cells)
    ]


def _without_header(
    rows: Sequence[Row], names: Sequence[str], file: str, mistakes: list[Mistake]
) -> list[Node]:
    header, kept = list(map(plain_name, names)), list[Node]()
    for line, cells in rows:
        if not _holds_data(cells, names) or _is_header(cells, header):
            continue
        if len(cells) < len(names) or any(cells[len(names) :]):
            problem = f'a row has {plural(len(cells), "cell")}, but "columns" names {len(names)}'
            mistakes.append(Mistake(file, line, problem, "Name each column, in order."))
        elif not kept and _filled(cells) == 1 < len(names) - 1:
            fix = 'Remove it: with "columns", every row is a case.'
            mistakes.append(Mistake(file, line, "a row of one cell looks like a title", fix))
        else:
            kept.append(_mapping(Row(line, cells), Row(line, list(names)), file, mistakes))
    return kept


def _is_header(cells: Sequence[str], names: Sequence[str]) -> bool:
    return all(
        plain_name(cell[:_LONGEST_NAME]) == name for cell, name in zip(cells, names, strict=False)
    )


def _merged_rows(rows: Sequence[Row], delimiter: str, file: str) -> Iterator[Mistake]:
    """Find a cell that has swallowed rows. People, and many programs, write quotes as text."""
    width = max((len(cells) for _, cells in rows[:_ROWS_SEARCHED]), default=0)
    long_cells, suspects = 0, []
    for line, cells in rows:
        for place, cell in enumerate(cells):
            if "\n" in cell:
                long_cells += 1
                if _holds_rows(cell, delimiter, place, len(cells) - place - 1, width):
                    suspects.append((line, cells))
    if long_cells > _CHANCE_LIKENESS * len(suspects):
        return
    for line, cells in suspects:
        end = line + sum(cell.count("\n") for cell in cells)
        problem = f"the quote that opens a cell joins the rows up to line {end} into one"
        fix = (
            'If the quote is text, put quotes around its cell and write it as "".'
            " If it is one cell, put a line break before its closing quote."
        )
        yield Mistake(file, line, problem, fix)


def _holds_rows(cell: str, delimiter: str, before: int, after: int, width: int) -> bool:
    """Whether a cell's lines make rows, with the cells that stand before and after it."""
    lines = cell.split("\n")
    # Whoever doubles the quotes inside a cell knows what a quote does.
    if '"' in cell or not lines[-1] or lines[-1].startswith(delimiter):
        return False
    between_cells = re.compile(re.escape(delimiter) + "(?! )")  # In prose, a space follows.
    first, *middle, last = (
        len(between_cells.findall(line)) for line in [lines[0], *filter(None, lines[1:])]
    )
    starts_a_row = before > 0 or first >= max(1, width - 1)
    return starts_a_row and all(middle) and last in (before, width - 1 - after)


def _rows(text: str, delimiter: str, file: str, mistakes: list[Mistake]) -> Iterator[Row]:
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
        yield Row(line, list(map(trimmed, cells)))


def trimmed(cell: str) -> str:
    """Strip a cell. Text of several lines may be code, whose indentation counts."""
    return cell if "\n" in cell.strip() else cell.strip()


def header_of(rows: Sequence[Row], columns: Collection[str]) -> tuple[tuple[int, int], int]:
    """Find the first row with the most known names, or else with several cells, and its rank."""
    known = set(map(plain_name, columns))
    ranked = [((0, 0), 0)]
    for place, (_, cells) in enumerate(rows[:_ROWS_SEARCHED]):
        named = len(known & set(map(_column, cells)))
        ranked.append(((named, 0 if named else min(2, _filled(cells))), place))
    return max(ranked, key=lambda entry: entry[0])


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _holds_data(cells: Sequence[str], header: Sequence[str]) -> bool:
    """An empty row does not, nor does a comment or the header once more."""
    is_comment = len(cells) == 1 < len(header) and cells[0].startswith("# ")
    return any(cells) and not is_comment and cells != header


def _stray_rows(above: Sequence[Row], header: Row, file: str) -> Iterator[Mistake]:
    """Report cases above the header, where sorting a sheet can move them. A title is no case."""
    for line, cells in reversed(above):
        if not any(cells):
            return
        if _filled(cells) > 1 and not cells[0].startswith("#"):
            fix = "Move it below the header, or if it is a title, put an empty row after it."
            yield Mistake(file, line, f"a row stands above the header on line {header.line}", fix)


def _other_headers(
    rows: Sequence[Row], header: Row, known: set[str], file: str
) -> Iterator[Mistake]:
    """The rows of a second table would be lost, or read under the wrong names."""
    for line, cells in rows:
        is_named = all(_column(cell) in known for cell in cells if cell)
        if is_named and len(set(cells) - {""}) > 1 and cells != header.cells:
            problem = f"a header that differs from the one on line {header.line}"
            yield Mistake(file, line, problem, "Give each table a file of its own.")


def _column(cell: str) -> str:
    return plain_name(cell[:_LONGEST_NAME]).partition(".")[0]


def _repeated_columns(header: Row, file: str) -> Iterator[Mistake]:
    for name, count in Counter(header.cells).items():
        if name and count > 1:
            fix = 'Rename one. For a list, number them: "must 1", "must 2".'
            yield Mistake(file, header.line, f'repeated column "{name}"', fix)


def _mapping(row: Row, header: Row, file: str, mistakes: list[Mistake]) -> Node:
    (line, cells), (header_line, names) = row, header
    if _TOTALS.fullmatch("\t".join(cells)):
        mistakes.append(Mistake(file, line, "a row of totals is no case", "Remove it."))
    if any(cells[len(names) :]):
        fix = "Put quotes around a cell that holds the delimiter, or name the column."
        mistakes.append(Mistake(file, line, "a row has more cells than the header", fix))
    fields: dict[str, Node] = {}
    for number, (name, text) in enumerate(zip(names, cells, strict=False), 1):
        if name and _FAILED_FORMULA.fullmatch(text):
            fix = f'Mend the formula, or write ="{text}" if it is text.'
            mistakes.append(Mistake(file, line, f'"{name}" is {text}', fix))
        if kept := _KEPT_AS_TEXT.fullmatch(text):
            text = kept[1]
        if name:
            fields[name] = Cell(text, file, line, bare=True, key=name, key_line=header_line)
        elif text:
            fix = "Name it, or remove it."
            mistakes.append(Mistake(file, header_line, f"column {number} has no name", fix))
    return Node(fields, file, line)

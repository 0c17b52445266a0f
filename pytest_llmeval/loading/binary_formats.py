"""Reads Excel workbooks and Parquet files. Where a text file has lines, these have rows."""

import datetime
import math
import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_llmeval.core.node import Mistake, Node, node_of
from pytest_llmeval.errors import MissingPackageError, suggestion
from pytest_llmeval.loading.limits import MAX_FILE_BYTES, MAX_FILE_VALUES
from pytest_llmeval.loading.tables import Row, header_of, trimmed
from pytest_llmeval.system.packages import import_optional

_CELL = re.compile(
    rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d+)"([^<>]*)(?<!/)>(.*?)</(?:\w+:)?c>', re.DOTALL
)
_VALUE = re.compile(rb"<(?:\w+:)?v>([^<]+)")
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >]")


def read_sheet(path: Path, file: str, sheet: Node | None, columns: Collection[str]) -> list[Row]:
    """Read the sheet of that name, or else the only one that has the table."""
    calamine = _library("python_calamine", "python-calamine", file)
    try:
        faults = list(_cells_without_value(path, file))
        with calamine.CalamineWorkbook.from_path(str(path)) as book:
            if sheet is not None and sheet.text() not in book.sheet_names:
                fix = suggestion(sheet.text(), book.sheet_names)
                raise sheet.mistake(f'no sheet "{sheet.value}" in {file}', fix)
            visible = calamine.SheetVisibleEnum.Visible
            shown = [each.name for each in book.sheets_metadata if each.visible == visible]
            names = [sheet.text()] if sheet else shown
            sheets = {name: _rows(book.get_sheet_by_name(name)) for name in names}
    except (OSError, zipfile.BadZipFile, calamine.CalamineError) as error:
        fix = "Save it again as .xlsx, with no password."
        raise Mistake(file, 1, f"not a workbook that can be read ({error})", fix) from None
    rows = _only_table(sheets, file, columns)
    for row, column, mistake in faults:
        if row <= len(rows) and not any(rows[row - 1].cells[column - 1 : column]):
            raise mistake
    return rows


def _only_table(sheets: dict[str, list[Row]], file: str, columns: Collection[str]) -> list[Row]:
    """Choose among the sheets. One with notes does not count, but a second table would be lost."""
    named = {name: header_of(rows, columns)[0][0] for name, rows in sheets.items() if rows}
    enough = min(2, max(named.values(), default=0))
    tables = [name for name in named if named[name] >= enough]
    if len(tables) > 1:
        fix = f'Take each with "cases_from": {{file: {Path(file).name}, rows: {tables[0]}}}.'
        raise Mistake(file, 1, f"the sheets {', '.join(tables)} each have a table", fix)
    return sheets[tables[0]] if tables else []


def _rows(sheet: Any) -> list[Row]:
    """Give a cell that is merged over several rows to each of them, but for the empty ones."""
    values = sheet.to_python(skip_empty_area=False)
    rows = [[trimmed(_text(cell)) for cell in row] for row in values]
    filled = list(map(any, rows))
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for below in range(top + 1, min(bottom + 1, len(rows))):
            if filled[below] and column < len(rows[top]):
                rows[below][column] = rows[top][column]
    return [Row(number, cells) for number, cells in enumerate(rows, 1)]


def _text(value: object) -> str:
    """Write a cell's value. Excel keeps 15 digits, and has no whole numbers."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.15G}"
    if isinstance(value, datetime.date):
        return value.isoformat()
    return str(value).replace("\r\n", "\n")


def _cells_without_value(path: Path, file: str) -> Iterator[tuple[int, int, Mistake]]:
    """Find formulas that failed or were never worked out, and refuse a workbook that is too large.

    calamine reads such a cell as empty, which would drop a check without a word.
    """
    with zipfile.ZipFile(path) as archive:
        parts = [part for part in archive.infolist() if part.filename.endswith(".xml")]
        if sum(part.file_size for part in parts) > 5 * MAX_FILE_BYTES:
            raise _too_large(file)
        for part in (part for part in parts if "worksheets/" in part.filename):
            height = width = 0
            for letters, digits, kind, content in _CELL.findall(archive.read(part)):
                row = int(digits)
                column = sum((c - ord("A") + 1) * 26**n for n, c in enumerate(reversed(letters)))
                height, width = max(height, row), max(width, column)
                if fault := _fault(f"{letters.decode()}{row}", kind, content):
                    yield row, column, Mistake(file, row, *fault)
            if height * width > MAX_FILE_VALUES:
                raise _too_large(file)


def _fault(place: str, kind: bytes, content: bytes) -> tuple[str, str] | None:
    value = _VALUE.search(content)
    if value and b't="e"' in kind:
        return f"{place} is {value[1].decode(errors='replace')}", "Mend the formula."
    if not value and _FORMULA.search(content) and b't="str"' not in kind:
        fix = "Open the workbook in a spreadsheet program, and save it."
        return f"the formula in {place} has no value", fix
    return None


def read_parquet(path: Path, file: str) -> Node:
    """Read the list of rows. Nested lists and structs stay as they are."""
    arrow, parquet = (_library(name, "pyarrow", file) for name in ("pyarrow", "pyarrow.parquet"))
    try:
        with parquet.ParquetFile(path) as table:
            facts = table.metadata
            size = sum(facts.row_group(n).total_byte_size for n in range(facts.num_row_groups))
            if facts.num_rows * facts.num_columns > MAX_FILE_VALUES or size > MAX_FILE_BYTES:
                raise _too_large(file)
            rows = table.read(use_threads=False).to_pylist(maps_as_pydicts="lossy")
    except (OSError, ValueError, arrow.ArrowException) as error:
        fix = "If it is in Git LFS, run: git lfs pull"
        raise Mistake(file, 1, f"not Parquet that can be read ({error})", fix) from None
    return Node([node_of(_plain(row), file, number) for number, row in enumerate(rows, 1)], file, 1)


def _plain(value: Any) -> object:
    if isinstance(value, dict):
        # pandas writes its index as a column.
        return {k: _plain(v) for k, v in value.items() if not str(k).startswith("__index_level_")}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, float) and math.isnan(value):
        return None
    # A column of whole numbers becomes one of floats in pandas, if a single value is missing.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _too_large(file: str) -> Mistake:
    limits = f"{MAX_FILE_VALUES:,} cells or {MAX_FILE_BYTES / 1e6:g} MB of values"
    return Mistake(file, 1, f"more than {limits}", "Split it.")


def _library(module: str, package: str, file: str) -> ModuleType:
    try:
        return import_optional(module, package, f"a {Path(file).suffix} file")
    except MissingPackageError as error:
        raise Mistake(file, 1, *str(error).split(". ", 1)) from None

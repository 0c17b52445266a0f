"""Reads CSV and TSV as spreadsheets save them: columns become keys, and cells become values."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any

from pytest_llmeval.core.limits import MAX_FILE_BYTES
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.registry import CaseKey
from pytest_llmeval.core.values import Names, unpacked
from pytest_llmeval.loading.diagnostics import misread_escapes
from pytest_llmeval.loading.yaml_format import read_yaml
from pytest_llmeval.system import lazy
from pytest_llmeval.system.text import plural

Row = tuple[int, list[str]]
"""The line that a row starts on, and its cells."""

_DELIMITERS = ",;\t|"
_ROWS_SEARCHED = 30
_LONGEST_NAME = 200
_CHANCE_LIKENESS = 20
"""In a data set with many cells of several lines, one in so many may look like rows by chance."""
_FAILED_FORMULA = lazy.pattern(r"#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|ERROR)!)")
_TOTALS = lazy.pattern(r"(grand )?totals?:?(\t[-+\d.,% ]*)+", re.IGNORECASE)
_KEPT_AS_TEXT = lazy.pattern(r'="([^"]*)"')

_OTHER_KEYS = {
    "content": CaseKey("content", str, "The text of a message."),
    "keywords": CaseKey("keywords", Names, "Of a persona's knowledge question.", "append"),
}
_OF_STRUCTURES = ("params", "extras", "json", "length")
"""The keys under which a cell such as `json.tags` may hold a list or a mapping."""
_UNKNOWN = CaseKey("", Any, "")
_BULLET = re.compile("^[-*\u2022] +")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d\d")
_SEPARATOR = re.compile("[;|\uff0c\uff1b\u3001]|,(?!\\d{3})")
_NUMBERED = re.compile(r"([a-z_]+?)[_.]?\d+")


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
    text: str,
    file: str,
    mistakes: list[Mistake],
    usual: str,
    columns: Collection[str],
    names: Sequence[str] = (),
) -> list[Node]:
    """Read delimited text as `read_rows` does. `usual` is the delimiter that its suffix names."""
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
    return read_rows(rows, file, mistakes, columns, names)


def read_rows(
    rows: Sequence[Row],
    file: str,
    mistakes: list[Mistake],
    columns: Collection[str],
    names: Sequence[str] = (),
) -> list[Node]:
    """Give a mapping for each row. An empty cell is null.

    The header is found by the `columns` that it may have. A table with none is given its `names`.
    """
    if names:
        return _without_header(rows, names, file, mistakes)
    if (place := header_of(rows, columns)[1]) >= len(rows):
        return []
    header = rows[place]
    mistakes += _stray_rows(rows[:place], header, file)
    mistakes += _other_headers(rows, header, set(map(plain_name, columns)), file)
    names = _names(header, file, mistakes)
    return [
        _mapping(row, names, header[0], file, mistakes)
        for row in rows[place + 1 :]
        if any(row[1]) and row[1] != header[1] and not _is_comment(row[1], len(header[1]))
    ]


def _without_header(
    rows: Sequence[Row], names: Sequence[str], file: str, mistakes: list[Mistake]
) -> list[Node]:
    header, kept = list(map(plain_name, names)), list[Node]()
    for line, cells in rows:
        if not any(cells) or _is_comment(cells, len(names)) or _is_header(cells, header):
            continue
        if len(cells) < len(names) or any(cells[len(names) :]):
            problem = f'a row has {plural(len(cells), "cell")}, but "columns" names {len(names)}'
            mistakes.append(Mistake(file, line, problem, "Name each column, in order."))
        elif not kept and _filled(cells) == 1 < len(names) - 1:
            fix = 'Remove it: with "columns", every row is a case.'
            mistakes.append(Mistake(file, line, "a row of one cell looks like a title", fix))
        else:
            kept.append(_mapping((line, cells), names, line, file, mistakes))
    return kept


def _is_header(cells: Sequence[str], names: Sequence[str]) -> bool:
    return all(
        plain_name(cell[:_LONGEST_NAME]) == name for cell, name in zip(cells, names, strict=False)
    )


def _merged_rows(rows: Sequence[Row], delimiter: str, file: str) -> Iterator[Mistake]:
    """Find a cell that has swallowed rows. People, and many programs, write quotes as text."""
    width = max((len(cells) for _, cells in rows[:_ROWS_SEARCHED]), default=0)
    long_cells = [
        (line, cells, place)
        for line, cells in rows
        for place, cell in enumerate(cells)
        if "\n" in cell
    ]
    suspects = [
        (line, cells)
        for line, cells, place in long_cells
        if _holds_rows(cells[place], delimiter, place, len(cells) - place - 1, width)
    ]
    if len(long_cells) > _CHANCE_LIKENESS * len(suspects):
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
        yield line, list(map(trimmed, cells))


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


def _is_comment(cells: Sequence[str], width: int) -> bool:
    return len(cells) == 1 < width and cells[0].startswith("# ")


def _stray_rows(above: Sequence[Row], header: Row, file: str) -> Iterator[Mistake]:
    """Report cases above the header, where sorting a sheet can move them. A title is no case."""
    for line, cells in reversed(above):
        if not any(cells):
            return
        if _filled(cells) > 1 and not cells[0].startswith("#"):
            fix = "Move it below the header, or if it is a title, put an empty row after it."
            yield Mistake(file, line, f"a row stands above the header on line {header[0]}", fix)


def _other_headers(
    rows: Sequence[Row], header: Row, known: set[str], file: str
) -> Iterator[Mistake]:
    """The rows of a second table would be lost, or read under the wrong names."""
    for line, cells in rows:
        is_named = all(_column(cell) in known for cell in cells if cell)
        if is_named and len(set(cells) - {""}) > 1 and cells != header[1]:
            problem = f"a header that differs from the one on line {header[0]}"
            yield Mistake(file, line, problem, "Give each table a file of its own.")


def _column(cell: str) -> str:
    return plain_name(cell[:_LONGEST_NAME]).partition(".")[0]


def _names(header: Row, file: str, mistakes: list[Mistake]) -> list[str]:
    seen: set[str] = set()
    for name in filter(None, header[1]):
        if name in seen:
            fix = 'Rename one. For a list, number them: "must 1", "must 2".'
            mistakes.append(Mistake(file, header[0], f'repeated column "{name}"', fix))
        seen.add(name)
    return header[1]


def _mapping(
    row: Row, names: Sequence[str], header_line: int, file: str, mistakes: list[Mistake]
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


def with_keys(
    rows: Iterable[Node], keys: Mapping[str, CaseKey], mistakes: list[Mistake]
) -> list[Node]:
    column = cache(partial(_key_of_column, keys=keys))
    return [row.with_value(_fields(row, column, keys, mistakes)) for row in rows]


def _declared(name: str, keys: Mapping[str, CaseKey]) -> CaseKey:
    return keys.get(name) or _OTHER_KEYS.get(name, _UNKNOWN)


def _fields(
    row: Node,
    column: Callable[[str], tuple[str, str]],
    keys: Mapping[str, CaseKey],
    mistakes: list[Mistake],
) -> dict[str, Node]:
    fields: dict[str, Node] = {}
    for name, cell in row.mapping().items():
        if not cell.value:
            continue
        key, inner = column(name)
        if inner:
            cell.key = inner
            value = structured(cell, {}, mistakes) if key in _OF_STRUCTURES else cell
            node = cell.with_value({inner: value})
            node.key = key
        else:
            cell.key = key
            node = structured(cell, keys, mistakes)
        fields[key] = _joined(fields[key], node, keys, mistakes) if key in fields else node
    return fields


def _key_of_column(name: str, keys: Mapping[str, CaseKey]) -> tuple[str, str]:
    """Find a column's key: `Must 2` is more of `must`, and `vars.City` is `City` in `vars`."""
    numbered = _NUMBERED.fullmatch(plain_name(name))
    if numbered and numbered[0] not in keys and _declared(numbered[1], keys).is_list:
        return numbered[1], ""
    outer, _, inner = name.partition(".")
    key = plain_name(outer)
    return key, plain_name(inner) if key == "params" else inner.strip()


def _joined(
    first: Node, second: Node, keys: Mapping[str, CaseKey], mistakes: list[Mistake]
) -> Node:
    if _declared(first.key, keys).is_list:
        return first.with_value([*first.items(), *second.items()])
    one, other = first.value, second.value
    if isinstance(one, dict) and isinstance(other, dict) and one.keys().isdisjoint(other):
        return first.with_value(one | other)
    mistakes.append(second.mistake(f'two columns give "{first.key}"', "Keep one."))
    return first


def structured(cell: Node, keys: Mapping[str, CaseKey], mistakes: list[Mistake]) -> Node:
    """What a cell means under its key. A mistake is noted, and the cell stays text."""
    text, key = str(cell.value).strip(), cell.key
    declared = _declared(key, keys)
    if _ROUNDED.fullmatch(text) and (key == "id" or declared.is_list):
        fix = f"Format the column as text, and type it again. If it is right, write {text.lower()}."
        mistakes.append(cell.mistake(f'"{key}" is {text}, as a spreadsheet rounds it', fix))
    if unpacked(declared.kind)[0] is str:
        return cell
    is_mapping = text.startswith("{") and not text.startswith(("{{", "{%")) and key != "targets"
    if is_mapping or (text.startswith("[") and text.endswith("]")):
        return _parsed(cell, text, mistakes)
    if key == "tags":
        return _listed(cell, re.split(r"[,;|\n]", text))
    if declared.forbids and _SEPARATOR.search(text) and "{{" not in text:
        # As one phrase it would hardly ever be found, and the check would always pass.
        fix = 'Write [one, two] for a list, or ["one, two"] for one phrase.'
        mistakes.append(cell.mistake(f'"{text}" in "{key}" may be a list', fix))
    return _listed(cell, text.split("\n")) if declared.merge == "append" and "\n" in text else cell


def _listed(cell: Node, parts: Iterable[str]) -> Node:
    items = (_BULLET.sub("", part.strip()) for part in parts)
    return cell.with_value([cell.with_value(item) for item in items if item])


def _parsed(cell: Node, text: str, mistakes: list[Mistake]) -> Node:
    inner: list[Mistake] = []
    try:
        documents = read_yaml(text, cell.file, inner, cell.key)
    except Mistake as mistake:
        fix = 'Write [one, "two, three"] or {key: value}. Text in brackets is ["[text]"].'
        mistakes.append(cell.mistake(f'"{cell.key}" is {mistake.problem}', fix))
        return cell
    inner += misread_escapes(text, documents)
    mistakes += (cell.mistake(found.problem, found.fix) for found in inner)
    if len(documents) > 1:
        mistakes.append(cell.mistake(f'"{cell.key}" holds several lists', "Join them."))
    for node in documents[0].walk():
        node.line = node.key_line = cell.line
    return cell.with_value(documents[0].value)

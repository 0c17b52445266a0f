"""JSON and JSON Lines to nodes. `json` parses them, and each value's line is found afterwards."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import repeat

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.loading.limits import MAX_DEPTH, too_deep

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_COMMENT = r"(?://|#)[^\n]*+|/\*(?s:.*?)\*/"
_LAST_COMMA = rf",(?=(?:\s|{_COMMENT})*+[\]}}])"
_UNCLOSED = r'(?P<unclosed>"|/\*)(?s:.*)'
_BESIDE_JSON = re.compile(rf"(?P<string>{_STRING})|{_COMMENT}|{_LAST_COMMA}|{_UNCLOSED}|[^\S \n]")
"""What people add to JSON. Strings are matched too, so that nothing is found inside them."""
_KEY_OR_VALUE = re.compile(rf"{_STRING}|[\[{{]|[\w.+-]+")
_BETWEEN_VALUES = re.compile(r"[\s,]*")


class _Number(str):
    """A number as it was typed, so that 1.10 does not become 1.1."""


_DECODER = json.JSONDecoder(
    object_pairs_hook=tuple,
    parse_float=_Number,
    parse_int=_Number,
    parse_constant=_Number,
    strict=False,  # Lets a string hold a tab.
)


def read_json(text: str, file: str, mistakes: list[Mistake], line: int = 1) -> list[Node]:
    """One node for each value. Comments and trailing commas are let through."""
    text = _BESIDE_JSON.sub(_as_json, text)
    values = []
    start = end = 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise _not_json(error, file, start, line) from None
        except RecursionError:
            raise too_deep(file, line) from None
        values.append(_Builder(file, _lines(text[start:end], line), mistakes).node(value))
    return values


def _as_json(found: re.Match[str]) -> str:
    """Blank out an addition. Cut the text short at an unclosed one, so that its line is named."""
    return found["string"] or found["unclosed"] or " " + "\n" * found[0].count("\n")


def _lines(text: str, line: int) -> Iterator[int]:
    """The line of each key and value, in the order in which they were typed."""
    if "\n" not in text:
        return repeat(line)
    rows = enumerate(text.split("\n"), line)
    return (number for number, row in rows for _ in _KEY_OR_VALUE.findall(row))


class _Builder:
    def __init__(self, file: str, lines: Iterator[int], mistakes: list[Mistake]) -> None:
        self._file = file
        self._lines = lines
        self._mistakes = mistakes

    def node(self, value: object, key: str = "", key_line: int = 0, depth: int = 0) -> Node:
        node = Node("", self._file, next(self._lines), key=key, key_line=key_line)
        if depth > MAX_DEPTH:
            raise too_deep(self._file, node.line)
        if isinstance(value, tuple):
            node.value = self._fields(value, depth + 1)
        elif isinstance(value, list):
            node.value = [self.node(item, key, 0, depth + 1) for item in value]
        else:
            node.value = str(value) if isinstance(value, str) else json.dumps(value)
            node.bare = type(value) is not str
        return node

    def _fields(self, pairs: tuple[tuple[str, object], ...], depth: int) -> dict[str, Node]:
        fields: dict[str, Node] = {}
        for key, value in pairs:
            line = next(self._lines)
            if key in fields:
                fix = f"It is also on line {fields[key].key_line}. Join the two."
                self._mistakes.append(Mistake(self._file, line, f'repeated key "{key}"', fix))
            fields.setdefault(key, self.node(value, key, line, depth))
        return fields


def _not_json(error: json.JSONDecodeError, file: str, start: int, first_line: int) -> Mistake:
    before, rest = error.doc[start : error.pos], error.doc[error.pos :]
    if not rest:
        before = before.rstrip()
    line = first_line + before.count("\n")
    if "escape" in error.msg:
        return Mistake(file, line, "not valid JSON: a bad escape", 'Write a backslash as "\\\\".')
    if error.msg.startswith("Unterminated"):
        fix = 'Close it, and write a line break as "\\n".'
        return Mistake(file, line, "not valid JSON: a quote is not closed", fix)
    found, fix = repr(rest.partition("\n")[0][:20]), ""
    if not rest:
        found, fix = "the end", "Close each bracket, and see whether the file was cut short."
    elif rest.startswith(("True", "False", "None")):
        fix = "JSON writes true, false and null."
    elif rest[0] in "'\u2018\u2019\u201c\u201d":
        fix = 'JSON takes only straight double quotes: ".'
    wanted = error.msg.lower()
    return Mistake(file, line, f"not valid JSON: {wanted}, but found {found}", fix)


def read_jsonl(text: str, file: str, mistakes: list[Mistake]) -> Node:
    """The list of rows. They may also be spread over lines, or stand in one list."""
    found: list[Mistake] = []
    try:
        values = read_json(text, file, found)
    except Mistake:
        if text.lstrip().partition("\n")[0].strip() in ("{", "["):
            raise
        values = _line_by_line(text, file, mistakes)
    else:
        mistakes += found
    return Node(values[0].items() if len(values) == 1 else values, file, 1)


def _line_by_line(text: str, file: str, mistakes: list[Mistake]) -> list[Node]:
    """Read each line alone, so that one broken row hides no other mistake."""
    values = []
    # Not splitlines(), which also breaks at characters that a JSON string may hold.
    for line, row in enumerate(text.split("\n"), 1):
        try:
            values += read_json(row, file, mistakes, line)
        except Mistake as mistake:
            fix = mistake.fix or "Each line holds one whole object."
            mistakes.append(Mistake(file, line, mistake.problem, fix))
    return values


def drop_nulls(document: Node, nullable: Collection[str] = ()) -> Node:
    """Drop the empty cells of rows. Exports from tables write them as null, and pandas as NaN.

    In a suite's cases, null under a `nullable` key stays, since it undoes a default.
    """
    if isinstance(document.value, list):
        rows, nullable = document.value, ()
    else:
        cases = document.fields.get("cases") or document.fields.get("test_cases")
        rows = cases.items() if cases else []
    for row in rows:
        for key, cell in list(row.fields.items()):
            if cell.bare and cell.value in ("null", "NaN") and key not in nullable:
                del row.fields[key]
    return document

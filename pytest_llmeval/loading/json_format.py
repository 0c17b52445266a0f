"""JSON and JSON Lines to nodes.

The standard parser gives no line numbers, so it reads only the strings.
"""

import json
import re
from collections.abc import Collection, Iterator

from pytest_llmeval.core.limits import MAX_DEPTH
from pytest_llmeval.core.node import Mistake, Node

_TOKEN = re.compile(
    r"""(?:\s+|(?://|\#)[^\n]*|/\*.*?\*/)*+
    ( "(?:[^"\\\n]++|\\[^\n])*+"
    | -?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?(?![\w.])
    | [\w.+-]+ | . | \Z )""",
    re.VERBOSE | re.DOTALL,
)
_BARE = re.compile(r"true|false|null|NaN|-?Infinity|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?", re.A)
_STRINGS = json.JSONDecoder(strict=False)  # Lets a string hold a tab.


def read_json(
    text: str,
    file: str,
    mistakes: list[Mistake],
    line: int = 1,
    nullable: Collection[str] = (),
    *,
    keep_nulls: bool = False,
) -> list[Node]:
    """One node for each value. Comments and trailing commas are let through."""
    values = list(_Parser(text, file, mistakes, line).values())
    for value in () if keep_nulls else values:
        if isinstance(value.value, list):
            for row in value.value:
                without_nulls(row)
        elif isinstance(value.value, dict):
            cases = value.value.get("cases") or value.value.get("test_cases")
            for row in cases.items() if cases else ():
                without_nulls(row, but=nullable)
    return values


def without_nulls(row: Node, but: Collection[str] = ()) -> Node:
    """Drop a row's empty cells. Exports from tables write them as null, and pandas as NaN."""
    if isinstance(row.value, dict):
        row.value = {
            key: item
            for key, item in row.value.items()
            if key in but or not (item.bare and item.value in ("null", "NaN"))
        }
    return row


class _Parser:
    def __init__(self, text: str, file: str, mistakes: list[Mistake], line: int) -> None:
        self._text = text
        self._tokens = _TOKEN.finditer(text)
        self._file = file
        self._mistakes = mistakes
        self._line = line
        self._at = 0

    def values(self) -> Iterator[Node]:
        while token := self._next():
            if token != ",":
                yield self._value(token, "", 0, depth=0)

    def _next(self) -> str:
        """The empty string at the end."""
        if (match := next(self._tokens, None)) is None or not match[1]:
            return ""
        self._line += self._text.count("\n", self._at, match.start(1))
        self._at = match.start(1)
        return match[1]

    def _value(self, token: str, key: str, key_line: int, depth: int) -> Node:
        line, bare = self._line, False
        if depth > MAX_DEPTH:
            raise Mistake(self._file, line, f"nested more than {MAX_DEPTH} deep", "Flatten it.")
        value: str | list[Node] | dict[str, Node]
        if token == "[":
            value = [self._value(first, key, 0, depth + 1) for first in self._items("]")]
        elif token == "{":
            value = self._object(depth + 1)
        elif _BARE.fullmatch(token):
            value, bare = token, True
        else:
            value = self._string(token, "a value")
        return Node(value, self._file, line, bare=bare, key=key, key_line=key_line)

    def _items(self, end: str) -> Iterator[str]:
        """The first token of each item. The caller reads the rest."""
        while (token := self._next()) != end:
            yield token
            if (token := self._next()) == end:
                return
            if token != ",":
                raise self._unexpected(token, f'"," or "{end}"')

    def _object(self, depth: int) -> dict[str, Node]:
        fields: dict[str, Node] = {}
        for token in self._items("}"):
            key, line = self._string(token, "a key in double quotes"), self._line
            if (token := self._next()) != ":":
                raise self._unexpected(token, '":"')
            node = self._value(self._next(), key, line, depth)
            if key in fields:
                fix = f"It is also on line {fields[key].key_line}. Join the two."
                self._mistakes.append(Mistake(self._file, line, f'repeated key "{key}"', fix))
            fields.setdefault(key, node)
        return fields

    def _string(self, token: str, wanted: str) -> str:
        if len(token) < 2 or token[0] != '"':
            raise self._unexpected(token, wanted)
        if "\\" not in token:
            return token[1:-1]
        try:
            return str(_STRINGS.decode(token))
        except json.JSONDecodeError:
            problem, fix = "not valid JSON: a bad escape", 'Write a backslash as "\\\\".'
            raise Mistake(self._file, self._line, problem, fix) from None

    def _unexpected(self, token: str, wanted: str) -> Mistake:
        found, fix = f"{token[:40]!r}", ""
        if not token:
            found, fix = "the end", "Close each bracket, and see whether the file was cut short."
        elif token == '"':
            found, fix = "a quote that is not closed", 'Close it, and write a line break as "\\n".'
        elif token in ("True", "False", "None"):
            fix = "JSON writes true, false and null."
        elif token in "'\u2018\u2019\u201c\u201d":
            fix = 'JSON takes only straight double quotes: ".'
        problem = f"not valid JSON: expected {wanted}, but found {found}"
        return Mistake(self._file, self._line, problem, fix)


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

"""YAML to nodes. It is built from the parser's events, so no tag can run code or retype text."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.loading.diagnostics import misread_plain
from pytest_llmeval.loading.limits import (
    MAX_ALIASED_CHARACTERS,
    MAX_ALIASED_VALUES,
    MAX_DEPTH,
    too_deep,
)

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_HARMLESS_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map"))}
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
_CAUSES = (
    (r"^ *(- +)*\t|^ *-\t", "The line is indented with a tab. Use spaces."),
    ("^[ -]*[\xa0\u3000]|:[\xa0\u3000]", "The line holds a no-break or wide space. Retype it."),
    (r"^(<{7}|={7}|>{7})", "Resolve the merge conflict."),
    ("(^|[-:,[{]) *[\u2018\u201c]", "Curly quotes do not quote. Use straight ones."),
)


def read_yaml(
    text: str, file: str, mistakes: list[Mistake], key: str = "", *, is_data: bool = False
) -> list[Node]:
    """One node for each document. The text of data is taken as it stands, with no doubts."""
    lines = _LINE_BREAK.split(text)
    try:
        return list(_Builder(text, lines, file, mistakes, is_data).documents(key))
    except yaml.MarkedYAMLError as error:
        raise _not_yaml(error, lines, file) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(0, text.find(chr(error.character)))) + 1
        problem = f"YAML cannot hold the character U+{error.character:04X}"
        raise Mistake(file, line, problem, "Write it as an escape in double quotes.") from None
    except (OverflowError, ValueError) as error:  # Without libyaml, a bad "\U" escape.
        line = text.count("\n", 0, max(0, text.find("\\U"))) + 1
        fix = "Put text with a backslash in single quotes."
        raise Mistake(file, line, f"not valid YAML: {error}", fix) from None


def _not_yaml(error: yaml.MarkedYAMLError, lines: list[str], file: str) -> Mistake:
    mark = error.problem_mark or error.context_mark
    line = mark.line + 1 if mark else 1
    problem = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    if "nesting depth" in problem:  # The parser's own limit, which it may meet first.
        return too_deep(file, line)
    if "escape" in problem or "hex" in problem:
        return Mistake(file, line, problem, "Put text with a backslash in single quotes.")
    # The parser often stops one line after the cause.
    for near in (line, line - 1):
        for pattern, fix in _CAUSES:
            if 0 < near <= len(lines) and re.search(pattern, lines[near - 1]):
                return Mistake(file, near, problem, fix)
    fix = 'Check the indentation, and put quotes around text that holds ": " or brackets.'
    return Mistake(file, line, problem, fix)


class _Extent(NamedTuple):
    """How large a value is once its aliases are written out."""

    values: int
    characters: int
    height: int


class _Builder:
    def __init__(
        self, text: str, lines: list[str], file: str, mistakes: list[Mistake], is_data: bool
    ) -> None:
        self._next: Any = _LOADER(text).get_event
        self._lines = lines
        self._file = file
        self._mistakes = mistakes
        self._is_data = is_data
        self._anchors: dict[str, Node] = {}
        self._extents: dict[Node, _Extent] = {}
        self._aliased_values = self._aliased_characters = 0

    def documents(self, key: str) -> Iterator[Node]:
        while (event := self._next()) is not None:
            if isinstance(event, yaml.DocumentStartEvent):
                document = self._node(self._next(), key, 0, depth=0)
                if not document.is_null:
                    yield document

    def _node(self, event: Any, key: str, key_line: int, depth: int) -> Node:
        node = Node("", self._file, event.start_mark.line + 1, key=key, key_line=key_line)
        if depth > MAX_DEPTH:
            raise too_deep(self._file, node.line)
        if type(event) is yaml.AliasEvent:
            self._fill_alias(node, str(event.anchor), depth)
            return node
        if event.tag not in _HARMLESS_TAGS:
            fix = 'Remove it, or put quotes around text that starts with "!".'
            self._mistakes.append(node.mistake(f'the YAML tag "{event.tag}" is not supported', fix))
        if type(event) is yaml.ScalarEvent:
            node.value = event.value
            node.bare = not event.style and event.tag is None
        elif type(event) is yaml.SequenceStartEvent:
            node.value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                node.value.append(self._node(item, key, 0, depth + 1))
        else:
            node.value = self._mapping(depth + 1)
        end = event.end_mark
        if node.bare and key and not self._is_data and end.line < len(self._lines):
            later = self._lines[node.line : end.line + 1]
            self._mistakes += misread_plain(node, self._lines[end.line], end.column, later)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._node(event, "", 0, depth)
            name = key.value if isinstance(key.value, str) else ""
            node = self._node(self._next(), name, key.line, depth)
            if not isinstance(key.value, str):
                fix = 'Put quotes around text that starts with "{{".'
                self._mistakes.append(key.mistake("a key is a list or a mapping", fix))
            elif name == "<<" and key.bare:
                for source in node.items():
                    for name, item in source.mapping().items():
                        merged.setdefault(name, item)
            elif name in own:
                fix = f"It is also on line {own[name].key_line}. Join the two."
                self._mistakes.append(key.mistake(f'repeated key "{name}"', fix))
            else:
                own[name] = node
        return merged | own if merged else own

    def _fill_alias(self, node: Node, anchor: str, depth: int) -> None:
        if anchor not in self._anchors:
            fix = f'Define &{anchor} first, or put quotes around text that starts with "*".'
            self._mistakes.append(node.mistake(f'unknown alias "*{anchor}"', fix))
            node.value = f"*{anchor}"
            return
        anchored = self._anchors[anchor]
        node.value, node.bare = anchored.value, anchored.bare
        extent = self._extents[node] = self._extent(anchored)
        if depth + extent.height > MAX_DEPTH:
            raise too_deep(self._file, node.line)
        self._aliased_values += extent.values
        self._aliased_characters += extent.characters
        for count, most, what in (
            (self._aliased_values, MAX_ALIASED_VALUES, "values"),
            (self._aliased_characters, MAX_ALIASED_CHARACTERS, "characters"),
        ):
            if count > most:
                fix = 'Use "defaults" for what cases share.'
                raise node.mistake(f"aliases expand to more than {most:,} {what}", fix)

    def _extent(self, node: Node) -> _Extent:
        if isinstance(node.value, str):
            return _Extent(1, len(node.value), 0)
        if node not in self._extents:
            inner = node.value if isinstance(node.value, list) else node.value.values()
            parts = [self._extent(part) for part in inner]
            self._extents[node] = _Extent(
                1 + len(node.fields) + sum(part.values for part in parts),
                sum(map(len, node.fields)) + sum(part.characters for part in parts),
                max((part.height + 1 for part in parts), default=0),
            )
        return self._extents[node]

"""YAML to nodes. It is built from the parser's events, so no tag can run code or retype text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import yaml

from pytest_llmeval.limits import MAX_ALIASED_VALUES, MAX_DEPTH
from pytest_llmeval.node import Mistake, Node

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_HARMLESS_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map"))}


def read_yaml(text: str, file: str, mistakes: list[Mistake]) -> list[Node]:
    """One node for each document."""
    try:
        return list(_Builder(text, file, mistakes).documents())
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = f"not valid YAML: {error.problem}"
        if error.context and error.context_mark:
            problem += f" ({error.context} from line {error.context_mark.line + 1})"
        fix = 'Check the indentation, and put quotes around text that holds ": " or brackets.'
        raise Mistake(file, mark.line + 1 if mark else 1, problem, fix) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(0, text.find(chr(error.character)))) + 1
        problem = f"YAML cannot hold the character U+{error.character:04X}"
        raise Mistake(file, line, problem, "Write it as an escape in double quotes.") from None


class _Builder:
    def __init__(self, text: str, file: str, mistakes: list[Mistake]) -> None:
        self._next: Any = _LOADER(text).get_event
        self._file = file
        self._mistakes = mistakes
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._values = 0
        self._aliased = 0

    def documents(self) -> Iterator[Node]:
        while (event := self._next()) is not None:
            if isinstance(event, yaml.DocumentStartEvent):
                document = self._node(self._next(), "", 0, depth=0)
                if not document.is_null:
                    yield document

    def _node(self, event: Any, key: str, key_line: int, depth: int) -> Node:
        line, kind = event.start_mark.line + 1, type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event.anchor, line, key, key_line)
        if event.tag not in _HARMLESS_TAGS:
            fix = 'Remove it, or put quotes around text that starts with "!".'
            raise Mistake(self._file, line, f'the YAML tag "{event.tag}" is not supported', fix)
        if depth > MAX_DEPTH:
            raise Mistake(self._file, line, f"nested more than {MAX_DEPTH} deep", "Flatten it.")
        values_before = self._values
        self._values += 1
        value: str | list[Node] | dict[str, Node]
        if kind is yaml.ScalarEvent:
            value = event.value
        elif kind is yaml.SequenceStartEvent:
            value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._node(item, key, 0, depth + 1))
        else:
            value = self._mapping(depth + 1)
        bare = kind is yaml.ScalarEvent and not event.style and event.tag is None
        node = Node(value, self._file, line, bare=bare, key=key, key_line=key_line)
        if event.anchor:
            self._anchors[event.anchor] = (node, self._values - values_before)
        return node

    def _mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._node(event, "", 0, depth)
            if not isinstance(key.value, str):
                fix = 'Put quotes around text that starts with "{{".'
                raise key.mistake("a key is a list or a mapping", fix)
            node = self._node(self._next(), key.value, key.line, depth)
            if key.value == "<<" and key.bare:
                for source in node.items():
                    merged = source.mapping() | merged
            elif key.value in own:
                fix = f"It is also on line {own[key.value].key_line}. Join the two."
                self._mistakes.append(key.mistake(f'repeated key "{key.value}"', fix))
            else:
                own[key.value] = node
        return merged | own if merged else own

    def _alias(self, anchor: str, line: int, key: str, key_line: int) -> Node:
        if anchor not in self._anchors:
            fix = f'Define &{anchor} first, or put quotes around text that starts with "*".'
            raise Mistake(self._file, line, f'unknown alias "*{anchor}"', fix)
        node, size = self._anchors[anchor]
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            problem = f"aliases expand to more than {MAX_ALIASED_VALUES:,} values"
            raise Mistake(self._file, line, problem, 'Use "defaults" for what cases share.')
        return Node(node.value, self._file, line, bare=node.bare, key=key, key_line=key_line)

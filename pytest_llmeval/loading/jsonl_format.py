"""JSON Lines to nodes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from pytest_llmeval.limits import MAX_DEPTH
from pytest_llmeval.node import Mistake, Node


class _Bare(str):
    """A number, as it was typed."""

    __slots__ = ()


_DECODER = json.JSONDecoder(
    object_pairs_hook=tuple, parse_int=_Bare, parse_float=_Bare, parse_constant=_Bare
)


def read_jsonl(text: str, file: str, mistakes: list[Mistake]) -> list[Node]:
    """One node: the list of rows."""
    return [Node(list(_rows(text, file, mistakes)), file, 1)]


def _rows(text: str, file: str, mistakes: list[Mistake]) -> Iterator[Node]:
    # Not splitlines(), which also breaks at characters that a JSON string may hold.
    for line, row in enumerate(text.split("\n"), 1):
        if not row.strip() or row.lstrip().startswith(("#", "//")):
            continue
        try:
            node = _node(_DECODER.decode(row), file, line, key="", depth=0)
        except json.JSONDecodeError as error:
            problem = f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
            mistakes.append(Mistake(file, line, problem, "Each line holds one whole object."))
        except RecursionError:
            mistakes.append(_too_deep(file, line))
        except Mistake as mistake:
            mistakes.append(mistake)
        else:
            if isinstance(node.value, dict):
                # Exports from tables write null for an empty cell.
                node.value = {key: item for key, item in node.value.items() if not item.is_null}
            yield node


def _node(value: Any, file: str, line: int, key: str, depth: int) -> Node:
    if depth > MAX_DEPTH:
        raise _too_deep(file, line)
    if isinstance(value, str):
        return Node(str(value), file, line, bare=isinstance(value, _Bare), key=key)
    if isinstance(value, list):
        return Node(
            [_node(item, file, line, key, depth + 1) for item in value], file, line, key=key
        )
    if not isinstance(value, tuple):
        return Node(json.dumps(value), file, line, bare=True, key=key)
    fields: dict[str, Node] = {}
    for name, item in value:
        if name in fields:
            raise Mistake(file, line, f'repeated key "{name}"', "Join the two.")
        fields[name] = _node(item, file, line, name, depth + 1)
    return Node(fields, file, line, key=key)


def _too_deep(file: str, line: int) -> Mistake:
    return Mistake(file, line, f"nested more than {MAX_DEPTH} deep", "Flatten it.")

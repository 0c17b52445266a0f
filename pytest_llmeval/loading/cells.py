"""A table's columns as keys, and its cells as text, lists or mappings."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.registry import CaseKey
from pytest_llmeval.core.values import Names, unpacked
from pytest_llmeval.loading.csv_format import plain_name
from pytest_llmeval.loading.diagnostics import Diagnostics
from pytest_llmeval.loading.yaml_format import read_yaml

_OTHER_KEYS = {
    "content": CaseKey("content", str, "The text of a message."),
    "keywords": CaseKey("keywords", Names, "Of a persona's knowledge question.", "append"),
}
_UNKNOWN = CaseKey("", Any, "")
_BULLET = re.compile("^[-*\u2022] +")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d\d")
_SEPARATOR = re.compile("[;|\uff0c\uff1b\u3001]|,(?!\\d{3})")
_NUMBERED = re.compile(r"([a-z_]+?)[_.]?\d+")


def with_keys(
    rows: Iterable[Node], keys: Mapping[str, CaseKey], diagnostics: Diagnostics
) -> list[Node]:
    column = cache(partial(_column, keys=keys))
    return [row.with_value(_fields(row, column, keys, diagnostics)) for row in rows]


def _declared(name: str, keys: Mapping[str, CaseKey]) -> CaseKey:
    return keys.get(name) or _OTHER_KEYS.get(name, _UNKNOWN)


def _fields(
    row: Node,
    column: Callable[[str], tuple[str, str]],
    keys: Mapping[str, CaseKey],
    diagnostics: Diagnostics,
) -> dict[str, Node]:
    fields: dict[str, Node] = {}
    for name, cell in row.mapping().items():
        if not cell.value:
            continue
        key, inner = column(name)
        if inner:
            cell.key = inner
            value = structured(cell, {}, diagnostics) if key in ("params", "extras") else cell
            node = cell.with_value({inner: value})
            node.key = key
        else:
            cell.key = key
            node = structured(cell, keys, diagnostics)
        fields[key] = _joined(fields[key], node, keys, diagnostics) if key in fields else node
    return fields


def _column(name: str, keys: Mapping[str, CaseKey]) -> tuple[str, str]:
    """Find a column's key: `Must 2` is more of `must`, and `vars.City` is `City` in `vars`."""
    numbered = _NUMBERED.fullmatch(plain_name(name))
    if numbered and numbered[0] not in keys and _declared(numbered[1], keys).is_list:
        return numbered[1], ""
    outer, _, inner = name.partition(".")
    key = plain_name(outer)
    return key, plain_name(inner) if key == "params" else inner.strip()


def _joined(
    first: Node, second: Node, keys: Mapping[str, CaseKey], diagnostics: Diagnostics
) -> Node:
    if _declared(first.key, keys).is_list:
        return first.with_value([*first.items(), *second.items()])
    one, other = first.value, second.value
    if isinstance(one, dict) and isinstance(other, dict) and one.keys().isdisjoint(other):
        return first.with_value(one | other)
    diagnostics.mistakes.append(second.mistake(f'two columns give "{first.key}"', "Keep one."))
    return first


def structured(cell: Node, keys: Mapping[str, CaseKey], diagnostics: Diagnostics) -> Node:
    """What a cell means under its key. A mistake is noted, and the cell stays text."""
    text, key = str(cell.value).strip(), cell.key
    declared = _declared(key, keys)
    if _ROUNDED.fullmatch(text) and (key == "id" or declared.is_list):
        fix = "Format the column as text, and type the number again."
        diagnostics.warnings.append(
            cell.mistake(f'"{key}" is {text}, as a spreadsheet rounds it', fix)
        )
    if unpacked(declared.kind)[0] is str:
        return cell
    is_mapping = text.startswith("{") and not text.startswith(("{{", "{%")) and key != "targets"
    if is_mapping or (text.startswith("[") and text.endswith("]")):
        return _parsed(cell, text, diagnostics)
    if key == "tags":
        return _listed(cell, re.split(r"[,;|\n]", text))
    if declared.forbids and _SEPARATOR.search(text) and "{{" not in text:
        # As one phrase it would hardly ever be found, and the check would always pass.
        fix = 'Write [one, two] for a list, or ["one, two"] for one phrase.'
        diagnostics.mistakes.append(cell.mistake(f'"{text}" in "{key}" may be a list', fix))
    return _listed(cell, text.split("\n")) if declared.merge == "append" and "\n" in text else cell


def _listed(cell: Node, parts: Iterable[str]) -> Node:
    items = (_BULLET.sub("", part.strip()) for part in parts)
    return cell.with_value([cell.with_value(item) for item in items if item])


def _parsed(cell: Node, text: str, diagnostics: Diagnostics) -> Node:
    inner = Diagnostics([], [])
    try:
        documents = read_yaml(text, cell.file, inner.mistakes, inner, key=cell.key)
    except Mistake as mistake:
        fix = 'Write [one, "two, three"] or {key: value}. Text in brackets is ["[text]"].'
        diagnostics.mistakes.append(cell.mistake(f'"{cell.key}" is {mistake.problem}', fix))
        return cell
    inner.look_at_escapes(text, documents)
    diagnostics.mistakes.extend(cell.mistake(found.problem, found.fix) for found in inner.mistakes)
    diagnostics.warnings.extend(cell.mistake(found.problem, found.fix) for found in inner.warnings)
    if len(documents) > 1:
        diagnostics.mistakes.append(cell.mistake(f'"{cell.key}" holds several lists', "Join them."))
    for node in documents[0].walk():
        node.line = node.key_line = cell.line
    return cell.with_value(documents[0].value)

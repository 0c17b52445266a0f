"""What the cells of a table mean: columns become a case's keys, and text a list or a mapping."""

import re
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import Any

from pytest_llmeval.core.check import CaseKey
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.values import Names, unpacked
from pytest_llmeval.loading.diagnostics import misread_escapes
from pytest_llmeval.loading.tables import plain_name
from pytest_llmeval.loading.yaml_format import read_yaml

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


def with_keys(
    rows: Iterable[Node], keys: Mapping[str, CaseKey], mistakes: list[Mistake]
) -> list[Node]:
    """Make a case of each row. An empty cell leaves its key out."""
    key_of = cache(partial(_key_of_column, keys=keys))
    cases = []
    for row in rows:
        fields: dict[str, Node] = {}
        for name, cell in row.fields.items():
            if cell.value:
                key, inner = key_of(name)
                node = _value(cell, key, inner, keys, mistakes)
                fields[key] = _joined(fields[key], node, keys, mistakes) if key in fields else node
        cases.append(row.with_value(fields))
    return cases


def _declared(name: str, keys: Mapping[str, CaseKey]) -> CaseKey:
    return keys.get(name) or _OTHER_KEYS.get(name, _UNKNOWN)


def _value(
    cell: Node, key: str, inner: str, keys: Mapping[str, CaseKey], mistakes: list[Mistake]
) -> Node:
    cell.key = inner or key
    if not inner:
        return structured(cell, keys, mistakes)
    value = structured(cell, {}, mistakes) if key in _OF_STRUCTURES else cell
    return cell.with_value({inner: value}).under(key)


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

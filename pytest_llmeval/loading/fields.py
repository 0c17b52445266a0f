"""Readers for the keys of a case that have a structure of their own."""

from __future__ import annotations

import re

import msgspec

from pytest_llmeval.core.case import Mark
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.request import Params

NULL_MEANS_UNSET = frozenset({"system", "category", "difficulty", "min_score", "xfail", "skip"})
"""With null, a case does without its default for these."""

# As marks, these would make pytest or a common plugin act on the case.
_RESERVED_TAGS = frozenset(
    {
        *("skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings"),
        *("timeout", "asyncio", "xdist_group"),
    }
)
_TAG = re.compile(r"[^\W_][\w.+/-]*")
# What fills the other rows of a "skip" column. As a reason, it would skip them all.
_MEANS_NO = re.compile(
    r"[\W_]*|0([.,]0)?|[nf]|n/?a|nan|null|none|nil|nein|non|falsch|faux|falso|onwaar|ложь|否|不",
    re.IGNORECASE,
)


def read_id(node: Node) -> str:
    text = node.text()
    if "::" in text or not text.isprintable() or text != text.strip():
        fix = 'pytest cannot select an id with "::", a line break, or a space at either end.'
        raise node.mistake(f"bad id {text!r}", fix)
    if "[" in text:
        raise node.mistake(f"bad id {text!r}", 'Use "(": pytest\'s --lf leaves out an id with "[".')
    return text


def read_tags(node: Node) -> tuple[str, ...]:
    for item in node.items():
        tag = item.text()
        if tag in _RESERVED_TAGS:
            fix = f'Use the key "{tag}".' if tag in ("skip", "xfail") else "Choose another."
            raise item.mistake(f'the tag "{tag}" is a mark that means something to pytest', fix)
        if not _TAG.fullmatch(tag):
            fix = "Tags are pytest marks: use letters, digits, - and _, and a list for several."
            raise item.mistake(f'bad tag "{tag}"', fix)
    return tuple(dict.fromkeys(node.texts()))


def read_params(node: Node) -> Params:
    values: dict[str, object] = {}
    for name, field in node.mapping(Params.__struct_fields__).items():
        if field.is_null:
            continue
        given = [item.as_typed() for item in field.items()] if name == "stop" else field.as_typed()
        if name in ("temperature", "top_p"):
            given = field.number(0)
        try:
            values[name] = getattr(msgspec.convert({name: given}, Params, strict=False), name)
        except msgspec.ValidationError as error:
            expected = str(error).partition(" - at ")[0].partition(", got")[0]
            fix = f"{expected.replace(' | null', '')}."
            raise field.mistake(f'"{name}" is {field.as_typed()!r}', fix) from None
    return msgspec.convert(values, Params)


def read_marks(node: Node) -> tuple[Mark, ...]:
    """`xfail` or `skip`: a reason, a flag, a mapping, or a list of mappings."""
    if node.as_flag() is False:
        return ()
    return tuple(_read_mark(item, node.key) for item in node.items())


def _read_mark(node: Node, key: str) -> Mark:
    unexplained = f"marked {key}"
    if not isinstance(node.value, dict):
        if _MEANS_NO.fullmatch(node.text().strip()):
            fix = "Write false for no, and true or a reason for yes."
            raise node.mistake(f'"{key}" is "{node.value}"', fix)
        return Mark(unexplained if node.as_flag() else node.text())
    fields = node.mapping(
        ("reason", "models", "strict") if key == "xfail" else ("reason", "models")
    )
    if "models" in fields and not fields["models"].items():
        raise fields["models"].mistake('"models" is empty', "Name some, or remove it to mean all.")
    return Mark(
        fields["reason"].text() if "reason" in fields else unexplained,
        fields["models"].texts() if "models" in fields else (),
        fields["strict"].flag() if "strict" in fields else False,
    )

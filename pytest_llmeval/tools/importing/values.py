"""Values as promptfoo sees them: typed by YAML 1.2, and printed by JavaScript."""

from __future__ import annotations

import json
import re
from decimal import Decimal
from typing import Any

from pytest_llmeval.core.node import Node, as_written

_NUMBER = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d{1,2})?", re.ASCII)
_OTHER_BASE = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+")
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}


def value_of(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: value_of(item) for key, item in node.value.items()}
    if isinstance(node.value, list):
        return [value_of(item) for item in node.value]
    if not node.bare or len(text := node.value) > 100:
        return node.value
    if _OTHER_BASE.fullmatch(text):
        return int(text, 0)
    if _NUMBER.fullmatch(text):
        return int(number) if (number := float(text)).is_integer() else number
    is_spelt_so = text in (text.lower(), text.upper(), text.title())
    return _CONSTANTS.get(text.lower(), text) if is_spelt_so else text


def text_of(value: Any) -> str:
    if isinstance(value, dict):
        return "[object Object]"
    if isinstance(value, list):
        return ",".join("" if item is None else text_of(item) for item in value)
    if isinstance(value, float):
        return f"{Decimal(repr(value)):{'f' if abs(value) >= 1e-6 else 'e'}}"
    return str(as_written(value))


def json_of(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def present(node: Node) -> dict[str, Node]:
    """The keys of a mapping that have a value."""
    return {} if node.is_null else {k: n for k, n in node.mapping().items() if not n.is_null}


def slug(text: str, longest: int = 48) -> str:
    name = "-".join(re.findall(r"[^\W_]+", text[:1000].lower()))
    return name if len(name) <= longest else name[: longest + 1].rsplit("-", 1)[0][:longest]

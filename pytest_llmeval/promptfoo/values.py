"""Values as promptfoo reads and prints them, which is by JavaScript's rules."""

import json
import re
from collections.abc import Callable, Collection
from decimal import Decimal
from typing import Any

from pytest_llmeval.core.node import Node, as_written

ENVIRONMENT = re.compile(r"\{\{\s*env\.(\w+)\s*\}\}")

_NUMBER = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d{1,2})?", re.ASCII)
_OTHER_BASE = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+")
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_LONGEST_NUMBER = 100


def value_of(node: Node) -> Any:
    if not isinstance(node.value, str):
        return node.plain(value_of)
    text = node.value
    if not node.bare or len(text) > _LONGEST_NUMBER:
        return text
    if _OTHER_BASE.fullmatch(text):
        return int(text, 0)
    if _NUMBER.fullmatch(text):
        number = float(text)
        return int(number) if number.is_integer() else number
    is_spelt_so = text in (text.lower(), text.upper(), text.title())
    return _CONSTANTS.get(text.lower(), text) if is_spelt_so else text


def present(node: Node) -> dict[str, Node]:
    """The keys of a mapping that have a value."""
    return {} if node.is_null else {k: n for k, n in node.mapping().items() if not n.is_null}


def map_text(value: Any, change: Callable[[str], Any]) -> Any:
    """A copy in which `change` has rewritten each text."""
    if isinstance(value, dict):
        return {key: map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def text_of(value: Any) -> str:
    """What `String(value)` gives."""
    if isinstance(value, dict):
        return "[object Object]"
    if isinstance(value, list):
        return ",".join("" if item is None else text_of(item) for item in value)
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f" if abs(value) >= 1e-6 else "e")
    return str(as_written(value))


def json_of(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def text_or_json(value: object) -> str:
    return value if isinstance(value, str) else json_of(value)


def parsed(text: str, otherwise: Any = None) -> Any:
    """The value of a text that is JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return otherwise


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(m, dict) and "role" in m for m in value)


def names_only(text: str, variables: Collection[str]) -> bool:
    """Whether a text names only these vars. Other braces are text, as in a sample of code."""
    return all(name in variables for name in re.findall(r"\{\{-?\s*(\w*)", text))

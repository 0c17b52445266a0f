"""`vars`: filling in a case's text with sandboxed Jinja2."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from pytest_llmeval.errors import describe, suggestion
from pytest_llmeval.node import Mistake, Node

if TYPE_CHECKING:
    from jinja2 import Environment, Template

_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_SINGLE_BRACES = re.compile(r"(?<![{$\\^_}A-Za-z0-9])\{([^\W\d]\w+)\}(?!\})")
_DOUBLE_BRACES = re.compile(r"\{\{\s*([^\W\d]\w*)\s*\}\}")


class Variables:
    """A case's `vars`. A case with none has no templates, so braces are plain text."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._values = {name: _value(node) for name, node in nodes.items()}

    def __bool__(self) -> bool:
        return bool(self._values)

    def render(self, node: Node) -> str:
        source = node.value
        assert isinstance(source, str)
        if not self._values or ("{{" not in source and "{%" not in source):
            return source
        try:
            return _compile(source).render(self._values)
        except Exception as error:  # A template can raise whatever Python can.
            raise self._mistake(node, error) from None

    def _mistake(self, node: Node, error: Exception) -> Mistake:
        if undefined := re.fullmatch(r"'(\w+)' is undefined", str(error)):
            name = undefined[1]
            return node.mistake(f'undefined variable "{name}"', suggestion(name, self._values))
        fix = "For literal braces, wrap them in {% raw %} and {% endraw %}."
        return node.mistake(f'the template of "{node.key}" fails ({describe(error)})', fix)

    def unfilled(self, node: Node) -> Iterator[Mistake]:
        """What looks like a placeholder, outside code, but will reach the model as it stands."""
        if not isinstance(node.value, str) or "{" not in node.value:
            return
        prose = _CODE.sub("", node.value)
        patterns = [_SINGLE_BRACES] if self._values else [_SINGLE_BRACES, _DOUBLE_BRACES]
        found = {match[0]: match[1] for pattern in patterns for match in pattern.finditer(prose)}
        for written, name in found.items():
            fix = f'Write {{{{ {name} }}}} and set it in "vars", or put `backticks` around it.'
            yield node.mistake(f"unfilled placeholder {written}", fix)


def _value(node: Node) -> Any:
    """A number or flag where it would print as it was typed, and otherwise the text."""
    if isinstance(node.value, dict):
        return {key: _value(item) for key, item in node.value.items()}
    if isinstance(node.value, list):
        return [_value(item) for item in node.value]
    value = node.data()
    return value if str(_as_typed(value)) == node.value else node.value


def _as_typed(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    return "null" if value is None else value


@lru_cache(maxsize=512)
def _compile(source: str) -> Template:
    return _environment().from_string(source)


@cache
def _environment() -> Environment:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    return ImmutableSandboxedEnvironment(
        undefined=StrictUndefined, keep_trailing_newline=True, finalize=_as_typed
    )

"""`vars`: filling in a case's text with sandboxed Jinja2."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pytest_llmeval.core.node import Mistake, Node, as_written
from pytest_llmeval.errors import describe, suggestion
from pytest_llmeval.loading.budget import FileRefused, OverLimit, TemplateBudget

_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_SINGLE_BRACES = re.compile(r"(?<![{$\\^_}A-Za-z0-9])\{([^\W\d]\w+)\}(?!\})")
_DOUBLE_BRACES = re.compile(r"\{\{\s*([^\W\d]\w*)\s*\}\}")
_PLAIN_VARIABLE = re.compile(r"(?<!\{)\{\{ *([A-Za-z_][A-Za-z0-9_]*) *\}\}")
_NEEDS_JINJA = re.compile(r"\{[{%#]|\r")


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


class Variables:
    """A case's `vars`. A case with none has no templates, so braces are plain text."""

    def __init__(self, nodes: Mapping[str, Node], budget: TemplateBudget) -> None:
        self._values = {name: _value(node) for name, node in nodes.items()}
        self._budget = budget

    def __bool__(self) -> bool:
        return bool(self._values)

    @property
    def names(self) -> Collection[str]:
        return self._values.keys()

    @property
    def values(self) -> dict[str, Any]:
        return self._values

    def render(self, node: Node) -> str:
        source = node.value
        assert isinstance(source, str)
        if not self._values or node.verbatim or not is_template(source):
            return source
        try:
            self._budget.start()
            self._budget.finish(output := self._render(source))
        except OverLimit as error:
            problem = f'the template of "{node.key}" {error}'
            raise FileRefused(node.mistake(problem, "Make it smaller.")) from None
        except Exception as error:  # A template can raise whatever Python can.
            raise self._mistake(node, error) from None
        return output

    def _render(self, source: str) -> str:
        """Fill in a template. One that only names variables skips Jinja2, which is far slower."""
        parts = _PLAIN_VARIABLE.split(source)
        names = parts[1::2]
        if any(map(_NEEDS_JINJA.search, parts[::2])) or not all(map(self._is_scalar, names)):
            from pytest_llmeval.loading import sandbox

            return sandbox.render(source, self._values, self._budget)
        parts[1::2] = [str(as_written(self._values[name])) for name in names]
        self._budget.expect(sum(map(len, parts)))
        return "".join(parts)

    def _is_scalar(self, name: str) -> bool:
        return name in self._values and not isinstance(self._values[name], list | dict)

    def _mistake(self, node: Node, error: Exception) -> Mistake:
        if undefined := re.fullmatch(r"'(\w+)' is undefined", str(error)):
            name = undefined[1]
            return node.mistake(f'undefined variable "{name}"', suggestion(name, self._values))
        fix = "For literal braces, wrap them in {% raw %} and {% endraw %}."
        return node.mistake(f'the template of "{node.key}" fails ({describe(error)})', fix)

    def unfilled(self, node: Node) -> Iterator[Mistake]:
        """What looks like a placeholder, outside code, but will reach the model as it stands."""
        if not isinstance(node.value, str) or node.verbatim or "{" not in node.value:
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
    return value if str(as_written(value)) == node.value else node.value

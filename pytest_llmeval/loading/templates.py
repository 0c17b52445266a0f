"""`vars`: filling in a case's text with sandboxed Jinja2."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from pytest_llmeval.core.node import Mistake, Node, as_written
from pytest_llmeval.errors import describe, suggestion
from pytest_llmeval.loading.budget import FileRefused, OverLimit, TemplateBudget
from pytest_llmeval.loading.diagnostics import RAW_BLOCK
from pytest_llmeval.loading.typed_text import TypedText, Unclear

_PLAIN_VARIABLE = re.compile(r"(?<!\{)\{\{ *([A-Za-z_][A-Za-z0-9_]*) *\}\}")
_NEEDS_JINJA = re.compile(r"\{[{%#]|\r")


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


class Variables:
    """A case's `vars`. A case with none has no templates, so braces are plain text."""

    def __init__(self, nodes: Mapping[str, Node], budget: TemplateBudget | None = None) -> None:
        self._values = {name: _value(node) for name, node in nodes.items()}
        self._budget = budget or TemplateBudget()
        self._printed: list[tuple[Any, str]] = []
        self._nodes = nodes

    def __bool__(self) -> bool:
        return bool(self._values)

    @property
    def names(self) -> Collection[str]:
        return self._values.keys()

    @property
    def values(self) -> dict[str, Any]:
        return self._values

    def evaluate(self, node: Node, takes: Callable[[Any], bool]) -> Any:
        """Fill in a template. If it prints only a list or mapping that `takes`, give that."""
        text = self.render(node)
        if len(self._printed) == 1:
            value, printed = self._printed[0]
            if text.strip() == printed and takes(value):
                return value
        return text

    def render(self, node: Node) -> str:
        source, self._printed = node.value, []
        assert isinstance(source, str)
        if node.verbatim or not is_template(source):
            return source
        if not self._values:
            return RAW_BLOCK.sub(r"\1", source)
        try:
            self._budget.start()
            self._budget.finish(output := self._render(source))
        except OverLimit as error:
            problem = f'the template of "{node.key}" {error}'
            raise FileRefused(node.mistake(problem, "Make it smaller.")) from None
        except Exception as error:  # A template can raise whatever Python can.
            raise self._mistake(node, error) from None
        return output

    def render_file(self, node: Node) -> str:
        """Fill in a template that is a whole file, so that a mistake has a line of its own."""
        try:
            return self.render(node)
        except Mistake as mistake:
            line = getattr(mistake.__context__, "lineno", 1)
            if name := re.fullmatch(r'undefined variable "(\w+)"', mistake.problem):
                use = re.search(rf"\{{[{{%][^}}]*?\b{name[1]}\b", node.text())
                line = 1 + node.text().count("\n", 0, use.end() if use else 0)
            raise Mistake(mistake.file, line, mistake.problem, mistake.fix) from None

    def _render(self, source: str) -> str:
        """Fill in a template. One that only names variables skips Jinja2, which is far slower."""
        parts = _PLAIN_VARIABLE.split(source)
        names = parts[1::2]
        if any(map(_NEEDS_JINJA.search, parts[::2])) or not all(map(self._is_scalar, names)):
            from pytest_llmeval.loading import sandbox

            return sandbox.render(source, self._for_jinja, self._budget, self._printed)
        parts[1::2] = [str(as_written(self._values[name])) for name in names]
        self._budget.expect(sum(map(len, parts)))
        return "".join(parts)

    @cached_property
    def _for_jinja(self) -> dict[str, Any]:
        return {name: _value(node, TypedText) for name, node in self._nodes.items()}

    def _is_scalar(self, name: str) -> bool:
        return name in self._values and not isinstance(self._values[name], list | dict)

    def _mistake(self, node: Node, error: Exception) -> Mistake:
        if isinstance(error, Unclear):
            return error.as_mistake(node)
        if undefined := re.fullmatch(r"'(\w+)' is undefined", str(error)):
            name = undefined[1]
            return node.mistake(f'undefined variable "{name}"', suggestion(name, self._values))
        fix = "For literal braces, wrap them in {% raw %} and {% endraw %}."
        return node.mistake(f'the template of "{node.key}" fails ({describe(error)})', fix)


class Condition:
    """A template expression that is true or false of a row. What a row lacks is false."""

    def __init__(self, node: Node, names: Collection[str], budget: TemplateBudget) -> None:
        expression = re.sub(r"(?s)\A\{\{(.*)\}\}\Z", r"\1", node.text().strip())
        self._source = f"{{% if ({expression}) %}}1{{% endif %}}"
        self._node = node
        self._budget = budget
        from pytest_llmeval.loading import sandbox

        with self._explained():
            used = sandbox.names_in(self._source)
        for name in sorted(used.difference(names)):
            fix = f"{suggestion(name, names)[:200]} Put quotes around text."
            raise node.mistake(f'no column "{name}", which "{node.key}" names', fix)

    def holds(self, values: Mapping[str, Any]) -> bool:
        from jinja2 import UndefinedError

        from pytest_llmeval.loading import sandbox

        with self._explained(), suppress(UndefinedError):
            self._budget.start()
            text = sandbox.render(self._source, values, self._budget, strict=False)
            self._budget.finish(text)
            return bool(text)
        return False

    @contextmanager
    def _explained(self) -> Iterator[None]:
        node = self._node
        try:
            yield
        except OverLimit as error:
            raise FileRefused(node.mistake(f'"{node.key}" {error}', "Make it smaller.")) from None
        except Unclear as error:
            raise error.as_mistake(node) from None
        except Exception as error:  # A template can raise whatever Python can.
            fix = 'Write an expression, such as: level == "info" and rating < 3.'
            if isinstance(error, TypeError):
                fix = "For a number that is kept as text, write: NAME | float."
            raise node.mistake(f'"{node.key}" fails ({describe(error)})', fix) from None


def _value(node: Node, typed: Callable[[str], str] = str) -> Any:
    """A number or flag where it would print as it was typed, and otherwise the text."""
    if isinstance(node.value, dict):
        return {key: _value(item, typed) for key, item in node.value.items()}
    if isinstance(node.value, list):
        return [_value(item, typed) for item in node.value]
    if not node.bare:
        return node.value
    value = node.data()
    is_text = isinstance(value, str) or str(as_written(value)) != node.value
    return typed(node.value) if is_text else value

"""Fills in the templates of a case with its `vars`, or with the columns of a data set's row."""

import re
import time
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial
from typing import Any

from pytest_llmeval.core.node import Mistake, Node, as_written
from pytest_llmeval.errors import describe, suggestion
from pytest_llmeval.loading.limits import FileRefused, OverLimit, TemplateBudget, cap_characters
from pytest_llmeval.loading.typed_text import TypedText, Unclear

RAW_BLOCK = re.compile(r"\{% ?raw ?%\}((?:(?!\{% ?raw).)*?)\{% ?endraw ?%\}", re.DOTALL)
_PLAIN_VARIABLE = re.compile(r"(?<!\{)\{\{ *([A-Za-z_][A-Za-z0-9_]*) *\}\}")
_NEEDS_JINJA = re.compile(r"\{[{%#]|\r")


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


class Variables:
    """A case's `vars`. A case with none has no templates, so its braces are plain text."""

    def __init__(self, nodes: Mapping[str, Node], budget: TemplateBudget | None = None) -> None:
        self.values = {name: node.plain(_value) for name, node in nodes.items()}
        self._nodes = nodes
        self._budget = budget or TemplateBudget()

    def render(self, node: Node) -> str:
        return self.evaluate(node)[0]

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

    def evaluate(self, node: Node) -> tuple[str, Any]:
        """Give a template's text, and the list or mapping if it prints only that."""
        source = str(node.value)
        if node.verbatim or not is_template(source):
            return source, None
        if not self.values:
            return RAW_BLOCK.sub(r"\1", source), None
        try:
            started = time.thread_time()
            text, printed = self._filled(source)
            self._budget.spend(len(text), time.thread_time() - started)
        except Exception as error:  # A template can raise whatever Python can.
            if name := re.fullmatch(r"'(\w+)' is undefined", str(error)):
                fix = suggestion(name[1], self.values)
                raise node.mistake(f'undefined variable "{name[1]}"', fix) from None
            fix = "For literal braces, wrap them in {% raw %} and {% endraw %}."
            raise _explained(error, node, f'the template of "{node.key}"', fix) from None
        return text, printed

    def _filled(self, source: str) -> tuple[str, Any]:
        """A template that only names variables skips Jinja2, which is far slower."""
        parts = _PLAIN_VARIABLE.split(source)
        texts, names = parts[::2], parts[1::2]
        if any(map(_NEEDS_JINJA.search, texts)) or not all(map(self._is_scalar, names)):
            from pytest_llmeval.loading import sandbox

            return sandbox.render(source, self._for_jinja)
        parts[1::2] = [str(as_written(self.values[name])) for name in names]
        cap_characters(sum(map(len, parts)))
        return "".join(parts), None

    @cached_property
    def _for_jinja(self) -> dict[str, Any]:
        read = partial(_value, typed=TypedText)
        return {name: node.plain(read) for name, node in self._nodes.items()}

    def _is_scalar(self, name: str) -> bool:
        return name in self._nodes and isinstance(self._nodes[name].value, str)


class Condition:
    """A template expression that is true or false of a row. What a row lacks is false."""

    def __init__(self, node: Node, names: Collection[str], budget: TemplateBudget) -> None:
        from pytest_llmeval.loading import sandbox

        expression = re.sub(r"(?s)\A\{\{(.*)\}\}\Z", r"\1", node.text().strip())
        self._source = f"{{% if ({expression}) %}}1{{% endif %}}"
        self._node = node
        self._budget = budget
        try:
            unknown = sandbox.names_in(self._source).difference(names)
        except Exception as error:
            raise self._explained(error) from None
        if unknown:
            fix = f"{suggestion(min(unknown), names)[:200]} Put quotes around text."
            raise node.mistake(f'no column "{min(unknown)}", which "{node.key}" names', fix)

    def holds(self, values: Mapping[str, Any]) -> bool:
        from jinja2 import UndefinedError

        from pytest_llmeval.loading import sandbox

        try:
            started = time.thread_time()
            text, _ = sandbox.render(self._source, values, strict=False)
            self._budget.spend(len(text), time.thread_time() - started)
        except UndefinedError:
            return False
        except Exception as error:
            raise self._explained(error) from None
        return bool(text)

    def _explained(self, error: Exception) -> Exception:
        fix = 'Write an expression, such as: level == "info" and rating < 3.'
        if isinstance(error, TypeError):
            fix = "For a number that is kept as text, write: NAME | float."
        return _explained(error, self._node, f'"{self._node.key}"', fix)


def _explained(error: Exception, node: Node, subject: str, usual_fix: str) -> Exception:
    if isinstance(error, OverLimit):
        return FileRefused(node.mistake(f"{subject} {error}", "Make it smaller."))
    if isinstance(error, Unclear):
        problem, fix = error.args
        return node.mistake(f'"{node.key}" {problem}', fix)
    return node.mistake(f"{subject} fails ({describe(error)})", usual_fix)


def _value(node: Node, typed: Callable[[str], str] = str) -> Any:
    """A number or flag where it would print as it was typed, and otherwise the text."""
    if not node.bare:
        return node.value
    value = node.data()
    is_text = isinstance(value, str) or str(as_written(value)) != node.value
    return typed(str(node.value)) if is_text else value

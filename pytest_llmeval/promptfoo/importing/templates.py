"""Nunjucks templates. Jinja2 reads them alike, and where it would not, they are refused."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Environment, meta, nodes

from pytest_llmeval.core.node import Node
from pytest_llmeval.errors import describe
from pytest_llmeval.loading import sandbox
from pytest_llmeval.loading.limits import OverLimit
from pytest_llmeval.loading.templates import is_template
from pytest_llmeval.promptfoo.importing.sources import ImportLog
from pytest_llmeval.promptfoo.values import json_of, map_text, text_of

_SAME_FILTERS = "upper lower capitalize trim length join first last replace default d"
_SAME_SYNTAX = """Output TemplateData Name Const Getattr Getitem If For Assign CondExpr Filter
    And Or Not Compare Operand List Add Sub Test"""
_LONE_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*(\|\s*dump\s*)?\}\}")
_OPEN_TAG = re.compile(r"\{%[^%\n]*$|\{\{[^}\n]*$|\{#[^#\n]*$", re.MULTILINE)


class Scope:
    """The vars of one case. What it gives for the case is a template of ours."""

    def __init__(self, values: dict[str, Any], log: ImportLog) -> None:
        self.values = values
        self._log = log

    def render(self, source: str, node: Node) -> str:
        if not re.search(r"\{[{%#]", source):
            return source
        try:
            source, spelt = self._with_values_spelt_out(source)
            for name in sorted(_names(source) - self.values.keys() - spelt.keys()):
                self._log.note(node, f'the variable "{name}" is not set, so it is empty')
                self.values[name] = ""
            return sandbox.render(source, _guarded(self.values) | spelt)[0]
        except Exception as error:  # A template can raise whatever Python can.
            why = error if isinstance(error, _Differs | OverLimit) else f"fails ({describe(error)})"
            raise node.mistake(f"the template {why}", "Rewrite it for Jinja2.") from None

    def carry(self, source: str, node: Node) -> str:
        """The template itself if it means the same to us, and otherwise what it gives."""
        text = self.render(source, node)
        is_same = is_template(source) and not self._with_values_spelt_out(source)[1]
        return source if is_same else literal(text)

    def _with_values_spelt_out(self, source: str) -> tuple[str, dict[str, str]]:
        """Give a variable that Jinja2 would print otherwise a stand-in, which holds its text."""
        spelt: dict[str, str] = {}

        def spell(match: re.Match[str]) -> str:
            value = self.values.get(match[1])
            is_plain = not match[2] and not isinstance(value, list | float)
            if value is None or is_plain or (not match[2] and text_of(value) == str(value)):
                return match[0]
            name = f"_spelt{len(spelt)}"
            spelt[name] = json_of(value) if match[2] else text_of(value)
            return f"{{{{ {name} }}}}"

        if "endraw" in source:
            return source, spelt
        return _LONE_VARIABLE.sub(spell, source), spelt


def has_open_tag(source: str) -> bool:
    """Whether a tag is left open. promptfoo takes such a prompt as plain text."""
    return bool(_OPEN_TAG.search(source)) and "endraw" not in source


def literal(value: Any) -> Any:
    """Text, wherever it is in `value`, as a template that gives that text."""
    return _map_templates(value, lambda text: re.sub(r"\{+[%#]?|\r", _quoted, text))


def without_templates(value: Any) -> Any:
    """Give the text for a case with no vars, in which braces are text."""
    return _map_templates(value, lambda text: sandbox.render(text, {})[0])


def _quoted(match: re.Match[str]) -> str:
    is_harmless = match[0] == "{" and not match.string.startswith("\r", match.end())
    return "{" if is_harmless else f"{{{{ {match[0]!r} }}}}"


def _map_templates(value: Any, change: Callable[[str], str]) -> Any:
    return map_text(value, lambda text: change(text) if is_template(text) else text)


class _Differs(Exception):
    """A template means something else to us. The message completes "the template ..."."""


@lru_cache(maxsize=512)
def _names(source: str) -> frozenset[str]:
    """The variables that it needs."""
    tree = Environment().parse(source)
    optional = set()
    for part in tree.find_all(nodes.Node):
        if type(part).__name__ not in _SAME_SYNTAX.split():
            raise _Differs(f"has a part ({type(part).__name__}) that Jinja2 may read otherwise")
        if isinstance(part, nodes.Filter | nodes.Test):
            if part.name not in (*_SAME_FILTERS.split(), "defined", "undefined"):
                raise _Differs(f'uses "{part.name}", which Jinja2 lacks or applies otherwise')
            if part.name in ("default", "d", "defined", "undefined"):
                optional.add(getattr(part.node, "name", ""))
    names = meta.find_undeclared_variables(tree)
    if "env" in names and re.search(r"\benv[.\[]", source):
        raise _Differs("reads the environment, which is never copied")
    if special := names & {"_conversation", "null", "__evalId", "__evalStepId", "__repeatIndex"}:
        raise _Differs(f'uses "{min(special)}", which only promptfoo sets')
    return frozenset(names - optional)


def _printed(_: object) -> NoReturn:
    raise _Differs("prints a list, a mapping or a null, which Jinja2 spells otherwise")


def _truth(collection: Any) -> bool:
    if not len(collection):
        raise _Differs("tests an empty list or mapping, which is true only in Nunjucks")
    return True


class _List(list[Any]):
    __repr__ = _printed
    __bool__ = _truth


class _Mapping(dict[str, Any]):
    __repr__ = _printed
    __bool__ = _truth


class _Null:
    __repr__ = _printed

    def __bool__(self) -> bool:
        return False


def _guarded(value: Any) -> Any:
    if isinstance(value, dict):
        return _Mapping({key: _guarded(item) for key, item in value.items()})
    if isinstance(value, list):
        return _List(map(_guarded, value))
    return _Null() if value is None else value

"""Reads a trace: what a call came back with, and which tools a case names."""

import difflib
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import structs

from pytest_llmeval.checks.matchers import Matcher
from pytest_llmeval.core.check import Answer
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CaseSource
from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.core.text import view_of

_COUNTS = ("count", "total", "found")
_ABOUT_THE_SEARCH = {*_COUNTS, "query", "q", "status", "ok", "success", "took", "limit", "page"}


def calls_so_far(answer: Answer) -> list[ToolCall]:
    """List the tool calls of this turn and of the earlier ones."""
    return [call for reply in answer.replies for call in reply.tool_calls or ()]


def is_named(call: ToolCall, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(call.name, pattern) for pattern in patterns)


def decoded(value: Any) -> Any:
    """Parse a result that is JSON in text form, as many tools return it."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        found = view_of(value).json
        return found.value if found.place == "whole" else value
    return value


def failed(call: ToolCall) -> bool:
    result = decoded(call.result)
    return call.error is not None or (isinstance(result, dict) and bool(result.get("error")))


def found_nothing(call: ToolCall) -> bool:
    """Whether a call failed or came back empty. A result that the trace leaves out is not empty."""
    return failed(call) or (call.result is not None and _is_empty(decoded(call.result)))


def _is_empty(value: Any) -> bool:
    if isinstance(value, dict):
        if any(value.get(key) == 0 for key in _COUNTS):
            return True
        return all(_is_empty(part) for key, part in value.items() if key not in _ABOUT_THE_SEARCH)
    return not value and not isinstance(value, int | float)  # A balance of 0 is a finding.


def findings(call: ToolCall) -> list[str]:
    """The texts of a result, without the query that it may repeat."""
    result = None if failed(call) else decoded(call.result)
    if isinstance(result, dict):
        result = {key: part for key, part in result.items() if key not in ("query", "q")}
    return list(texts(result))


def texts(value: Any) -> Iterator[str]:
    """Each scalar inside a value."""
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts(part)
    elif value is not None:
        yield str(value)


def matches(matcher: Matcher, text: str, answer: Answer) -> bool:
    return matcher.find(structs.replace(answer, text=text)) is not None


def read_tool_names(node: Node, source: CaseSource) -> tuple[str, ...]:
    """Read the names of tools to watch, and refuse a near miss of one of the scripted `tools`."""
    if not node.items():
        raise node.mistake(f'"{node.key}" is empty', "Name a tool, or remove it.")
    scripted = source.fields["tools"].items() if "tools" in source.fields else []
    offered = [t.required("name").text() for t in scripted if isinstance(t.value, dict)]
    for item in node.items():
        name = item.text()
        refuse_commas(item)
        near = difflib.get_close_matches(name, offered, n=1, cutoff=0.85)
        if near and name not in offered and "*" not in name:
            raise item.mistake(f'unknown tool "{name}"', f'Did you mean "{near[0]}"?')
    return node.texts()


def refuse_commas(item: Node) -> None:
    if "," in (name := item.text()):
        raise item.mistake(f'"{name}" is no tool\'s name', "Write a list: [one, other].")

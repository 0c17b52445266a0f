"""Names of tools to watch for. A misspelt one is never called, so its check would always pass."""

from __future__ import annotations

import difflib

from pytest_llmeval.node import Node
from pytest_llmeval.registry import CheckSource


def read_tool_names(node: Node, source: CheckSource) -> tuple[str, ...]:
    """Only a case's scripted `tools` are known in advance."""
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

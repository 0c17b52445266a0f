"""The shapes that a document of cases may have."""

from __future__ import annotations

from pytest_llmeval.node import Mistake, Node

FILE_KEYS = ("suite", "defaults", "cases", "cases_from", "fields", "metrics", "persona")


def file_fields(document: Node, mistakes: list[Mistake]) -> dict[str, Node]:
    """Any shape, as the keys of a suite. With no source of cases it is empty."""
    if not isinstance(document.value, dict):
        return {"cases": _list_of_cases(document)}
    fields = document.value
    if "cases" not in fields and fields.keys() & {"prompt", "messages"}:
        raise document.mistake("a case stands outside any list", 'Put "- " before it.')
    unknown = [node.unknown_key(FILE_KEYS) for key, node in fields.items() if key not in FILE_KEYS]
    mistakes += unknown
    if fields.keys().isdisjoint(("cases", "cases_from", "persona")):
        if not unknown:
            fix = 'Add "cases": "suite" and "defaults" do not reach past a "---".'
            mistakes.append(document.mistake('no "cases"', fix))
        return {}
    if "fields" in fields and "cases_from" not in fields:
        fix = 'It says how to read the rows of "cases_from". Add that, or remove it.'
        mistakes.append(fields["fields"].mistake('"fields" has no "cases_from"', fix))
    if "cases" in fields:
        _list_of_cases(fields["cases"])
    return fields


def _list_of_cases(node: Node) -> Node:
    if not isinstance(node.value, list):
        raise node.mistake("the cases are not a list", 'Start each one with "- ".')
    return node

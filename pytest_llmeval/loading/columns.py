"""`fields`: the rows of a data set as cases, with no conversion."""

from __future__ import annotations

from collections.abc import Mapping

from pytest_llmeval.errors import suggestion
from pytest_llmeval.loading.templates import Variables
from pytest_llmeval.node import Mistake, Node


def as_case(row: Node, fields: Node) -> Node:
    """`fields` has a case's shape, with a column's name or a template for each value."""
    if not isinstance(row.value, dict):
        raise row.mistake("a row is not a mapping", '"fields" needs rows with named columns.')
    case = {key: _filled(node, row, row.value) for key, node in fields.mapping().items()}
    prompt = case.get("prompt")
    if prompt and isinstance(prompt.value, list):  # As in the "input" of OpenAI's evals.
        case["messages"] = case.pop("prompt")
    return row.with_value(case)


def _filled(node: Node, row: Node, columns: Mapping[str, Node]) -> Node:
    value: str | list[Node] | dict[str, Node]
    if isinstance(node.value, dict):
        value = {key: _filled(item, row, columns) for key, item in node.value.items()}
    elif isinstance(node.value, list):
        value = [_filled(item, row, columns) for item in node.value]
    elif "{{" in node.value or "{%" in node.value:
        try:
            value = Variables(columns).render(node)
        except Mistake as mistake:
            raise mistake.within(f"the row at {row.file}:{row.line}") from None
    else:
        column = _column(node, row, columns)
        return Node(column.value, row.file, column.line, bare=column.bare, key=node.key)
    return Node(value, row.file, row.line, key=node.key)


def _column(name: Node, row: Node, columns: Mapping[str, Node]) -> Node:
    """A dot reaches into a mapping, unless the column's own name has one."""
    if (path := name.text()) in columns:
        return columns[path]
    found = row
    for step in path.split("."):
        if not isinstance(found.value, dict) or step not in found.value:
            fix = f'{suggestion(path, columns)} A fixed value belongs in "defaults".'
            raise row.mistake(f'no column "{path}", which {name.file}:{name.line} names', fix)
        found = found.value[step]
    return found

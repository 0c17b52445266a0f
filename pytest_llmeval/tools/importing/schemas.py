"""A JSON Schema that promptfoo reads as draft 7, as one that means the same to us."""

from __future__ import annotations

from typing import Any

from pytest_llmeval.core.node import Node
from pytest_llmeval.tools.importing.regexes import python_regex

_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_HOLD_SCHEMAS = """items additionalItems additionalProperties contains propertyNames not if then
    else allOf anyOf oneOf"""
_NAME_SCHEMAS = "properties patternProperties definitions $defs dependencies"


def carried_schema(schema: Any, node: Node) -> Any:
    if not isinstance(schema, dict):
        raise node.mistake("the schema is not a mapping")
    old_keywords: set[str] = set()
    carried = _carried(schema, node, old_keywords)
    return {"$schema": _DRAFT_7} | carried if old_keywords else carried


def _carried(schema: Any, node: Node, old_keywords: set[str]) -> Any:
    if isinstance(schema, list):
        return [_carried(part, node, old_keywords) for part in schema]
    if not isinstance(schema, dict):
        return schema
    if "format" in schema:
        problem = f'the schema\'s "format: {schema["format"]}", which we do not enforce'
        raise node.mistake(problem, 'Write it as a "pattern".')
    carried = dict(schema)
    if carried.pop("nullable", False) and isinstance(schema.get("type"), str):
        carried["type"] = [schema["type"], "null"]
    for key, value in schema.items():
        if key == "dependencies" or (key == "items" and isinstance(value, list)):
            old_keywords.add(key)
        if key in _HOLD_SCHEMAS.split():
            carried[key] = _carried(value, node, old_keywords)
        elif key in _NAME_SCHEMAS.split() and isinstance(value, dict):
            carried[key] = {n: _carried(part, node, old_keywords) for n, part in value.items()}
        elif key == "pattern" and isinstance(value, str):
            if "\\p{" in value.lower() or "\\u{" in value:
                raise node.mistake(f"the pattern /{value}/", "Write it for Python's re.")
            carried[key] = python_regex(value, node)
    return carried

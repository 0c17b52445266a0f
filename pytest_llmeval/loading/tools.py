"""`tools`: what a model is offered, and what each call is scripted to return."""

from __future__ import annotations

import json
import re
from typing import Any

from pytest_llmeval.core.case import ScriptedTool, ToolOutcome
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.request import ToolDefinition
from pytest_llmeval.core.schema import MAPPING, Schema, mapping, some

_OUTCOME_KEYS = ("result", "error")
_NO_PARAMETERS = {"type": "object", "properties": {}}


def read_tools(node: Node) -> tuple[ScriptedTool, ...]:
    tools: dict[str, ScriptedTool] = {}
    for item in node.items():
        if not isinstance(item.value, dict):
            fix = 'It defines tools for the model. To check for a call, use "expect_tools".'
            raise item.mistake('an item of "tools" is not a mapping', fix)
        tool = _read_tool(item)
        if tools.setdefault(tool.offer.name, tool) is not tool:
            raise item.mistake(f'repeated tool "{tool.offer.name}"', "Rename one.")
    return tuple(tools.values())


def _read_tool(node: Node) -> ScriptedTool:
    fields = node.mapping(("name", "description", "parameters", "results", *_OUTCOME_KEYS))
    name = node.required("name").text()
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise fields["name"].mistake(f'bad tool name "{name}"', "Use letters, digits, _ and -.")
    schema = fields["parameters"].data() if "parameters" in fields else _NO_PARAMETERS
    if not isinstance(schema, dict) or schema.get("type") != "object":
        fix = "Give a JSON Schema: {type: object, properties: {...}}."
        raise fields["parameters"].mistake(f'bad "parameters" of the tool "{name}"', fix)
    if sum(key in fields for key in ("results", *_OUTCOME_KEYS)) != 1:
        fix = 'Give exactly one of "result", "error" and "results".'
        raise node.mistake(f'the tool "{name}" has no clear outcome', fix)
    if "results" in fields:
        outcomes = tuple(map(_read_listed_outcome, fields["results"].items()))
        if not outcomes:
            raise fields["results"].mistake('"results" is empty', "List what the tool returns.")
    else:
        outcomes = (_read_outcome(fields),)
    description = fields["description"].text() if "description" in fields else ""
    return ScriptedTool(ToolDefinition(name, description, json.dumps(schema)), outcomes)


def _read_listed_outcome(node: Node) -> ToolOutcome:
    fields = node.mapping(("when", *_OUTCOME_KEYS))
    if sum(key in fields for key in _OUTCOME_KEYS) != 1:
        raise node.mistake('an item of "results" is unclear', 'Give it "result" or "error".')
    return _read_outcome(fields)


def _read_outcome(fields: dict[str, Node]) -> ToolOutcome:
    when = fields["when"].mapping() if "when" in fields else {}
    return ToolOutcome(
        fields["result"].data() if "result" in fields else None,
        fields["error"].text() if "error" in fields else None,
        {name: value.data() for name, value in when.items()},
    )


def tools_schema() -> Schema:
    outcome = {"result": Any, "error": str}
    results = some(mapping(when=MAPPING, **outcome))
    return some(
        mapping("name", name=str, description=str, parameters=MAPPING, results=results, **outcome)
    )

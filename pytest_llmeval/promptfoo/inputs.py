"""Vars and prompts that a file of JavaScript or Python writes, while the cases are collected."""

import json
import re
import subprocess
import sys
from typing import Any

from pytest_llmeval.core.node import Node, node_of
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.promptfoo.models import as_text
from pytest_llmeval.promptfoo.scripts import (
    SECONDS,
    ScriptBroken,
    ScriptFile,
    ScriptRaised,
    Scripts,
)

FROM_SCRIPT = "from_script"
"""The key under which a var or a prompt names its script."""


def with_written_inputs(scripts: Scripts | None, fields: dict[str, Node]) -> dict[str, Node]:
    """Replace each `{from_script: ...}` by what it gives. With no `scripts`, none is run."""
    if "skip" in fields and isinstance(fields["skip"].value, str) and not fields["skip"].is_null:
        scripts = None
    fields, prompt = dict(fields), fields.get("prompt")
    given = fields["vars"].value if "vars" in fields else None
    nodes = dict(given) if isinstance(given, dict) else {}
    if not any(map(_names_script, [*nodes.values(), prompt])):
        return fields
    values = {name: node.data() for name, node in nodes.items()}
    for name, node in nodes.items():
        if _names_script(node):
            template = prompt.value if prompt and isinstance(prompt.value, str) else ""
            values[name] = _var(scripts, node, (name, template, values)) if scripts else "unwritten"
            nodes[name] = node_of(values[name], node.file, node.line, name)
            fields["vars"] = fields["vars"].with_value(nodes)
    if prompt and _names_script(prompt):
        fields["prompt"] = prompt.with_value("unwritten")
        if scripts:
            del fields["prompt"]
            fields["messages"] = _prompt(scripts, prompt, values)
    return fields


def _names_script(node: Node | None) -> bool:
    return node is not None and isinstance(node.value, dict) and FROM_SCRIPT in node.value


def _file(named: Node) -> ScriptFile:
    if not (file := ScriptFile.named_in(named.text())):
        raise named.mistake(f'"{named.value}" is no file of JavaScript or Python')
    return file


def _var(scripts: Scripts, node: Node, arguments: tuple[object, ...]) -> object:
    file = _file(named := node.mapping((FROM_SCRIPT,))[FROM_SCRIPT])
    try:
        given = scripts.call_file(file, "get_var", *arguments)
    except LLMEvalError as error:
        raise named.mistake(f"{file} gave no value", str(error)) from None
    if not isinstance(given, dict) or given.get("error") or not given.get("output"):
        raise named.mistake(f"{file} gave {given!r:.200}", 'Have it return {"output": TEXT}.')
    output = given["output"]
    return output.strip() if file.is_python and isinstance(output, str) else output


def _prompt(scripts: Scripts, prompt: Node, values: dict[str, Any]) -> Node:
    fields = prompt.mapping((FROM_SCRIPT, "config"))
    file = _file(named := fields[FROM_SCRIPT])
    config = fields["config"].data() if "config" in fields else {}
    context = {"vars": values, "provider": {"id": ""}, "config": config}
    try:
        if file.is_python and not file.name:
            written = _printed_by(scripts, file, context)
        else:
            written = scripts.call_file(file, "", context)
    except LLMEvalError as error:
        raise named.mistake(f"{file} gave no prompt", str(error)) from None
    if isinstance(written, dict) and "prompt" in written:
        if written.get("config"):
            raise named.mistake(f'{file} returns a "config"', 'Move that to "params".')
        written = written["prompt"]
    if written is None:
        raise named.mistake(f"{file} gave no prompt", "Have it return text, or a list of messages.")
    text = as_text(written)
    # promptfoo fills in what a script returns. Braces that name no var are text, as in a sample.
    names = re.findall(r"\{\{-?\s*(\w*)", text)
    is_template = bool(names) and all(name in values for name in names)
    return node_of(_messages(text), named.file, named.line, "messages", verbatim=not is_template)


def _messages(text: str) -> list[Any]:
    try:
        chat = json.loads(text)
    except (ValueError, RecursionError):
        chat = None
    is_chat = isinstance(chat, list) and any(isinstance(m, dict) and "role" in m for m in chat)
    return list(chat) if is_chat else [{"role": "user", "content": text}]


def _printed_by(scripts: Scripts, file: ScriptFile, context: object) -> str:
    """Run a Python prompt that names no function: it is a program, which prints the prompt."""
    command = [sys.executable, "-X", "utf8", str(scripts.path(file)), json.dumps(context)]
    try:
        done = subprocess.run(
            command, cwd=scripts.root, capture_output=True, timeout=SECONDS, encoding="utf-8"
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ScriptBroken(f"{type(error).__name__} while it ran.") from None
    if done.returncode:
        raise ScriptRaised(done.stderr.strip().rpartition("\n")[2])
    return done.stdout.removesuffix("\n")

"""Vars and prompts that a file of JavaScript or Python writes, while the cases are collected."""

from typing import Any

from pytest_llmeval.core.node import Node, node_of
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.promptfoo.scripts import ScriptFile, Scripts
from pytest_llmeval.promptfoo.values import is_chat, names_only, parsed, text_or_json

FROM_SCRIPT = "from_script"
"""The key under which a var or a prompt names its script."""


def with_written_inputs(scripts: Scripts | None, fields: dict[str, Node]) -> dict[str, Node]:
    """Replace each `{from_script: ...}` by what it gives. With no `scripts`, none is run."""
    if "skip" in fields and _is_skipped(fields["skip"]):
        scripts = None
    fields, prompt = dict(fields), fields.get("prompt")
    nodes = dict(fields["vars"].fields) if "vars" in fields else {}
    values = {name: node.data() for name, node in nodes.items()}
    for name, node in nodes.items():
        if FROM_SCRIPT in node.fields:
            template = prompt.value if prompt and isinstance(prompt.value, str) else ""
            values[name] = _var(scripts, node, (name, template, values)) if scripts else "unwritten"
            nodes[name] = node_of(values[name], node.file, node.line, name)
            fields["vars"] = fields["vars"].with_value(nodes)
    if prompt and FROM_SCRIPT in prompt.fields:
        fields["prompt"] = prompt.with_value("unwritten")
        if scripts:
            del fields["prompt"]
            fields["messages"] = _prompt(scripts, prompt, values)
    return fields


def _is_skipped(skip: Node) -> bool:
    """Whether it is so for every model. With `skip: false`, the case runs and needs its inputs."""
    return isinstance(skip.value, str) and not skip.is_null and skip.as_flag() is not False


def _file(named: Node) -> ScriptFile:
    file = ScriptFile.named_in(named.text())
    if not file:
        raise named.mistake(f'"{named.value}" is no file of JavaScript or Python')
    return file


def _var(scripts: Scripts, node: Node, arguments: tuple[object, ...]) -> object:
    named = node.mapping((FROM_SCRIPT,))[FROM_SCRIPT]
    file = _file(named)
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
    named = fields[FROM_SCRIPT]
    file = _file(named)
    config = fields["config"].data() if "config" in fields else {}
    context = {"vars": values, "provider": {"id": ""}, "config": config}
    try:
        if file.is_python and not file.name:
            written = scripts.printed_by(file, context)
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
    text = text_or_json(written)
    chat = parsed(text)
    messages = chat if is_chat(chat) else [{"role": "user", "content": text}]
    node = node_of(messages, named.file, named.line, "messages")
    if "{{" not in text or not names_only(text, values):  # Or else promptfoo fills it in.
        node.mark_verbatim()
    return node

"""`prompts`, and what each says in one case."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.loading.diagnostics import Diagnostics
from pytest_llmeval.loading.yaml_format import read_yaml
from pytest_llmeval.tools.importing.log import ImportLog, noting, unknown_keys
from pytest_llmeval.tools.importing.sources import DATA_SUFFIXES, Sources, names_a_file
from pytest_llmeval.tools.importing.templates import Scope, has_open_tag, literal
from pytest_llmeval.tools.importing.values import json_of, present, slug, value_of

_FILE = re.compile(
    r"exec:.*|\w+://\S+|\S*\.(txt|md|j2|jsonl?|ya?ml|csv|[cm]?[jt]s|py|rb|sh)(:[\w.]+)?|\S+/\*+"
)
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


class Prompt(Struct, frozen=True):
    name: str
    labels: tuple[str, ...]
    """What a test may choose it by."""
    text: str
    node: Node
    losses: tuple[Mistake, ...] = ()


def read_prompts(node: Node, sources: Sources, log: ImportLog) -> list[Prompt]:
    if isinstance(node.value, dict):  # Each key is a prompt, and its value the label.
        pairs = node.value.items()
        entries = [n.with_value({"raw": n.with_value(raw), "label": n}) for raw, n in pairs]
    else:
        entries = node.items()
    return [prompt for entry in entries for prompt in _read_entry(entry, sources, log)]


def _read_entry(entry: Node, sources: Sources, log: ImportLog) -> list[Prompt]:
    fields = present(entry) if isinstance(entry.value, dict) else {"raw": entry}
    labels = tuple(str(fields[key].value) for key in ("label", "id") if key in fields)
    name = slug(fields["label"].text()) if "label" in fields else ""
    losses = unknown_keys(entry.with_value(fields), ("id", "raw", "label", "config"))
    if "config" in fields:
        log.lose(fields["config"].mistake("a prompt's own config", 'Set "params" instead.'))
    with noting(losses):
        source = fields.get("raw") or entry.required("id")
        if not (names_a_file(source) or _FILE.fullmatch(source.text())):
            return [Prompt(name, labels, source.text(), source, tuple(losses))]
        found = [
            Prompt(name or slug(path.stem), labels, text, place, tuple(losses))
            for path in sources.paths(source)
            for place in [Node("", sources.display(path), 1)]
            for text in _texts(path, sources)
        ]
        if not found:
            raise source.mistake(f'no prompt in "{source.value}"')
        return found
    return [Prompt(name, labels, "TODO: write the prompt", entry, tuple(losses))]


def _texts(path: Path, sources: Sources) -> list[str]:
    text, suffix = sources.text(path), path.suffix.lower()
    if suffix == ".txt":
        return list(filter(None, map(str.strip, re.split(r"(?m)^[ \t]*---[ \t]*$", text))))
    if suffix == ".jsonl":
        return [line for line in text.split("\n") if line.strip()]
    if suffix in DATA_SUFFIXES:
        try:
            document = sources.document(path)
        except Mistake:  # It may be valid once its template is filled in.
            return [text]
        return [json_of(_with_files(document, sources))]
    if suffix not in (".md", ".j2"):
        raise Mistake(sources.display(path), 1, f'prompts are not read from "{suffix}" files')
    return [text]


def _with_files(node: Node, sources: Sources) -> Any:
    if isinstance(node.value, dict):
        return {key: _with_files(item, sources) for key, item in node.value.items()}
    if isinstance(node.value, list):
        return [_with_files(item, sources) for item in node.value]
    if not names_a_file(node):
        return value_of(node)
    path = sources.path(node)
    return value_of(sources.document(path)) if path.suffix in DATA_SUFFIXES else sources.text(path)


def said(source: str, node: Node, scope: Scope) -> dict[str, Any]:
    """The keys `prompt` and `system`, or `messages`."""
    if (data := _json(source)) is not None:
        if _is_chat(data):
            return _dialogue(data, node, lambda text: scope.carry(text, node))
        filled = json.dumps(_filled(data, node, scope), ensure_ascii=False, indent=2)
        return {"prompt": literal(filled)}
    if has_open_tag(source):
        return {"prompt": literal(source)}
    text = scope.render(source, node)
    if text.lstrip().startswith("- role:"):
        data = value_of(read_yaml(text, node.file, [], Diagnostics([], []))[0])
    if _is_chat(data := data or _json(text)):
        return _dialogue(data, node, literal)
    if not text.strip():
        raise node.mistake("the prompt is empty for some test", "Give it text.")
    return {"prompt": scope.carry(source, node)}


def _json(text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[", '"')) else None
    except (ValueError, RecursionError):
        return None


def _filled(data: Any, node: Node, scope: Scope) -> Any:
    if isinstance(data, dict):
        return {key: _filled(item, node, scope) for key, item in data.items()}
    if isinstance(data, list):
        return [_filled(item, node, scope) for item in data]
    return scope.render(data, node) if isinstance(data, str) else data


def _is_chat(data: Any) -> bool:
    return isinstance(data, list) and any(isinstance(m, dict) and "role" in m for m in data)


def _dialogue(turns: list[Any], node: Node, carry: Any) -> dict[str, Any]:
    messages = []
    for turn in turns:
        is_plain = isinstance(turn, dict) and turn.keys() == {"role", "content"}
        if not (is_plain and str(turn["role"]) in _ROLES and isinstance(turn["content"], str)):
            raise node.mistake("a chat message that is more than a role and text")
        messages.append({"role": _ROLES[turn["role"]], "content": carry(turn["content"])})
    roles = [message["role"] for message in messages]
    if roles[-1] != "user":
        raise node.mistake("a chat that does not end with the user's turn")
    if roles in (["user"], ["system", "user"]):
        return {"system" if m["role"] == "system" else "prompt": m["content"] for m in messages}
    return {"messages": messages}

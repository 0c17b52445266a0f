"""A config's `prompts`, and what one of them says for a test."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from pytest_llmeval.core.node import Mistake, Node, noting
from pytest_llmeval.loading.yaml_format import read_yaml
from pytest_llmeval.promptfoo.importing.sources import DATA_SUFFIXES, Sources, names_a_file, slug
from pytest_llmeval.promptfoo.importing.templates import Scope, has_open_tag, literal
from pytest_llmeval.promptfoo.importing.tests import stray_keys
from pytest_llmeval.promptfoo.inputs import FROM_SCRIPT
from pytest_llmeval.promptfoo.scripts import ScriptFile
from pytest_llmeval.promptfoo.values import is_chat, json_of, map_text, parsed, present, value_of

NO_PROMPT = "{{ prompt }}"
"""What promptfoo sends where a config has no prompts."""
UNWRITTEN = "TODO: write the prompt"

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
    script: dict[str, Any] = {}
    """For a prompt that code writes: what stands under a case's `prompt`."""
    file: Path | None = None
    """The file from which `{file: PATH}` would read exactly this text."""


def read_prompts(node: Node, sources: Sources) -> list[Prompt]:
    if isinstance(node.value, dict):  # Each key is a prompt, and its value the label.
        pairs = node.value.items()
        entries = [n.with_value({"raw": n.with_value(raw), "label": n}) for raw, n in pairs]
    else:
        entries = node.items()
    return [prompt for entry in entries for prompt in _read_entry(entry, sources)]


def _read_entry(entry: Node, sources: Sources) -> list[Prompt]:
    fields = present(entry) if isinstance(entry.value, dict) else {"raw": entry}
    labels = tuple(str(fields[key].value) for key in ("label", "id") if key in fields)
    name = slug(fields["label"].text()) if "label" in fields else ""
    losses = stray_keys(entry.with_value(fields), ("id", "raw", "label", "config"), sources.log)
    if "config" in fields:
        sources.log.lose(fields["config"].mistake("a prompt's own config", 'Set "params" instead.'))
    with noting(losses):
        source = fields.get("raw") or entry.required("id")
        prompt = Prompt(name, labels, source.text(), source, tuple(losses))
        if not (names_a_file(source) or _FILE.fullmatch(prompt.text)):
            return [prompt]
        file = ScriptFile.named_in(prompt.text)
        if not file or prompt.text.startswith("exec:"):
            return _from_files(prompt, sources)
        script = {FROM_SCRIPT: sources.script(source)}
        if "config" in fields:
            script["config"] = value_of(fields["config"])
        return [
            replace(prompt, name=name or slug(file.name or Path(file.path).stem), script=script)
        ]
    return [Prompt(name, labels, UNWRITTEN, entry, tuple(losses))]


def _from_files(named: Prompt, sources: Sources) -> list[Prompt]:
    found = []
    for path in sources.paths(named.node):
        name, place = named.name or slug(path.stem), Node("", sources.display(path), 1)
        for text in _texts(path, sources):
            own_file = path if text == sources.text(path).rstrip("\n") else None
            found.append(replace(named, name=name, text=text, node=place, file=own_file))
    if not found:
        raise named.node.mistake(f'no prompt in "{named.text}"')
    return found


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

        def with_file(node: Node) -> Any:
            return value_of(sources.content(node) if names_a_file(node) else node)

        return [json_of(document.plain(with_file))]
    if suffix not in (".md", ".j2"):
        raise Mistake(sources.display(path), 1, f'prompts are not read from "{suffix}" files')
    return [text]


def said(source: str, node: Node, scope: Scope) -> dict[str, Any]:
    """The keys `prompt` and `system`, or `messages`."""
    data = parsed(source)
    if is_chat(data):
        return _dialogue(data, node, lambda text: scope.carry(text, node))
    if isinstance(data, dict | list | str):
        filled = map_text(data, lambda text: scope.render(text, node))
        return {"prompt": literal(json.dumps(filled, ensure_ascii=False, indent=2))}
    if has_open_tag(source):
        return {"prompt": literal(source)}
    text = scope.render(source, node)
    data = parsed(text)
    if text.lstrip().startswith("- role:"):
        data = value_of(read_yaml(text, node.file, [], is_data=True)[0])
    if is_chat(data):
        return _dialogue(data, node, literal)
    if not text.strip():
        raise node.mistake("the prompt is empty for some test", "Give it text.")
    return {"prompt": scope.carry(source, node)}


def _dialogue(turns: list[Any], node: Node, carry: Callable[[str], str]) -> dict[str, Any]:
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

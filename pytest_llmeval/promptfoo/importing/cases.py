"""One test under one prompt, as cases."""

import json
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import Struct

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.loading.diagnostics import as_it_stands
from pytest_llmeval.loading.yaml_format import read_yaml
from pytest_llmeval.promptfoo.importing.assertions import JUDGED, LOCAL_OR_JUDGED, Reader
from pytest_llmeval.promptfoo.importing.grading import Grading
from pytest_llmeval.promptfoo.importing.listing import (
    UNKNOWN,
    combinations,
    label,
    scope_of,
    stray_keys,
    variables,
)
from pytest_llmeval.promptfoo.importing.providers import Providers
from pytest_llmeval.promptfoo.importing.sources import (
    DATA_SUFFIXES,
    ImportLog,
    Sources,
    json_of,
    names_a_file,
    noting,
    present,
    slug,
    value_of,
)
from pytest_llmeval.promptfoo.importing.templates import (
    Scope,
    has_open_tag,
    literal,
    without_templates,
)
from pytest_llmeval.promptfoo.inputs import FROM_SCRIPT
from pytest_llmeval.promptfoo.scripts import ScriptFile

NO_PROMPT = "{{ prompt }}"
"""What promptfoo sends where a config has no prompts."""

_FILE = re.compile(
    r"exec:.*|\w+://\S+|\S*\.(txt|md|j2|jsonl?|ya?ml|csv|[cm]?[jt]s|py|rb|sh)(:[\w.]+)?|\S+/\*+"
)
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}

_KEYS = ("description", "vars", "assert", "threshold", "options", "metadata", "prompts")
_KEYS_LOST = ("provider", "providers", "providerOutput", "assertScoringFunction")
_OPTIONS = (
    *("prefix", "suffix", "provider", "transform", "postprocess"),
    *("disableVarExpansion", "disableDefaultAsserts"),
)
_OPTIONS_LOST = ("transformVars", "storeOutputAs", "threshold", "factuality")
_IDLE_OPTIONS = ("runSerially", "disableConversationVar", "rubricPrompt")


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
    losses = stray_keys(entry.with_value(fields), ("id", "raw", "label", "config"), log)
    if "config" in fields:
        log.lose(fields["config"].mistake("a prompt's own config", 'Set "params" instead.'))
    with noting(losses):
        source = fields.get("raw") or entry.required("id")
        if not (names_a_file(source) or _FILE.fullmatch(source.text())):
            return [Prompt(name, labels, source.text(), source, tuple(losses))]
        if (file := ScriptFile.named_in(source.text())) and not source.text().startswith("exec:"):
            script: dict[str, Any] = {FROM_SCRIPT: sources.script(source)}
            script |= {"config": value_of(fields["config"])} if "config" in fields else {}
            name = name or slug(file.name or Path(file.path).stem)
            return [Prompt(name, labels, source.text(), source, tuple(losses), script)]
        found = [
            Prompt(
                name or slug(path.stem), labels, text, place, tuple(losses), file=file_of_its_own
            )
            for path in sources.paths(source)
            for place in [Node("", sources.display(path), 1)]
            for text in _texts(path, sources)
            for file_of_its_own in [path if text == sources.text(path).rstrip("\n") else None]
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
        data = value_of(read_yaml(text, node.file, [], is_data=True)[0])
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


def _keep_messages_as_they_stand(case: dict[str, Any], variables: dict[str, Any]) -> None:
    """Escape what the loader would take for a mistake, such as `{name}`. promptfoo sent it so."""
    places = [
        (case, "system"),
        (case, "prompt"),
        *((m, "content") for m in case.get("messages", ())),
    ]
    for holder, key in places:
        if isinstance(holder.get(key), str):
            holder[key] = as_it_stands(holder[key], variables)


class Draft(Struct):
    """A case before it has an id of its own."""

    name: str
    keys: dict[str, Any]
    losses: list[Mistake]
    node: Node


class Test:
    """One test. Its `layers` are `defaultTest`, a scenario's config if any, and the test itself."""

    def __init__(self, layers: Sequence[Node], sources: Sources, log: ImportLog) -> None:
        self.node = layers[-1]
        self.losses: list[Mistake] = []
        self.fields: dict[str, Node] = {}
        self.options: dict[str, Node] = {}
        self.metadata: dict[str, Any] = {}
        self.vars: dict[str, Node] = {}
        self.assertions: list[Node] = []
        self.names: list[str] = []
        for place, layer in enumerate(layers):
            with noting(self.losses):
                self._add(layer, sources, log, is_default=not place)

    def _add(self, layer: Node, sources: Sources, log: ImportLog, *, is_default: bool) -> None:
        self.losses += stray_keys(layer, (*_KEYS, *_KEYS_LOST), log)
        fields = present(layer)
        options = present(fields["options"]) if "options" in fields else {}
        self.losses += (n.mistake(f'a test\'s "{k}"') for k, n in fields.items() if k in _KEYS_LOST)
        for key in sorted(options.keys() - {*_OPTIONS, *_IDLE_OPTIONS}):
            loss = options[key].mistake(f'the option "{key}"')
            holds_checks = any(part.key == "assert" for part in options[key].walk())
            if holds_checks or get_close_matches(key, (*_OPTIONS, *_OPTIONS_LOST), 1, 0.7):
                self.losses.append(loss)
            else:  # promptfoo hands it to the provider, so it costs what a provider's option does.
                log.lose(loss)
        self.fields |= fields
        self.options |= options
        if "disableDefaultAsserts" in options and options["disableDefaultAsserts"].flag():
            self.assertions = []
        for item in fields["assert"].items() if "assert" in fields else ():
            with noting(self.losses):
                self.assertions += sources.included(item).items() if names_a_file(item) else [item]
        if "metadata" in fields:
            self.metadata |= {key: value_of(n) for key, n in fields["metadata"].mapping().items()}
        own = variables(fields["vars"], sources) if "vars" in fields else {}
        self.vars |= own
        if "assert" in own:
            self.losses.append(own["assert"].mistake('"assert" is under "vars"', "Indent it less."))
        if not is_default:
            # A list gives each of its cases a name later.
            texts = [label(node) for node in [*own.values()][:1] if isinstance(node.value, str)]
            self.names += [label(fields["description"])] if "description" in fields else texts

    def is_for(self, prompt: Prompt) -> bool:
        if "prompts" not in self.fields:
            return True
        return any(
            fnmatchcase(name, str(wanted.value)) or name.startswith(f"{wanted.value}:")
            for wanted in self.fields["prompts"].items()
            for name in prompt.labels
        )

    def option(self, key: str) -> str:
        return label(self.options[key]) if key in self.options else ""


class Drafter(Struct, frozen=True):
    sources: Sources
    log: ImportLog
    providers: Providers

    def drafts(self, test: Test, prompt: Prompt) -> Iterator[Draft]:
        losses = [*prompt.losses, *test.losses]
        rows: list[tuple[dict[str, Node], list[str]]] = [({}, [])]
        with noting(losses):
            expand = test.option("disableVarExpansion").lower() != "true"
            rows = combinations(test.vars, self.sources, expand=expand)
        for given, differences in rows:
            parts = [slug(" ".join(test.names)), *(slug(text, 24) for text in differences)]
            keys = self._keys(test, prompt, given, own := list(losses))
            yield Draft("-".join(filter(None, parts)), keys, own, test.node)

    def _keys(
        self, test: Test, prompt: Prompt, given: dict[str, Node], losses: list[Mistake]
    ) -> dict[str, Any]:
        scope = scope_of(given, self.sources, self.log, losses)
        dialogue: dict[str, Any] = {"prompt": "TODO: write the prompt"}
        checks: dict[str, Any] = {}
        with noting(losses):
            dialogue = self._dialogue(test, prompt, scope)
        with noting(losses):
            transform = test.options.get("transform") or test.options.get("postprocess")
            how = (transform, self.providers.give_json, "provider" in test.options)
            grading = Grading(Reader(self.sources, scope, self.log, *how), self.log, losses)
            checks = grading.keys(test.assertions, test.fields.get("threshold"))
            self._note_graders(test, losses)
        if not checks.keys() - {"min_score"} and not losses:
            checks = {"review": True}
        keys = dialogue | checks
        values = {
            name: {FROM_SCRIPT: self.sources.script(given[name])} if value is UNKNOWN else value
            for name, value in scope.values.items()
        }
        keys = keys | {"vars": values} if values else without_templates(keys)
        _keep_messages_as_they_stand(keys, values)
        if UNKNOWN in json_of(keys):
            losses.append(test.node.mistake("a var from code, where its value is needed to import"))
        metadata = test.metadata
        if "description" in test.fields:
            description = label(test.fields["description"])
            if slug(description) != slug(description, 1000):  # Else the id says it all.
                metadata = {"description": description} | metadata
        return keys | ({"metadata": metadata} if metadata else {})

    def _dialogue(self, test: Test, prompt: Prompt, scope: Scope) -> dict[str, Any]:
        text, prefix, suffix = prompt.text, test.option("prefix"), test.option("suffix")
        if prompt.script and (prefix or suffix):
            raise test.node.mistake("a prefix or suffix around a prompt that code writes")
        if prompt.script:
            return {"prompt": prompt.script}
        texts = (n for n, v in scope.values.items() if isinstance(v, str) and v.strip())
        if text is NO_PROMPT and "prompt" not in scope.values and (first := next(texts, "")):
            # The provider then reads the vars. A case needs a prompt, for the judge and reports.
            self.log.note(prompt.node, f'with no prompt, the var "{first}" stands for it')
            text = f"{{{{ {first} }}}}" if first.isidentifier() else literal(scope.values[first])
        return said(prefix + text + suffix, prompt.node, scope)

    def _note_graders(self, test: Test, losses: list[Mistake]) -> None:
        for node in (part for assertion in test.assertions for part in assertion.walk()):
            fields = node.value if isinstance(node.value, dict) else {}
            kind = str(fields["type"].value).removeprefix("not-") if "type" in fields else ""
            if kind.startswith("similar"):
                fix = 'Its threshold was chosen for another model than "embedding_model".'
                self.log.note(fields["type"], '"similar" now uses a local model', fix)
            elif kind in (*JUDGED, *LOCAL_OR_JUDGED):
                grader = fields.get("provider") or test.options.get("provider")
                self.providers.needs_judge |= kind in JUDGED or grader is not None
                if grader:
                    self.providers.add_judge(grader)
                if own_prompt := test.options.get("rubricPrompt"):
                    losses.append(own_prompt.mistake('the option "rubricPrompt"'))

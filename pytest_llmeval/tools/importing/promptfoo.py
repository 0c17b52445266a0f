"""A whole config, with its providers, as case files and settings.

Keys are never copied, and the environment is not read.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.settings.reading import url_problem
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.tools.importing.cases import Draft, Drafter, Prompt, Test, read_prompts
from pytest_llmeval.tools.importing.listing import MAX_CASES, read_scenarios, read_tests
from pytest_llmeval.tools.importing.sources import (
    DATA_SUFFIXES,
    ImportLog,
    Sources,
    names_a_file,
    noting,
    present,
    slug,
    unknown_keys,
    value_of,
)
from pytest_llmeval.tools.importing.suites import distinct, finished, suite_files

_ID = re.compile(
    r"(openai|anthropic|fireworks|openrouter|ollama|groq|togetherai|deepseek|mistral|xai)"
    r":(?:(?:chat|messages|responses):)?"
    r"(?!(?:embeddings?|completion|image|assistant|realtime|moderation|agents|claude-agent-sdk)\b)"
    r"([\w.:/@-]+)"
)
_SERVERS = {
    "ollama": ("http://localhost:11434/v1", None),
    "groq": ("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "togetherai": ("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    "deepseek": ("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "mistral": ("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "xai": ("https://api.x.ai/v1", "XAI_API_KEY"),
}
_PARAMS = {
    **{name: name for name in ("temperature", "top_p", "seed", "stop", "max_tokens")},
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens", "num_predict"), "max_tokens"),
    "stop_sequences": "stop",
}
_UNSET = "TODO-name-a-model"

_KEYS = (
    *("prompts", "providers", "targets", "tests", "defaultTest", "scenarios", "evaluateOptions"),
    *("description", "assertionTemplates", "definitions", "$defs", "$schema"),
)
_WITHOUT_EFFECT = (
    *("outputPath", "sharing", "writeLatestResults", "tags", "metadata", "env", "tracing"),
    "commandLineOptions",
)
_BESIDE_THE_CASES = ("derivedMetrics", "redteam")
_CODE = ("extensions", "nunjucksFilters")


class ImportedProvider(Struct, frozen=True):
    name: str
    table: dict[str, str]
    params: dict[str, Any]
    node: Node


class Providers:
    def __init__(self, sources: Sources, log: ImportLog) -> None:
        self._sources = sources
        self._log = log
        self._models: list[ImportedProvider] = []
        self._judge: ImportedProvider | None = None
        self.needs_judge = False

    def add_models(self, node: Node) -> None:
        losses: list[Mistake] = []
        for entry in node.items():
            with noting(losses):
                is_data = names_a_file(entry) and entry.text().endswith(DATA_SUFFIXES)
                for item in self._sources.included(entry).items() if is_data else [entry]:
                    with noting(losses):
                        self._models.append(self._read(item))
        for model in self._models:
            for name in model.params.keys() - self.params.keys():
                problem = f'"{name}" differs between providers, and our models share "params"'
                losses.append(model.node.mistake(problem, "Choose one value."))
        self._log.lose(*losses)

    @property
    def params(self) -> dict[str, Any]:
        """Those that all the models agree on."""
        first = self._models[0].params if self._models else {}
        return {k: v for k, v in first.items() if all(m.params.get(k) == v for m in self._models)}

    def add_judge(self, node: Node) -> None:
        try:
            judge = self._read(present(node).get("text", node) if _is_mapping(node) else node)
        except Mistake as mistake:
            self._log.lose(mistake)
            return
        self._judge = self._judge or judge
        if judge.table != self._judge.table:
            self._log.lose(node.mistake(f"a second grader: {self._judge.name} judges all cases"))

    def _read(self, node: Node) -> ImportedProvider:
        fields = present(node) if _is_mapping(node) else {"id": node}
        if "id" not in fields and len(fields) == 1:  # {ID: {config: ...}}
            [(key, options)] = fields.items()
            fields = present(options) | {"id": options.with_value(key)}
        given = node.with_value(fields).required("id")
        found = _ID.fullmatch(given.text())
        if not found and given.value != "echo":
            # Only its kind is named: the rest may be a URL with a key in it.
            problem = f'the provider "{re.split(r"[^A-Za-z0-9_-]", given.text())[0]}"'
            raise given.mistake(problem, 'Name a model, such as "python:" or "agent:".')
        if "transform" in fields:
            raise fields["transform"].mistake("a provider with a transform", 'Use "python:".')
        self._log.lose(*unknown_keys(node.with_value(fields), ("id", "label", "config", "delay")))
        table = {"spec": f"{found[1]}:{found[2]}" if found else "echo"}
        if found and found[1] in _SERVERS:
            url, variable = _SERVERS[found[1]]
            table = {"spec": f"openai:{found[2]}", "base_url": url}
            table |= {"api_key_env": variable} if variable else {}
        params = self._configure(present(fields["config"]) if "config" in fields else {}, table)
        name = slug(fields["label"].text() if "label" in fields else found[2] if found else "")
        is_plain = len(table) == 1 and ("label" not in fields or not found)
        name = table["spec"] if is_plain else name or "model"
        if not is_plain and any(model.name == name for model in self._models):
            name = f"{name}-{len(self._models) + 1}"
        return ImportedProvider(name, table, params, given)

    def _configure(self, config: dict[str, Node], table: dict[str, str]) -> dict[str, Any]:
        params = {}
        for key, field in config.items():
            if key in _PARAMS:
                params[_PARAMS[key]] = value_of(field)
            elif key == "apiBaseUrl":
                if "{{" in field.text() or url_problem(field.text()):
                    raise field.mistake('a provider whose "apiBaseUrl" is no plain URL')
                table["base_url"] = field.text()
            elif key in ("apiKey", "apiKeyEnvar"):
                name = r"([A-Z_][A-Z0-9_]*)" if key == "apiKeyEnvar" else r"\{\{ *env\.(\w+) *\}\}"
                if variable := re.fullmatch(name, str(field.value)):
                    table["api_key_env"] = variable[1]
                else:
                    fix = 'Put it in a variable, and name that in "api_key_env".'
                    self._log.note(field, "the key is not copied", fix)
            elif key in ("apiHost", "apiBaseUrlEnvar"):
                raise field.mistake(f'a provider with "{key}"', 'Name a model with "base_url".')
            else:
                self._log.lose(field.mistake(f'the provider\'s "{key}"'))
        return params

    @property
    def lacks_judge(self) -> bool:
        return self.needs_judge and self._judge is None

    def settings(self) -> str:
        """Write the settings of the models.

        With no model, the default would answer in its place, so a name is left that fails.
        """
        names = list(dict.fromkeys(model.name for model in self._models)) or [_UNSET]
        lines = [f"model = {_toml(names if names[1:] else names[0])}"]
        tables = {model.name: model.table for model in self._models}
        if judge := self._judge:
            name = judge.name if tables.get(judge.name, judge.table) == judge.table else "judge"
            lines.append(f"judge = {_toml(name)}")
            tables[name] = judge.table
        for name, table in tables.items():
            if table != {"spec": name}:
                lines += ["", f"[models.{name if name.isascii() else _toml(name)}]"]
                lines += (f"{key} = {_toml(value)}" for key, value in table.items())
        return "\n".join(lines) + "\n"


def _is_mapping(node: Node) -> bool:
    return isinstance(node.value, dict)


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


class Imported(Struct, frozen=True):
    files: dict[str, str]
    """By their paths within a folder of cases."""
    settings: str
    cases: int
    skipped: int
    losses: list[Mistake]
    notes: list[Mistake]


def import_config(path: Path, root: Path | None = None, name: str | None = None) -> Imported:
    """Import a config whose files must all be in `root`."""
    if not path.is_file():
        raise CaseFileError(f'no file "{path}". Name a promptfoo config, in YAML or JSON.')
    sources, log = Sources(path, root), ImportLog()
    config = sources.document(sources.folder / path.name, with_references=True)
    if not isinstance(config.value, dict) or not {"prompts", "tests"} & config.value.keys():
        raise config.mistake("not a promptfoo config", 'It has no "prompts" or "tests".')
    fields, providers = present(config), Providers(sources, log)
    common_losses = _top_level_losses(fields, log)
    if given := fields.get("providers") or fields.get("targets"):
        providers.add_models(given)
    else:
        log.lose(config.mistake('no "providers"', 'Name a model in the setting "model".'))
    prompts = read_prompts(fields["prompts"], sources, log) if "prompts" in fields else []
    prompts = prompts or [Prompt("", (), "{{ prompt }}", config)]
    unread: list[Mistake] = []
    tests = list(_tests(config, sources, unread, common_losses))
    for test in tests:
        if not any(map(test.is_for, prompts)):
            unread.append(test.fields["prompts"].mistake("a test that chooses no known prompt"))
    drafter, suites = Drafter(sources, log, providers), {}
    shared = _shared_keys(fields, providers, log)
    names = distinct(
        [p.name or slug(p.text, 32) or "prompt" for p in prompts], [p.text for p in prompts]
    )
    for prompt_name, prompt in zip(names, prompts, strict=True):
        drafts = [Draft("not-imported", {}, [loss], config) for loss in unread]
        for test in (test for test in tests if test.is_for(prompt)):
            drafts += drafter.drafts(test, prompt)
            if len(drafts) * len(prompts) > MAX_CASES:
                raise test.node.mistake(f"more than {MAX_CASES:,} cases", "Split the config.")
        for draft in drafts:
            draft.losses += common_losses
        if drafts:
            suites[prompt_name] = finished(drafts, shared, log)
    if providers.lacks_judge:
        log.note(config, '"llm-rubric" has no grader', 'Name one in the setting "judge".')
    cases = [case for suite in suites.values() for case in suite]
    name = slug(name or path.stem.replace("promptfooconfig", "")) or "promptfoo"
    about = str(fields["description"].value) if "description" in fields else ""
    files = suite_files(name, suites, f"{about}\nImported from {path.name}.")
    skipped = sum("skip" in case for case in cases)
    return Imported(files, providers.settings(), len(cases), skipped, log.losses, log.notes)


def _top_level_losses(fields: dict[str, Node], log: ImportLog) -> list[Mistake]:
    """Find the losses that may change any case, as a misspelt `defaultTest` does."""
    losses = []
    for key, node in fields.items():
        place = Node("", node.file, node.key_line)
        if key in _WITHOUT_EFFECT:
            log.note(place, f'"{key}" is left out')
        elif key in _BESIDE_THE_CASES:
            log.lose(place.mistake(f'"{key}"'))
        elif key in _CODE:
            losses.append(place.mistake(f'"{key}" is code, which is not run'))
        elif key not in _KEYS and not key.startswith(("x-", "_", ".")):
            losses.append(node.unknown_key(_KEYS))
    return losses


def _tests(
    config: Node, sources: Sources, unread: list[Mistake], common_losses: list[Mistake]
) -> Iterator[Test]:
    fields, default = present(config), config.with_value({})
    with noting(common_losses):
        default = sources.included(fields.get("defaultTest", default))
    own = read_tests(fields["tests"], sources, unread) if "tests" in fields else []
    stacks = [[test] for test in own]
    if "scenarios" in fields:
        stacks += read_scenarios(fields["scenarios"], sources, unread)
    if not stacks and not unread:
        stacks = [[config.with_value({})]]
    return (Test([default, *stack], sources) for stack in stacks)


def _shared_keys(fields: dict[str, Node], providers: Providers, log: ImportLog) -> dict[str, Any]:
    # promptfoo checks an empty answer like any other.
    keys: dict[str, Any] = {"allow_empty": True}
    if providers.params:
        keys["params"] = providers.params
    options = present(fields["evaluateOptions"]) if "evaluateOptions" in fields else {}
    for key, node in options.items():
        if key == "repeat":
            keys["repeat"] = value_of(node)
        else:
            log.note(node, f'"{key}" is left out')
    return keys

"""`providers` as our settings. Keys are never copied, and the environment is not read."""

from __future__ import annotations

import json
import re
from typing import Any

from msgspec import Struct

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.settings.secrets import url_problem
from pytest_llmeval.tools.importing.log import ImportLog, noting, unknown_keys
from pytest_llmeval.tools.importing.sources import DATA_SUFFIXES, Sources, names_a_file
from pytest_llmeval.tools.importing.values import present, slug, value_of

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

"""A config's providers as the settings of models. Keys are never copied."""

import json
import re
from typing import Any

from msgspec import Struct

from pytest_llmeval.core.node import Mistake, Node, noting
from pytest_llmeval.core.settings.reading import (
    agent_url_problem,
    body_problem,
    headers_problem,
    url_problem,
)
from pytest_llmeval.promptfoo.importing.sources import (
    DATA_SUFFIXES,
    ImportLog,
    Sources,
    names_a_file,
    slug,
)
from pytest_llmeval.promptfoo.scripts import ScriptFile
from pytest_llmeval.promptfoo.values import ENVIRONMENT, parsed, present, value_of

_ID = re.compile(
    r"(openai|anthropic|fireworks|openrouter|ollama|google|azure|azureopenai|bedrock"
    r"|groq|togetherai|deepseek|mistral|xai)"
    r":(?:(?:chat|messages|responses|converse|(?:(?<=ollama:)|(?<=bedrock:))completion):)?"
    r"(?!(?:embeddings?|completion|image|assistant|realtime|moderation|agents|claude-agent-sdk"
    r"|claude-code|codex-sdk|live|video|foundry-agent|kb|knowledge-base|chat:|messages:)\b)"
    r"([\w.:/@-]+)"
)
_OUR_KINDS = {"google": "gemini", "azureopenai": "azure"}
_SERVERS = {
    "groq": ("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "togetherai": ("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    "deepseek": ("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "mistral": ("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "xai": ("https://api.x.ai/v1", "XAI_API_KEY"),
}
_PARAMS = {
    **{name: name for name in ("temperature", "top_p", "seed", "stop", "max_tokens")},
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens", "num_predict"), "max_tokens"),
    **{"stop_sequences": "stop", "maxOutputTokens": "max_tokens", "topP": "top_p"},
}
_SENT_AS_THEY_ARE = (
    *("response_format", "reasoning", "reasoning_effort", "thinking"),
    *("frequency_penalty", "presence_penalty", "top_k"),
)
_WITHOUT_EFFECT = ("showThinking", "apiKeyRequired")
_HTTP_KEYS = (
    *("url", "method", "headers", "body", "transformResponse", "responseParser"),
    *("maxRetries", "responseTimeout", "timeout"),  # These change no answer, and are left out.
)
_PROMPT = re.compile(r"\{\{\s*prompt\s*\}\}")
_PATH = re.compile(r"json((?:\??\.\w+|(?:\?\.)?\[\d+\])*);?")
NO_MODEL = "TODO-name-a-model"

Table = dict[str, Any]


class _ImportedProvider(Struct, frozen=True):
    name: str
    table: Table
    params: Table


class Providers:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._log = sources.log
        self._models: list[_ImportedProvider] = []
        self._judge: _ImportedProvider | None = None
        self._give_json: list[bool] = []
        self.needs_judge = False

    def add_models(self, node: Node) -> None:
        losses: list[Mistake] = []
        for entry in node.items():
            with noting(losses):
                is_data = names_a_file(entry) and entry.text().endswith(DATA_SUFFIXES)
                for item in self._sources.included(entry).items() if is_data else [entry]:
                    with noting(losses):
                        self._give_json.append(_gives_json(_fields(item)))
                        self._models.append(self._read(item))
        if any(self._give_json) and not self.give_json:
            problem = "only some providers give their scripts parsed JSON, and here all give text"
            self._log.note(node, problem)
        self._log.lose(*losses)

    @property
    def give_json(self) -> bool:
        """Whether promptfoo would hand scripts the parsed value of each provider's answer."""
        return bool(self._give_json) and all(self._give_json)

    @property
    def params(self) -> Table:
        """Those that all the models agree on. The cases hold them."""
        first = self._models[0].params if self._models else {}
        return {k: v for k, v in first.items() if all(m.params.get(k) == v for m in self._models)}

    def add_judge(self, node: Node) -> None:
        try:
            node = present(node).get("text", node) if node.fields else node
            given = _fields(node)["id"]
            if _is_http(given.text()) or ScriptFile.named_in(given.text()):
                raise given.mistake("a grader that is no model", 'Name one in the setting "judge".')
            judge = self._read(node)
        except Mistake as mistake:
            self._log.lose(mistake)
            return
        self._judge = self._judge or judge
        if judge.table != self._judge.table:
            self._log.lose(node.mistake(f"a second grader: {self._judge.name} judges all cases"))

    def _read(self, node: Node) -> _ImportedProvider:
        fields = _fields(node)
        given, config = fields["id"], present(fields["config"]) if "config" in fields else {}
        if "transform" in fields:
            raise fields["transform"].mistake("a provider with a transform", 'Use "python:".')
        params: Table = {}
        if _is_http(given.text()):
            table, name = _agent_table(given, config, self._log), "http"
        elif script := self._script(given):
            table, name = {"spec": f"promptfoo:{script}"}, slug(script.rpartition("/")[2])
            if config:
                table["args"] = self._without_secrets(fields["config"])
        else:
            table, name = _api_table(given)
            params = self._configure(config, table)
            if table["spec"].startswith("bedrock:"):
                fix = "Set AWS_BEARER_TOKEN_BEDROCK and AWS_REGION, and check the model's id there."
                self._log.note(given, '"bedrock:" calls bedrock-mantle, with an API key', fix)
        self._log.lose(*node.with_value(fields).unknown_keys(("id", "label", "config", "delay")))
        if "label" in fields and table["spec"] != "echo":
            name = slug(fields["label"].text())
        elif len(table) == 1:
            name = table["spec"]
        return _ImportedProvider(name or "model", table, params)

    def _script(self, given: Node) -> str | None:
        text = given.text().removeprefix("python:")
        is_script = ScriptFile.named_in(text) and not text.startswith("exec:")
        return self._sources.script(given.with_value(text)) if is_script else None

    def _without_secrets(self, node: Node) -> Any:
        """Copy a script's config, with a variable in the place of each secret."""
        if isinstance(node.value, dict):
            return {key: self._without_secrets(item) for key, item in present(node).items()}
        if isinstance(node.value, list):
            return [self._without_secrets(item) for item in node.value if not item.is_null]
        if names_a_file(node):
            content = self._sources.content(node)
            is_text = isinstance(content.value, str)
            return value_of(content) if is_text else self._without_secrets(content)
        if body_problem({node.key: value_of(node)}) and not re.search(r"\{\{\s*env\.", node.value):
            return f"{{{{ env.{_variable_for(node, self._log)} }}}}"
        return value_of(node)

    def _configure(self, config: dict[str, Node], table: Table) -> Table:
        params = {}
        for key, field in config.items():
            if key in _PARAMS:
                params[_PARAMS[key]] = value_of(field)
            elif key in _SENT_AS_THEY_ARE and table["spec"] != "echo":
                table.setdefault("extra_body", {})[key] = value_of(self._sources.included(field))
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
            elif key == "apiHost" and table["spec"].startswith("azure:"):
                self._log.note(field, '"apiHost" is left out', "Set AZURE_OPENAI_ENDPOINT.")
            elif key == "region" and table["spec"].startswith("bedrock:"):
                self._log.note(field, '"region" is left out', "Set AWS_REGION.")
            elif key in ("apiHost", "apiBaseUrlEnvar"):
                raise field.mistake(f'a provider with "{key}"', 'Name a model with "base_url".')
            elif key not in _WITHOUT_EFFECT:
                self._log.lose(field.mistake(f'the provider\'s "{key}"'))
        return params

    @property
    def lacks_judge(self) -> bool:
        return self.needs_judge and self._judge is None

    def settings(self) -> str:
        """Write the settings of the models.

        With no model, the default would answer in its place, so a name is left that fails.
        """
        tables: dict[str, Table] = {}
        for model in self._models:
            own = {key: value for key, value in model.params.items() if key not in self.params}
            table = model.table | ({"params": own} if own else {})
            name = slug(model.name) if own and model.name == table["spec"] else model.name
            if name == table["spec"] and len(table) > 1:
                name += "-1"
            if tables.get(name, table) != table:
                name = f"{name}-{len(tables) + 1}"
            tables[name] = table
        names = list(tables) or [NO_MODEL]
        lines = [f"model = {_toml(names if names[1:] else names[0])}"]
        if judge := self._judge:
            name = judge.name if tables.get(judge.name, judge.table) == judge.table else "judge"
            lines.append(f"judge = {_toml(name)}")
            tables[name] = judge.table
        for name, table in tables.items():
            if table != {"spec": name}:
                lines += ["", f"[models.{_key(name)}]"]
                lines += (
                    f"{key} = {_toml(value)}" for key, value in table.items() if key != "agent"
                )
                lines += (f"agent.{k} = {_toml(v)}" for k, v in table.get("agent", {}).items())
        return "\n".join(lines) + "\n"


def _fields(node: Node) -> dict[str, Node]:
    fields = present(node) if isinstance(node.value, dict) else {"id": node}
    if "id" not in fields and len(fields) == 1:  # {ID: {config: ...}}
        [(key, options)] = fields.items()
        fields = present(options) | {"id": options.with_value(key)}
    node.with_value(fields).required("id")
    return fields


def _api_table(given: Node) -> tuple[Table, str]:
    """The table of an API model, and a short name for it."""
    if given.text() == "echo":
        return {"spec": "echo"}, "echo"
    found = _ID.fullmatch(given.text())
    if not found:
        # Only its kind is named: the rest may be a URL with a key in it.
        problem = f'the provider "{re.split(r"[^A-Za-z0-9_-]", given.text())[0]}"'
        raise given.mistake(problem, 'Name a model, such as "python:" or "agent:".')
    kind, model = found.groups()
    if kind in _SERVERS:
        url, variable = _SERVERS[kind]
        return {"spec": f"openai:{model}", "base_url": url, "api_key_env": variable}, slug(model)
    return {"spec": f"{_OUR_KINDS.get(kind, kind)}:{model}"}, slug(model)


def _gives_json(fields: dict[str, Node]) -> bool:
    config = present(fields["config"]) if "config" in fields else {}
    if _is_http(fields["id"].text()):
        return _answer_path(config) == "."
    held_to = value_of(config["response_format"]) if "response_format" in config else None
    return isinstance(held_to, dict) and held_to.get("type") == "json_schema"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _toml(value: object) -> str:
    """Write a value on one line. TOML has no null, so one is left out."""
    if isinstance(value, dict):
        pairs = (f"{_key(key)} = {_toml(item)}" for key, item in value.items() if item is not None)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(_toml(item) for item in value if item is not None)}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _is_http(provider_id: str) -> bool:
    return bool(re.match(r"https?($|://)", provider_id))


def _agent_table(given: Node, config: dict[str, Node], log: ImportLog) -> dict[str, Any]:
    """The table of an HTTP provider, as far as an `agent:` model can describe it."""

    def refuse(what: str) -> Exception:
        fix = 'Write the model as "agent:URL" or "python:".'
        return given.mistake(f'the provider "{given.text().partition(":")[0]}", {what}', fix)

    for key in sorted(config.keys() - set(_HTTP_KEYS)):
        raise refuse(f'with "{key}"')
    url = _with_variables(config.get("url", given).text())
    if "{{" in url or agent_url_problem(url):
        raise refuse("with a template or a credential in its URL")
    if "method" not in config or config["method"].text().upper() != "POST":
        raise refuse("with a method other than POST")
    path = _answer_path(config)
    if path is None:
        raise refuse('whose "transformResponse" is more than a field')
    request = dict.fromkeys(("prompt", "session", "messages", "system", "params"), "")
    body = value_of(config["body"]) if "body" in config else None
    body = _without_prompt(parsed(body) if isinstance(body, str) else body, request)
    if not isinstance(body, dict) or re.search(r"\{[{%][^}]*\b(prompt|env)\b", json.dumps(body)):
        raise refuse("with a body that is no JSON object, or that builds on the prompt")
    if body_problem(body):
        raise refuse("with a secret in its body")
    agent = {"request": request, "body": body, "headers": _headers(config, log)}
    if "{{" in str(list(agent["headers"].values())) or headers_problem(agent["headers"]):
        raise refuse("with a template in a header")
    agent["fields"] = {"text": path}
    return {"spec": f"agent:{url}", "agent": {key: part for key, part in agent.items() if part}}


def _variable_for(secret: Node, log: ImportLog) -> str:
    """Name a variable to hold a secret that stands in the config."""
    name = "PROVIDER_" + re.sub(r"[^A-Z0-9]+", "_", secret.key.upper())
    log.note(secret, f'"{secret.key}" is not copied', f"Put its value in the variable {name}.")
    return name


def _answer_path(config: dict[str, Node]) -> str | None:
    """The field of the reply that holds the answer, or "." for all of it."""
    given = config.get("transformResponse") or config.get("responseParser")
    found = _PATH.fullmatch(str(given.value).strip() if given else "json")
    if not found:
        return None
    return ".".join(re.findall(r"\w+", found[1])) or "."


def _without_prompt(value: object, request: dict[str, str], path: str = "") -> object:
    """Take the field that holds the prompt out of a body, and note its path in `request`."""
    if isinstance(value, str):
        # A var that a test lacks is empty to promptfoo, and would be a mistake to us.
        return re.sub(r"\{\{\s*(\w+)\s*\}\}", r"{{ \1 | default('') }}", _with_variables(value))
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        as_json = _PROMPT.sub("{{prompt}}", json.dumps(item, sort_keys=True))
        part = {'"{{prompt}}"': "prompt", '[{"content": "{{prompt}}", "role": "user"}]': "messages"}
        if as_json in part and not request[part[as_json]] and "." not in name:
            request[part[as_json]] = path + name
        else:
            kept[name] = _without_prompt(item, request, f"{path}{name}.")
    return kept


def _headers(config: dict[str, Node], log: ImportLog) -> dict[str, str]:
    headers = {}
    for name, node in present(config["headers"]).items() if "headers" in config else ():
        text = _with_variables(node.text().strip())
        if headers_problem({name: text}):
            text = f"${{{_variable_for(node, log)}}}"
        if (name.lower(), text) != ("content-type", "application/json"):
            headers[name] = text
    return headers


def _with_variables(text: str) -> str:
    return ENVIRONMENT.sub(r"${\1}", text)

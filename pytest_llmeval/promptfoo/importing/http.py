"""promptfoo's HTTP provider as an `agent:` model."""

import json
import re
from typing import Any

from pytest_llmeval.core.node import Node
from pytest_llmeval.core.settings.reading import agent_url_problem, body_problem, headers_problem
from pytest_llmeval.promptfoo.importing.sources import ImportLog, present, value_of, variable_for

_FIX = 'Write the model as "agent:URL" or "python:".'
_KEYS = ("url", "method", "headers", "body", "transformResponse", "responseParser")
_WITHOUT_EFFECT = ("maxRetries", "responseTimeout", "timeout")
_ENVIRONMENT = re.compile(r"\{\{\s*env\.(\w+)\s*\}\}")
_PROMPT = re.compile(r"\{\{\s*prompt\s*\}\}")
_PATH = re.compile(r"json((?:\??\.\w+|(?:\?\.)?\[\d+\])*);?")


def is_http(provider_id: str) -> bool:
    return bool(re.match(r"https?($|://)", provider_id))


def gives_json(config: dict[str, Node]) -> bool:
    return _answer_path(config) == "."


def agent_table(given: Node, config: dict[str, Node], log: ImportLog) -> dict[str, Any]:
    """Raises a `Mistake` for a request or a reply that `agent:` cannot describe."""

    def refuse(what: str) -> Exception:
        return given.mistake(f'the provider "{given.text().partition(":")[0]}", {what}', _FIX)

    for key in sorted(config.keys() - {*_KEYS, *_WITHOUT_EFFECT}):
        raise refuse(f'with "{key}"')
    url = _with_variables(config.get("url", given).text())
    if "{{" in url or agent_url_problem(url):
        raise refuse("with a template or a credential in its URL")
    if "method" not in config or config["method"].text().upper() != "POST":
        raise refuse("with a method other than POST")
    if (path := _answer_path(config)) is None:
        raise refuse('whose "transformResponse" is more than a field')
    request = dict.fromkeys(("prompt", "session", "messages", "system", "params"), "")
    body = _without_prompt(_body(config), request)
    if not isinstance(body, dict) or re.search(r"\{[{%][^}]*\b(prompt|env)\b", json.dumps(body)):
        raise refuse("with a body that is no JSON object, or that builds on the prompt")
    if body_problem(body):
        raise refuse("with a secret in its body")
    agent = {"request": request, "body": body, "headers": _headers(config, log)}
    if "{{" in str(list(agent["headers"].values())) or headers_problem(agent["headers"]):
        raise refuse("with a template in a header")
    agent["fields"] = {"text": path}
    return {"spec": f"agent:{url}", "agent": {key: part for key, part in agent.items() if part}}


def _answer_path(config: dict[str, Node]) -> str | None:
    given = config.get("transformResponse") or config.get("responseParser")
    if not (found := _PATH.fullmatch(str(given.value).strip() if given else "json")):
        return None
    return ".".join(re.findall(r"\w+", found[1])) or "."


def _body(config: dict[str, Node]) -> object:
    body = value_of(config["body"]) if "body" in config else None
    try:
        return json.loads(body) if isinstance(body, str) else body
    except (ValueError, RecursionError):
        return None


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
            text = f"${{{variable_for(node, log)}}}"
        if (name.lower(), text) != ("content-type", "application/json"):
            headers[name] = text
    return headers


def _with_variables(text: str) -> str:
    return _ENVIRONMENT.sub(r"${\1}", text)

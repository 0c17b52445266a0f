"""Validates settings, with a line and a fix for each mistake.

`run.json` records them all, so a secret in them is a mistake too. No message quotes one.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, get_args, get_origin
from urllib.parse import parse_qsl, urlsplit

import msgspec
from msgspec import Struct, structs

from pytest_llmeval.core.masking import SECRET_NAME, VARIABLE, add_secrets_in
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import AgentSettings, CommandSettings, ModelSettings
from pytest_llmeval.errors import SettingsError, suggestion
from pytest_llmeval.system.text import decode_text

S = TypeVar("S", bound=Struct)


def url_problem(url: object) -> str | None:
    """What is wrong with a server's URL."""
    if isinstance(url, str) and re.search("[@?#]", url):
        return (
            "holds credentials or a query. Leave them out: put the key in an"
            " environment variable, and name that in api_key_env."
        )
    if isinstance(url, str) and re.fullmatch(r"[!-~]+", url):
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return None
    return "is not a URL. Write it like http://localhost:8080/v1."


def agent_url_problem(url: str) -> str | None:
    """Say what is wrong with an agent's URL, which may have a query and variables."""
    address, _, query = url.partition("?")
    if "@" in address or any(SECRET_NAME.search(name) for name, _ in parse_qsl(query)):
        return "holds credentials. Send them in a header: see api_key_env and agent.headers."
    if not re.fullmatch(r"[!-~]*", query) or (
        not VARIABLE.search(address) and url_problem(address)
    ):
        return "is not a URL. Write it like agent:http://localhost:8000/chat."
    return None


def spec_problem(spec: object) -> str | None:
    if isinstance(spec, str) and spec.startswith("agent:"):
        return agent_url_problem(spec.removeprefix("agent:"))
    return None


def variable_problem(name: object) -> str | None:
    # Keys such as Fireworks' fw_... are valid names too, but have a long run with digits in it.
    if (
        isinstance(name, str)
        and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)
        and all(len(part) < 20 or part.isalpha() for part in name.split("_"))
    ):
        return None
    return "must be the name of a variable, such as MY_API_KEY, and not the key itself."


def _literal_secret(name: str, value: object) -> str | None:
    if isinstance(value, str) and value and SECRET_NAME.search(name) and not VARIABLE.search(value):
        return f"holds a secret in {name}. Put it in a variable, and write ${{MY_KEY}} there."
    return None


def headers_problem(headers: object) -> str | None:
    if not isinstance(headers, dict):
        return 'must be a table, such as {X-Api-Key = "${MY_KEY}"}.'
    for name, value in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            return "has a name that no header can have. Use letters, digits and -."
        if not isinstance(value, str) or not re.fullmatch(r"[!-~]([ -~]*[!-~])?", value):
            return f"must give {name} one line of ASCII text, with no space at either end."
    return body_problem(headers)


def body_problem(body: object) -> str | None:
    if not isinstance(body, dict):
        return "must be a table, such as {stream = true}."
    for name, value in body.items():
        problem = body_problem(value) if isinstance(value, dict) else _literal_secret(name, value)
        if problem:
            return problem
    return None


_NOT_EXTRA = {
    "model": "Name the model in the spec.",
    "stream": "Replies are read whole.",
    **dict.fromkeys(
        ("max_tokens", "max_completion_tokens", "max_output_tokens"),
        "Use params.max_tokens, which the cost limit counts.",
    ),
}


def extra_body_problem(body: object) -> str | None:
    if not isinstance(body, dict):
        return "must be a table, such as {top_k = 20}."
    for name, value in body.items():
        if name in _NOT_EXTRA:
            return f"cannot set {name}. {_NOT_EXTRA[name]}"
        if isinstance(value, str) and SECRET_NAME.search(name):
            return f"holds a secret in {name}, which run.json would record. Use api_key_env."
    return None


def env_problem(variables: object) -> str | None:
    if not isinstance(variables, dict):
        return 'must be a table, such as {MY_KEY = "${OPENROUTER_API_KEY}"}.'
    for name, value in variables.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            return "has a name that no variable can have. Use letters, digits and _."
        if not isinstance(value, str) or "\0" in value:
            return f"must give {name} text, in quotes."
    return body_problem(variables)


def overridden(table: S, changes: dict[str, Any], source: str) -> S:
    """A table of settings with some of its keys changed, validated like those in a file."""
    if problems := [problem for _, problem in _mistakes(type(table), changes, ())]:
        raise SettingsError(f"{source}: {' '.join(problems)}")
    return msgspec.convert(msgspec.to_builtins(table) | changes, type(table))


def load_settings(project: Project) -> Settings:
    """Validate a project's settings, and report every mistake with its line."""
    add_secrets_in(project.table)
    mistakes = []
    for keys, problem in _mistakes(Settings, project.table, ()):
        file, line = place_of_setting(project, keys)
        mistakes.append(f"{file}:{line}: {problem}")
    if mistakes:
        raise SettingsError("\n".join(mistakes))
    return _with_environment(msgspec.convert(project.table, Settings))


def place_of_setting(project: Project, keys: Sequence[str]) -> tuple[str, int]:
    """Find the file and line of a setting, by looking for each key below the one before it."""
    if project.file is None:
        return "settings", 1
    lines = decode_text(project.file.read_bytes()).split("\n")
    at = next((n for n, line in enumerate(lines) if re.match(r"\s*\[+tool\.llmeval", line)), 0)
    for key in keys:
        pattern = re.compile(rf"""^[^#]*?(?<![\w-]){re.escape(key)}["']?\s*[=.\]]""")
        at = next((n for n in range(at, len(lines)) if pattern.match(lines[n])), at)
    return project.display(project.file), at + 1


def _with_environment(settings: Settings) -> Settings:
    layers = os.environ.get("LOCAL_N_GPU_LAYERS", "").strip()
    if not layers:
        return settings
    if not re.fullmatch(r"-1|[0-9]{1,6}", layers):
        raise SettingsError(
            f'LOCAL_N_GPU_LAYERS is "{layers}". Give a number of layers, or -1 for all.'
        )
    local = structs.replace(settings.local, n_gpu_layers=int(layers))
    return structs.replace(settings, local=local)


# Checked even in a model that is not used, since run.json records all the settings.
_MAY_HOLD_SECRETS: dict[tuple[type, str], Callable[[object], str | None]] = {
    (Settings, "model"): spec_problem,
    (ModelSettings, "spec"): spec_problem,
    (ModelSettings, "base_url"): url_problem,
    (ModelSettings, "api_key_env"): variable_problem,
    (ModelSettings, "extra_body"): extra_body_problem,
    (AgentSettings, "headers"): headers_problem,
    (AgentSettings, "body"): body_problem,
    (CommandSettings, "env"): env_problem,
}


def _mistakes(
    kind: Any, value: object, keys: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Find every mistake in a table. msgspec stops at the first, and suggests nothing."""
    dotted = ".".join(keys)
    if isinstance(value, dict) and get_origin(kind) is dict:
        for key, item in value.items():
            yield from _mistakes(get_args(kind)[1], item, (*keys, key))
    elif isinstance(value, dict) and isinstance(kind, type) and issubclass(kind, Struct):
        fields = {field.name: field for field in structs.fields(kind)}
        for key, item in value.items():
            guard = _MAY_HOLD_SECRETS.get((kind, key))
            if guard and (problem := guard(item)):
                yield (*keys, key), f'setting "{".".join((*keys, key))}" {problem}'
            elif key in fields:
                yield from _mistakes(fields[key].type, item, (*keys, key))
            elif key == "rag" and not keys:
                yield (key,), '"rag" belongs to a model. Put it under [models.NAME], with a spec.'
            elif key == "tool" and not keys:
                yield (key,), "llmeval.toml has its settings at the top. Drop [tool.llmeval]."
            else:
                name = ".".join((*keys, key))
                yield (*keys, key), f'unknown setting "{name}". {suggestion(key, fields)}'
        for field in fields.values():
            if field.required and field.name not in value:
                yield keys, f'"{dotted}" needs the setting "{field.name}".'
    else:
        try:
            msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            problem = str(error).replace(" | null", "").replace("`object`", "a table")
            yield keys, f'setting "{dotted}" is {value!r}. {problem}.'

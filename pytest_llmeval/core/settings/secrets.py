"""Keeping secrets out of the settings, all of which `run.json` records. No problem quotes one."""

from __future__ import annotations

import contextlib
import re
from urllib.parse import parse_qsl, urlsplit

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_SECRET_NAME = re.compile(
    r"(auth|authorization|key|token|secret|passw(or)?d|cookie|credentials?|signature)$", re.I
)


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
    if "@" in address or any(_SECRET_NAME.search(name) for name, _ in parse_qsl(query)):
        return "holds credentials. Send them in a header: see api_key_env and agent.headers."
    if not re.fullmatch(r"[!-~]*", query) or (
        not VARIABLE.search(address) and url_problem(address)
    ):
        return "is not a URL. Write it like agent:http://localhost:8000/chat."
    return None


def spec_problem(spec: object) -> str | None:
    kind, _, url = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    return agent_url_problem(url) if kind == "agent" else None


def variable_problem(name: object) -> str | None:
    # Keys such as Fireworks' fw_... are valid names too, but have a long run with digits in it.
    if (
        isinstance(name, str)
        and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)
        and all(len(part) < 20 or part.isalpha() for part in name.split("_"))
    ):
        return None
    return "must be the name of a variable, such as MY_API_KEY, and not the key itself."


def headers_problem(headers: object) -> str | None:
    if not isinstance(headers, dict):
        return 'must be a table, such as {X-Api-Key = "${MY_KEY}"}.'
    for name, value in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            return "has a name that no header can have. Use letters, digits and -."
        if not isinstance(value, str) or not re.fullmatch(r"[!-~]([ -~]*[!-~])?", value):
            return f"must give {name} one line of ASCII text, with no space at either end."
        if _SECRET_NAME.search(name) and not VARIABLE.search(value):
            return f"holds a secret in {name}. Put it in a variable, and write ${{MY_KEY}} there."
    return None


def body_problem(body: object) -> str | None:
    if not isinstance(body, dict):
        return "must be a table, such as {stream = true}."
    for name, value in body.items():
        if isinstance(value, dict) and (problem := body_problem(value)):
            return problem
        if isinstance(value, str) and _SECRET_NAME.search(name) and not VARIABLE.search(value):
            return f"holds a secret in {name}. Put it in a variable, and write ${{MY_KEY}} there."
    return None


def env_problem(variables: object) -> str | None:
    if not isinstance(variables, dict):
        return 'must be a table, such as {MY_KEY = "${OPENROUTER_API_KEY}"}.'
    for name, value in variables.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            return "has a name that no variable can have. Use letters, digits and _."
        if not isinstance(value, str) or "\0" in value:
            return f"must give {name} text, in quotes."
        if value and _SECRET_NAME.search(name) and not VARIABLE.search(value):
            return f"holds a secret in {name}. Put it in a variable, and write ${{MY_KEY}} there."
    return None

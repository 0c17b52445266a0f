"""What is sent to an agent, and keeping its secrets out of what comes back."""

from __future__ import annotations

import os
import re
from typing import Any

import msgspec

from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import ModelSettings
from pytest_llmeval.core.settings.secrets import VARIABLE, agent_url_problem
from pytest_llmeval.errors import FatalError
from pytest_llmeval.models.api.faults import SHORTEST_SECRET, spellings
from pytest_llmeval.system.serial import to_json, well_formed

_USUAL_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream, application/json",
    "user-agent": "pytest-llmeval",
}


class Outgoing:
    """The URL, headers and body of one request.

    Made for each request, since a fixture may have set the variables only just now.
    """

    def __init__(self, name: str, url: str, options: ModelSettings) -> None:
        self._name = name
        self._agent = agent = options.agent
        self._secrets: set[str] = set()
        self.url = VARIABLE.sub(lambda match: self._variable(match[1]), url)
        if problem := agent_url_problem(self.url):
            raise FatalError(f"with its variables filled in, the address of {name} {problem}")
        given = {name.lower(): value for name, value in agent.headers.items()}
        if options.api_key_env:
            given.setdefault("authorization", f"Bearer ${{{options.api_key_env}}}")
        self.headers: dict[str, str] = _USUAL_HEADERS | self._filled(given)
        self._fixed = self._filled(msgspec.to_builtins(agent.body))

    def body(self, request: Request, session: str) -> bytes:
        messages = [{"role": m.role, "content": m.content} for m in request.messages]
        parts = {
            "prompt": request.prompt,
            "session": session,
            "messages": messages,
            "history": [message for message in messages[:-1] if message["role"] != "system"],
            "system": request.system,
            "params": msgspec.to_builtins(request.params) or None,
        }
        body = self._fixed
        for part, value in parts.items():
            if (path := getattr(self._agent.request, part)) and value is not None:
                body = _with(body, path, value)
        return to_json(body)

    def scrub(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "[key]")
        return well_formed(text)

    def _filled(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._filled(item) for name, item in value.items()}
        return VARIABLE.sub(self._secret, value) if isinstance(value, str) else value

    def _secret(self, match: re.Match[str]) -> str:
        if len(value := self._variable(match[1])) >= SHORTEST_SECRET:
            self._secrets |= spellings(value)
        return value

    def _variable(self, variable: str) -> str:
        if not (value := os.environ.get(variable, "").strip()):
            raise FatalError(f"{self._name} needs the variable {variable}. Set it.")
        # The HTTP library would refuse it too, with an error that quotes it.
        if not re.fullmatch(r"[ -~]+", value):
            raise FatalError(f"{variable} holds a line break or a character that is not ASCII.")
        return value


def _with(table: object, path: str, value: object) -> dict[str, Any]:
    fields = table if isinstance(table, dict) else {}
    name, _, rest = path.partition(".")
    return {**fields, name: _with(fields.get(name), rest, value) if rest else value}

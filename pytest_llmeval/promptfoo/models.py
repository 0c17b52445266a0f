"""A provider that is a file of JavaScript or Python."""

import json
import os
import re
from typing import Any

from pytest_llmeval.core.model import CONVERSATION, ConversationState, Model
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply, Usage
from pytest_llmeval.core.request import Message, Request
from pytest_llmeval.errors import FatalError, ModelError, SettingsError
from pytest_llmeval.promptfoo.scripts import (
    ScriptBroken,
    ScriptFile,
    ScriptRaised,
    Scripts,
)

_ORIGIN = "promptfoo "
_ENVIRONMENT = re.compile(r"\{\{\s*env\.(\w+)\s*\}\}")


def prompt_text(messages: tuple[Message, ...]) -> str:
    """The prompt as promptfoo hands it to code: a chat is JSON."""
    if len(messages) == 1:
        return messages[0].content
    return as_text([{"role": message.role, "content": message.content} for message in messages])


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def native_of(response: dict[str, Any]) -> str:
    """Keep a provider's response with its reply, since a script may read more than its text."""
    return _ORIGIN + json.dumps(response)


def response_of(reply: Reply, text: str) -> dict[str, Any]:
    if reply.native and reply.native.startswith(_ORIGIN):
        return dict(json.loads(reply.native.removeprefix(_ORIGIN)))
    return {"output": text}


class ScriptModel(Model):
    """`promptfoo:FILE`. The model's `args` are the provider's `config`."""

    supports_tools = supports_files = supports_logprobs = False
    case_inputs = ("vars", "metadata")

    def __init__(self, scripts: Scripts, source: ModelSource) -> None:
        self.name = f"promptfoo:{source.argument}"
        file = ScriptFile.named_in(source.argument)
        if not file or not scripts.path(file).is_file():
            raise SettingsError(f"{self.name} names no file of JavaScript or Python.")
        self._file = file
        self._scripts = scripts
        self._timeout_ms = source.settings.timeout_ms

    def answer(self, request: Request) -> Reply:
        self.refuse_unsupported([request])
        try:
            response = self._call(request)
        except ScriptBroken as error:
            raise ModelError(f"{self.name}: {error}") from None
        except ScriptRaised as error:
            raise ModelError(f"{self.name} raised {error}") from None
        if isinstance(response, dict) and response.get("error"):
            raise ModelError(f"{self.name} reported an error: {as_text(response['error'])}")
        if not isinstance(response, dict) or response.get("output") is None:
            raise ModelError(f'{self.name} returned {response!r:.80}, which has no "output"')
        tokens, cost = response.get("tokenUsage") or {}, response.get("cost")
        counts: list[Any] = [tokens.get(name) for name in ("prompt", "completion")]
        return Reply(
            as_text(response["output"]),
            usage=Usage(*counts) if all(type(count) is int for count in counts) else None,
            cost=float(cost) if isinstance(cost, int | float) else None,
            native=native_of(response),
        )

    def _call(self, request: Request) -> Any:
        prompt = prompt_text(request.messages)
        options = {"id": self.name, "config": self._filled(dict(request.input("args")))}
        test = {"vars": request.vars, "metadata": request.metadata}
        context = {"vars": request.vars, "test": test, "prompt": {"raw": prompt, "label": prompt}}
        if self._file.is_python:
            return self._scripts.call_file(self._file, "call_api", prompt, options, context)
        limit_ms = (CONVERSATION.get() or ConversationState()).timeout_ms or self._timeout_ms
        job = {"file": str(self._scripts.path(self._file)), "name": self._file.name}
        return self._scripts.node.run(
            {**job, "options": options, "args": [prompt, context, {}]}, limit_ms / 1000
        )

    def _filled(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._filled(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._filled(item) for item in value]
        return _ENVIRONMENT.sub(self._variable, value) if isinstance(value, str) else value

    def _variable(self, match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise FatalError(f"{self.name} needs the variable {match[1]}. Set it.")
        return os.environ[match[1]]

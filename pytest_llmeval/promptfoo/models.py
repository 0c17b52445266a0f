"""A provider that is a file of JavaScript or Python."""

import json
import os
import re
from functools import partial
from typing import Any

from pytest_llmeval.core.model import CONVERSATION, ConversationState, Model
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply, Usage
from pytest_llmeval.core.request import Message, Request
from pytest_llmeval.errors import FatalError, ModelError, SettingsError
from pytest_llmeval.promptfoo.scripts import ScriptBroken, ScriptRaised, Scripts
from pytest_llmeval.promptfoo.values import ENVIRONMENT, map_text, text_or_json

_ORIGIN = "promptfoo "


def prompt_text(messages: tuple[Message, ...]) -> str:
    """The prompt as promptfoo hands it to code: a chat is JSON."""
    if len(messages) == 1:
        return messages[0].content
    return text_or_json(
        [{"role": message.role, "content": message.content} for message in messages]
    )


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
        file = scripts.find(source.argument)
        if not file:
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
            raise ModelError(f"{self.name} reported an error: {text_or_json(response['error'])}")
        if not isinstance(response, dict) or response.get("output") is None:
            raise ModelError(f'{self.name} returned {response!r:.80}, which has no "output"')
        tokens, cost = response.get("tokenUsage") or {}, response.get("cost")
        counts: list[Any] = [tokens.get(name) for name in ("prompt", "completion")]
        return Reply(
            text_or_json(response["output"]),
            usage=Usage(*counts) if all(type(count) is int for count in counts) else None,
            cost=float(cost) if isinstance(cost, int | float) else None,
            native=native_of(response),
        )

    def _call(self, request: Request) -> Any:
        prompt = prompt_text(request.messages)
        config = map_text(dict(request.input("args")), partial(ENVIRONMENT.sub, self._variable))
        options = {"id": self.name, "config": config}
        test = {"vars": request.vars, "metadata": request.metadata}
        context = {"vars": request.vars, "test": test, "prompt": {"raw": prompt, "label": prompt}}
        limit_ms = (CONVERSATION.get() or ConversationState()).timeout_ms or self._timeout_ms
        return self._scripts.call_provider(self._file, prompt, options, context, limit_ms / 1000)

    def _variable(self, match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise FatalError(f"{self.name} needs the variable {match[1]}. Set it.")
        return os.environ[match[1]]

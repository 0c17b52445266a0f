"""`agent:URL`. It is called from the test's process, so a fixture can start the server."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import structs

from pytest_llmeval.core.masking import VARIABLE, add_secret
from pytest_llmeval.core.model import CONVERSATION, ConversationState, Model, timed_out
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import ModelSettings
from pytest_llmeval.core.settings.reading import agent_url_problem
from pytest_llmeval.errors import FatalError, ModelError, SettingsError, import_optional
from pytest_llmeval.formats.prices import Pricing, Tokens
from pytest_llmeval.models.agent.transcript import Refused, Transcript, Unreadable
from pytest_llmeval.models.api.faults import one_line
from pytest_llmeval.system.serial import to_json

if TYPE_CHECKING:
    from pytest_llmeval.models.agent.client import AgentClient

_LOCAL_PORT = re.compile(r"^(https?://(?:localhost|127\.0\.0\.1|\[::1\])):\d+")

_USUAL_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream, application/json",
    "user-agent": "pytest-llmeval",
}


class AgentModel(Model):
    supports_tools = supports_files = supports_logprobs = False
    _without_tools = 'It runs its own tools. Remove "tools" from the case.'

    def __init__(self, source: ModelSource) -> None:
        if problem := agent_url_problem(source.argument):
            raise SettingsError(f"the address after agent: {problem}")
        self.name = f"agent:{source.argument}"
        self._url = source.argument
        # A fixture's server has another port in each run, and is no other model for that.
        self._steady_name = "agent:" + _LOCAL_PORT.sub(r"\1", source.argument)
        self._options = source.options
        self._timeout_ms = source.settings.timeout_ms
        self._pricing = Pricing(self.name, source.options.price, None)
        self._turns_heard: dict[str, int] = {}

    def expect(self, requests: Sequence[Request]) -> None:
        _ = self._client

    def answer(self, request: Request) -> Reply:
        self.refuse_unsupported([request])
        conversation = CONVERSATION.get() or ConversationState()
        # Where a cache answered the earlier turns, the agent's session has yet to hear them.
        for earlier in conversation.earlier[self._turns_heard.get(conversation.id, 0) :]:
            self._ask(earlier, conversation)
        self._turns_heard[conversation.id] = len(conversation.earlier) + 1
        return self._ask(request, conversation)

    def _ask(self, request: Request, conversation: ConversationState) -> Reply:
        client, outgoing = self._client, Outgoing(self.name, self._url, self._options)
        transcript, started = Transcript(self._options.agent), time.perf_counter()
        limit = conversation.timeout_ms or self._timeout_ms

        def so_far() -> Reply:
            return self._finished(transcript.reply(), started)

        conversation.partial_reply = so_far
        try:
            client.post(outgoing, outgoing.body(request, conversation.id), limit / 1000, transcript)
        except TimeoutError:
            failure: Exception = timed_out(limit)
        except Unreadable as problem:
            kind = FatalError if isinstance(problem, Refused) else ModelError
            failure = kind(f"{self.name} {one_line(str(problem))}")
        else:
            return so_far()
        raise failure  # Out here it is chained to no error that may quote a secret.

    def _finished(self, reply: Reply, started: float) -> Reply:
        usage = reply.usage
        tokens = Tokens(usage.input_tokens, usage.output_tokens) if usage else None
        return structs.replace(
            reply,
            model=self._steady_name,
            latency_ms=(time.perf_counter() - started) * 1000,
            cost=self._pricing.cost(tokens),
        )

    @cached_property
    def _client(self) -> AgentClient:
        import_optional("httpx2", "httpx2", self.name)
        from pytest_llmeval.models.agent.client import AgentClient

        return AgentClient(self._options.agent.max_reply_bytes)


class Outgoing:
    """The URL, headers and body of one request.

    Made for each request, since a fixture may have set the variables only just now.
    """

    def __init__(self, name: str, url: str, options: ModelSettings) -> None:
        self._name = name
        self._agent = agent = options.agent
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
        for keys, filled in request.input("body"):
            body = _with(body, keys, filled)
        for part, value in parts.items():
            if (path := getattr(self._agent.request, part)) and value is not None:
                body = _with(body, path.split("."), value)
        return to_json(body)

    def _filled(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._filled(item) for name, item in value.items()}
        return VARIABLE.sub(self._secret, value) if isinstance(value, str) else value

    def _secret(self, match: re.Match[str]) -> str:
        add_secret(value := self._variable(match[1]))
        return value

    def _variable(self, variable: str) -> str:
        if not (value := os.environ.get(variable, "").strip()):
            raise FatalError(f"{self._name} needs the variable {variable}. Set it.")
        # The HTTP library would refuse it too, with an error that quotes it.
        if not re.fullmatch(r"[ -~]+", value):
            raise FatalError(f"{variable} holds a line break or a character that is not ASCII.")
        return value


def _with(table: object, keys: Sequence[str], value: object) -> dict[str, Any]:
    fields = table if isinstance(table, dict) else {}
    name, *rest = keys
    return {**fields, name: _with(fields.get(name), rest, value) if rest else value}

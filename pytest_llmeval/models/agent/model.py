"""`agent:URL`. It is called from the test's process, so a fixture can start the server."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import structs

from pytest_llmeval.core.model import CONVERSATION, ConversationState, Model, timed_out
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.secrets import agent_url_problem
from pytest_llmeval.errors import FatalError, ModelError, SettingsError, import_optional
from pytest_llmeval.models.agent.outgoing import Outgoing
from pytest_llmeval.models.agent.payload import Refused, Unreadable
from pytest_llmeval.models.agent.transcript import Transcript
from pytest_llmeval.models.api.faults import one_line
from pytest_llmeval.models.api.prices import Pricing, Tokens

if TYPE_CHECKING:
    from pytest_llmeval.models.agent.client import AgentClient

_LOCAL_PORT = re.compile(r"^(https?://(?:localhost|127\.0\.0\.1|\[::1\])):\d+")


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
            return self._finished(transcript.reply(), outgoing.scrub, started)

        conversation.partial_reply = so_far
        try:
            client.post(outgoing, outgoing.body(request, conversation.id), limit / 1000, transcript)
        except TimeoutError:
            failure: Exception = timed_out(limit)
        except Unreadable as problem:
            kind = FatalError if isinstance(problem, Refused) else ModelError
            failure = kind(f"{self.name} {one_line(outgoing.scrub(str(problem)))}")
        else:
            return so_far()
        raise failure  # Out here it is chained to no error that may quote a secret.

    def _finished(self, reply: Reply, scrub: Callable[[str], str], started: float) -> Reply:
        usage = reply.usage
        tokens = Tokens(usage.input_tokens, usage.output_tokens) if usage else None
        return structs.replace(
            reply,
            text=scrub(reply.text),
            tool_calls=tuple(call.cleaned(scrub) for call in reply.tool_calls),
            model=self._steady_name,
            latency_ms=(time.perf_counter() - started) * 1000,
            cost=self._pricing.cost(tokens),
        )

    @cached_property
    def _client(self) -> AgentClient:
        import_optional("httpx2", "httpx2", self.name)
        from pytest_llmeval.models.agent.client import AgentClient

        return AgentClient(self._options.agent.max_reply_bytes)

"""What `agent:` and `command:` share: an application outside this process, which we listen to.

Either runs its own tools, and is sent secrets that the settings name as `${VARIABLE}`.
"""

import os
import time
from collections.abc import Callable

from msgspec import structs

from pytest_llmeval.core.model import CONVERSATION, ConversationState, Model, timed_out
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.errors import FatalError, ModelError
from pytest_llmeval.formats.errors import one_line
from pytest_llmeval.formats.messages import FormatError
from pytest_llmeval.formats.prices import priced

_CHARACTERS_AFTER_AN_ERROR = 4000


class ExternalApp(Model):
    supports_tools = supports_logprobs = False
    _without_tools = 'It runs its own tools. Remove "tools" from the case.'

    def __init__(self, kind: str, source: ModelSource) -> None:
        self.name = f"{kind}:{source.argument}"
        self._timeout_ms = source.settings.timeout_ms
        self._price = source.options.price

    def listen(self, run: Callable[[float], None], heard: Callable[[], Reply]) -> Reply:
        """Let `run` take the case's seconds, and give what was `heard` meanwhile.

        `run` raises `TimeoutError`, or a `FormatError` whose message goes on from the model's name.
        """
        conversation = CONVERSATION.get() or ConversationState()
        limit_ms, started = conversation.timeout_ms or self._timeout_ms, time.perf_counter()

        def so_far() -> Reply:
            took_ms = (time.perf_counter() - started) * 1000
            return priced(structs.replace(heard(), latency_ms=took_ms), self._price)

        def as_evidence() -> Reply:
            reply = so_far()
            return structs.replace(reply, text=reply.text[-_CHARACTERS_AFTER_AN_ERROR:])

        conversation.partial_reply = as_evidence
        # No error is chained to one that may quote a secret.
        try:
            run(limit_ms / 1000)
        except TimeoutError:
            raise timed_out(limit_ms) from None
        except FormatError as problem:
            raise ModelError(f"{self.name} {one_line(str(problem))}") from None
        return so_far()

    def variable(self, name: str) -> str:
        """It is read for each request, since a fixture may have set it only just now."""
        value = os.environ.get(name, "").strip()
        if not value:
            raise FatalError(f"{self.name} needs the variable {name}. Set it.")
        return value

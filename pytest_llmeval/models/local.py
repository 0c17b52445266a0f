"""What the models that generate in the host have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct, structs

from pytest_llmeval.core.backend import BatchService, Call, results_of
from pytest_llmeval.core.model import Model, sealed
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Params, Request
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.system.serial import digest, to_json

USUAL_REPLY_TOKENS = 48
"""What a reply is taken to need, when the time that is left is estimated."""

_DEFAULTS = LocalSettings()


class RepeatedRequest(Request, frozen=True):
    """A request as the host hands it to an engine, if its case has been answered before."""

    earlier: tuple[str, ...] = ()
    """Those answers. They can make the reply come sooner, and never change it."""


class Prepared(Struct, frozen=True):
    name: str
    service: BatchService
    version: str
    device: object
    """What else decides the rounding. A change of it is no cache hit, and no other model."""


class LocalModel(Model):
    supports_files = False
    greedy = runs_in_host = supports_first_words = True

    def __init__(self, source: ModelSource) -> None:
        self._backend = source.backend
        self._options = source.options
        given = source.options.template_args
        self._template_args = to_json(given, sort_keys=True).decode() if given else None
        """As JSON, so that a service can be hashed."""
        settings = source.settings.local
        batch_size = source.options.batch_size or settings.batch_size
        self._settings = structs.replace(settings, batch_size=batch_size)

    @abstractmethod
    def _prepare(self) -> Prepared:
        """Find or fetch the weights."""

    def expect(self, requests: Sequence[Request]) -> None:
        _ = self._prepared

    def answer(self, request: Request) -> Reply:
        return self.answer_all([request])[0]

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        self.refuse_unsupported(requests)
        prepared, plain = self._prepared, [request.unlabelled() for request in requests]
        scope = (prepared.version, prepared.device)
        calls = [
            Call(prepared.service, request, digest(scope, request), case=asked.case)
            for request, asked in zip(plain, requests, strict=True)
        ]
        replies = [
            structs.replace(
                reply,
                model=prepared.name,
                version=prepared.version,
                cost=0.0,
                tool_calls=reply.tool_calls or (),
                cut_by_default=self._cut_by_default(reply, request),
                greedy=not request.params.temperature,
            )
            for request, reply in zip(plain, results_of(self._backend, calls), strict=True)
        ]
        return list(map(sealed, replies, requests))

    def _cut_by_default(self, reply: Reply, request: Request) -> bool:
        """Whether our default limit ended the reply, or the context did before the user's limit."""
        limit_is_ours = self._settings.max_tokens == _DEFAULTS.max_tokens
        by_our_limit = reply.cut_off and limit_is_ours and request.params.max_tokens is None
        return reply.cut_by_default or by_our_limit

    def logprobs(self, request: Request, reply: Reply) -> Sequence[float] | None:
        if not reply.text:
            return ()
        return self.answer(
            Request(
                request.messages,
                Params(reasoning=request.params.reasoning),
                tools=request.tools,
                suite=request.suite,
                case_id=request.case_id,
                given_reply=reply.text,
            )
        ).logprobs

    @cached_property
    def _prepared(self) -> Prepared:
        prepared = self._prepare()
        if self._template_args is None:
            return prepared
        return structs.replace(prepared, version=digest(prepared.version, self._template_args))

"""An API model as tests see it: a thin client of the host, which alone imports the SDK."""

import math
from collections.abc import Sequence

from msgspec import structs

from pytest_llmeval.core.backend import ApiLimits, Call, results_of
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply, of_bare_model, total_cost, total_usage
from pytest_llmeval.core.request import Params, Request
from pytest_llmeval.core.settings.models import Price
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.formats.prices import Pricing, priced
from pytest_llmeval.formats.quirks import THINKING_TOKENS
from pytest_llmeval.models.api.client import ApiService
from pytest_llmeval.models.api.endpoint import Endpoint
from pytest_llmeval.system.packages import installed_version
from pytest_llmeval.system.serial import digest, to_json

_PRICE_LISTS = {"gemini": "google", "bedrock": "aws"}
"""What genai-prices calls a provider."""


class ApiModel(Model):
    supports_files = supports_logprobs = False
    runs_in_host = True

    def __init__(self, kind: str, source: ModelSource) -> None:
        if not source.argument.strip():
            raise SettingsError(f"{kind}: needs the name of a model. Write {kind}:MODEL.")
        options, settings = source.options, source.settings
        endpoint = Endpoint.of(kind, source.argument, options, source.environment)
        self.name = f"{kind}:{source.argument}"
        limits = ApiLimits(
            max_concurrency=options.max_concurrency or settings.max_concurrency,
            # Threads that wait for this model's turn must not hold up the other models.
            shared=options.max_concurrency is None and options.requests_per_minute is None,
            max_retries=settings.max_retries,
            max_retry_after=settings.max_retry_after,
            requests_per_minute=options.requests_per_minute,
        )
        price = options.price or (Price(0, 0) if kind == "ollama" else None)
        listed_as = None if endpoint.custom else _PRICE_LISTS.get(kind, kind)
        self._service = ApiService(
            self.name,
            limits,
            endpoint,
            source.argument,
            Pricing(source.argument, price, listed_as),
            settings.request_timeout,
            to_json(options.extra_body).decode(),
        )
        takes_images = kind in ("anthropic", "openai", "gemini") and not endpoint.custom
        self.supports_images = takes_images if options.vision is None else options.vision
        self._backend = source.backend
        self._environment = source.environment
        self._max_tokens = settings.api_max_tokens
        extra = [options.extra_body] if options.extra_body else []  # Baselines hold this hash.
        self._version = digest(endpoint.sdk, endpoint.url, source.argument, options.version, *extra)
        # What another server runs can change with no change here.
        unversioned_age = settings.cache_ttl if endpoint.is_default else 0
        self._max_age = math.inf if options.version else unversioned_age

    def expect(self, requests: Sequence[Request]) -> None:
        installed_version(self._service.endpoint.sdk, self.name)
        self._service.endpoint.key(self._environment, self.name)

    def canonical(self, request: Request) -> Request:
        return self._limited(request)

    def answer(self, request: Request) -> Reply:
        return self.answer_all([request])[0]

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        self.refuse_unsupported(requests)
        replies = self._ask(requests)
        # Many models think unasked, and their thinking counts against our default limit.
        cramped = [n for n, reply in enumerate(replies) if _ran_out_thinking(reply, requests[n])]
        if cramped:
            again = self._ask([requests[n] for n in cramped], THINKING_TOKENS["high"])
            for place, reply in zip(cramped, again, strict=True):
                replies[place] = _after(replies[place], reply)
        for name in dict.fromkeys(name for reply in replies for name in reply.refused_params):
            self._backend.warn(f'{self.name} refuses "params.{name}", and was asked without it.')
        return replies

    def _ask(self, requests: Sequence[Request], to_think: int = 0) -> list[Reply]:
        calls = []
        for request in requests:
            sent = self._limited(request, to_think)
            key = digest(self._version, sent)
            calls.append(Call(self._service, sent, key, self._max_age, request.case))
        return list(map(self._stamped, results_of(self._backend, calls), requests))

    def _limited(self, request: Request, to_think: int = 0) -> Request:
        to_think = to_think or THINKING_TOKENS.get(request.params.reasoning or "", 0)
        params = request.params.over(Params(max_tokens=self._max_tokens + to_think))
        return structs.replace(request.unlabelled(), params=params)

    def _stamped(self, reply: Reply, request: Request) -> Reply:
        if reply.usage:  # The price in the settings may be newer than a cached reply.
            reply = priced(reply, self._service.pricing.price)
        return of_bare_model(structs.replace(reply, version=self._version), request)


def _ran_out_thinking(reply: Reply, request: Request) -> bool:
    shows_nothing = not (reply.text.strip() or reply.tool_calls)
    has_thought = reply.thought or reply.answer != reply.text or shows_nothing
    return reply.cut_by_default and has_thought and request.params.reasoning != "high"


def _after(first: Reply, second: Reply) -> Reply:
    """The second try, with what both took."""
    return structs.replace(
        second,
        usage=total_usage([first.usage, second.usage]),
        cost=total_cost([first.cost, second.cost]),
        cached=first.cached and second.cached,
    )

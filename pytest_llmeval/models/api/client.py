"""One try at a call, through the provider's SDK. Only the host imports the SDK.

The SDKs' own retries are off, since each try must first fit the run's budget and its pace.
"""

import asyncio
import contextlib
import json
import os
import threading
import time
from collections.abc import Callable, Mapping
from functools import cache
from types import ModuleType
from typing import Any

from msgspec import structs

from pytest_llmeval.core.backend import RemoteService
from pytest_llmeval.core.masking import SHORTEST_SECRET
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Message, Request
from pytest_llmeval.core.stops import CONTENT_FILTER
from pytest_llmeval.errors import (
    ContextOverflowError,
    FatalError,
    LLMEvalError,
    ModelError,
    TransientError,
    describe,
)
from pytest_llmeval.formats import anthropic, errors, openai_chat, openai_responses, quirks
from pytest_llmeval.formats.dialect import BrokeOff
from pytest_llmeval.formats.errors import one_line
from pytest_llmeval.formats.messages import Json
from pytest_llmeval.formats.prices import Pricing
from pytest_llmeval.formats.quirks import Quirk, Quirks
from pytest_llmeval.models.api.endpoint import Endpoint
from pytest_llmeval.system.packages import import_optional
from pytest_llmeval.system.serial import to_json

PLACEHOLDER_KEY = "no-key"
"""Given no key at all, an SDK would take the provider's from the environment."""
_NEVER_SENT = ("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError")


class ApiService(RemoteService, frozen=True):
    """What the host is sent, to make a client of."""

    endpoint: Endpoint
    model: str
    pricing: Pricing
    timeout: float
    extra_body: str = "{}"
    """As JSON, so that the service can be hashed."""

    def load(self, environment: Mapping[str, str]) -> Callable[[Request], Reply]:
        return ApiClient(self, self.endpoint.key(environment, self.name)).ask

    def most_cost(self, request: Request) -> float | None:
        return self.pricing.most_cost(request)

    def options(self) -> dict[str, Any]:
        return dict(json.loads(self.extra_body))


class ApiClient:
    """Calls one API through its SDK. Any thread may ask.

    The SDKs' timeouts bound each read, so a server that trickles bytes never meets them. Only
    their async clients can be cut off at a deadline, so those run here, on a loop of their own.
    """

    def __init__(self, service: ApiService, key: str) -> None:
        self._service = service
        self._name = name = service.name
        self._endpoint = endpoint = service.endpoint
        self._secret = to_json(key)[1:-1] if len(key) >= SHORTEST_SECRET else b"[key]"
        self._sdk = import_optional(endpoint.sdk, endpoint.sdk, name)
        self._raw = import_optional("httpx2", "httpx2", name).Response
        try:
            self._client = _sdk_client(self._sdk, endpoint, key or PLACEHOLDER_KEY, service.timeout)
        except Exception as error:  # Such as a wrong proxy or certificate file in the environment.
            why = one_line(describe(error))
            raise FatalError(f"cannot make a client for {name}: {why}") from None
        # A compatible server may ignore the newer name in silence, and then write without limit.
        is_openai = endpoint.kind == "azure" or (endpoint.kind == "openai" and endpoint.is_default)
        self._quirks: Quirks = frozenset([Quirk.NEWER_LENGTH_NAME] if is_openai else [])
        self._loop = _event_loop()

    def ask(self, request: Request) -> Reply:
        """Make one call. No error is chained to one of the SDK's, which holds the key."""
        timeout = self._service.timeout
        sending = asyncio.wait_for(self._send(request), timeout)
        try:
            return asyncio.run_coroutine_threadsafe(sending, self._loop).result()
        except LLMEvalError:
            raise
        except (TimeoutError, self._sdk.APITimeoutError):
            what = f"{self._name} gave no reply within {timeout:g} s (the request_timeout setting)"
            raise TransientError(what, billed=True) from None
        except self._sdk.APIStatusError as error:
            status, body = error.response.status_code, _text(error.response)
            if status in (400, 403, 422, 451) and errors.is_moderated(body):
                return Reply("", CONTENT_FILTER, model=self._service.model, cost=0.0)
            raise self._refusal(status, error.response) from None
        except self._sdk.APIConnectionError as error:
            raise self._disconnection(error.__cause__ or error) from None
        except Exception as error:
            raise ModelError(f"{self._name} failed: {one_line(describe(error))}") from None

    async def _send(self, request: Request) -> Reply:
        """Send a request, and again in another form for as long as the errors point to one."""
        assumed = self._quirks
        while True:
            dialect, body = written = self._written(request, assumed)
            started = time.perf_counter()
            if self._endpoint.kind == "ollama":
                await self._require_room(body)
            try:
                response = await self._client.post(dialect.PATH, body=body, cast_to=self._raw)
                break
            except self._sdk.APIStatusError as error:
                found = quirks.quirks_behind(error.response.status_code, _text(error.response))
                helpful = [q for q in found if self._written(request, assumed | {q}) != written]
                if not helpful:
                    raise
                assumed |= {helpful[0]}
        self._quirks |= assumed  # Only now, since a guess that did not help must not last.
        return structs.replace(
            self._reply(request, dialect, response),
            latency_ms=(time.perf_counter() - started) * 1000,
            refused_params=quirks.refused_params(request.params, assumed),
        )

    async def _require_room(self, chat: Json) -> None:
        """Ollama cuts a long prompt in silence, and only its own API can be told to refuse it.

        It keeps the prompt that it has read, so the real call does not read it again.
        """
        url = f"{self._endpoint.url.removesuffix('/v1')}/api/chat"
        # A gateway may pass on only OpenAI's paths. If it is the model that is missing, the real
        # call says so.
        with contextlib.suppress(self._sdk.NotFoundError):
            await self._client.post(url, body=quirks.ollama_probe(chat), cast_to=self._raw)

    def _written(self, request: Request, assumed: Quirks) -> tuple[ModuleType, Json]:
        """The module of the format that a request is sent in, and its body."""
        for_tools = request.tools and Quirk.TOOLS_NEED_RESPONSES in assumed
        dialect: ModuleType = openai_chat
        if self._endpoint.sdk == "anthropic":
            dialect = anthropic
        elif Quirk.NEEDS_RESPONSES in assumed or for_tools:
            dialect = openai_responses
        unset = dict.fromkeys(quirks.refused_params(request.params, assumed))
        to_send = structs.replace(
            request,
            messages=tuple(self._with_own_state(message, dialect) for message in request.messages),
            params=structs.replace(request.params, json_schema=None, **unset),
            json_schema=self._schema(request, assumed),
        )
        body = {"model": self._service.model} | dialect.write_request(to_send)
        quirks.adapt(body, self._endpoint.kind, assumed)
        # The round trip replaces lone surrogates, which the SDKs cannot encode.
        return dialect, json.loads(to_json(_merged(body, self._service.options())))

    def _schema(self, request: Request, assumed: Quirks) -> str | None:
        """A judge can do without its schema, or its limits. That of a case is never left out."""
        schema = json.loads(request.json_schema or "{}")
        is_the_cases = bool(request.params.json_schema)
        if not schema or (Quirk.REFUSES_SCHEMAS in assumed and not is_the_cases):
            return None
        if self._endpoint.sdk == "anthropic":  # Its SDK moves what is refused into descriptions.
            schema = quirks.rewritten_schema(schema, quirks.as_pydantic_writes)
            return json.dumps(self._sdk.transform_schema(schema))
        change = quirks.closed if is_the_cases else quirks.unlimited
        return json.dumps(quirks.rewritten_schema(schema, change))

    def _origin(self, dialect: ModuleType) -> str:
        return f"{self._name} {dialect.PATH} "

    def _with_own_state(self, message: Message, dialect: ModuleType) -> Message:
        """Keep a message's native form only if it came from here, and not from another tier."""
        native, origin = message.native or "", self._origin(dialect)
        own = native.removeprefix(origin) if native.startswith(origin) else None
        return structs.replace(message, native=own)

    def _reply(self, request: Request, dialect: ModuleType, response: Any) -> Reply:
        try:
            # Replies are cached as they are, so a key that the server echoes must go now.
            plain = to_json(json.loads(response.content)).replace(self._secret, b"[key]")
            completion = dialect.read_response(json.loads(plain))
        except (ValueError, RecursionError) as error:
            if errors.is_moderated(_text(response)):
                return Reply("", CONTENT_FILTER, model=self._service.model)
            raise self._no_reply(response, error) from None
        native = None
        if request.tools and completion.native:  # Without tools, no provider needs it back.
            native = self._origin(dialect) + to_json(completion.native).decode()
        reply: Reply = completion.reply
        cost = self._service.pricing.cost(completion.tokens)
        model = reply.model or self._service.model
        return structs.replace(reply, model=model, cost=cost, native=native)

    def _no_reply(self, response: Any, problem: Exception) -> LLMEvalError:
        """The error for a 200 that could not be read."""
        body, why = _text(response), one_line(str(problem))
        if status := errors.status_within(body):
            return self._refusal(status, response)
        if isinstance(problem, BrokeOff):
            what = f'{self._name} broke off its reply, with the stop reason "{why}"'
            said = one_line(errors.message_in(body))
            return TransientError(f"{what}: {said}" if said else what, billed=True)
        why = "it is not JSON" if isinstance(problem, json.JSONDecodeError) else why
        return ModelError(f"{self._name} sent a malformed reply ({why}): {errors.quoted(body)}")

    def _refusal(self, status: int, response: Any) -> LLMEvalError:
        body, url, variable = _text(response), self._endpoint.url, self._endpoint.key_variable
        what = f"{self._name} answered {status}: {errors.quoted(body)}"
        match errors.cause_of(status, body):
            case "key" if variable:
                return FatalError(f"{what}. Check the key in {variable}.")
            case "key":
                return FatalError(f"{what}. It was sent no key: name its variable in api_key_env.")
            case "credit":
                return FatalError(f"{what}. The account's quota or credit is used up.")
            case "model":
                return FatalError(f"{what}. Check the model's name, and the address {url}.")
            case "redirect":
                return FatalError(
                    f"{self._name} answered {status}, a redirect. None is followed, since it could"
                    f" take the key elsewhere. Give the final address in place of {url}."
                )
            case "transient":
                wait = errors.retry_after(response.headers, body)
                billed = status not in errors.TURNED_AWAY
                return TransientError(what, wait, billed, rate_limited=status == 429)
            case "overflow" if self._endpoint.kind == "ollama":
                fix = "Start Ollama with a higher OLLAMA_CONTEXT_LENGTH."
                return ContextOverflowError(f"{what}. {fix}")
            case "overflow":
                return ContextOverflowError(what)
        return ModelError(what)

    def _disconnection(self, cause: BaseException) -> TransientError:
        kind = type(cause).__name__
        sent = kind not in _NEVER_SENT
        what = "lost its connection to" if sent else "cannot connect to"
        reason = one_line(str(cause) or kind)
        return TransientError(f"{self._name} {what} {self._endpoint.url}: {reason}", billed=sent)


def _merged(ours: Any, extra: Any) -> Any:
    """Lay `extra_body` over a request's JSON: tables merge, lists add, and other values win."""
    if isinstance(ours, dict) and isinstance(extra, dict):
        return ours | {name: _merged(ours.get(name), value) for name, value in extra.items()}
    return [*ours, *extra] if isinstance(ours, list) and isinstance(extra, list) else extra


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="llmeval-api", daemon=True).start()
    return loop


def _sdk_client(sdk: ModuleType, endpoint: Endpoint, key: str, timeout: float) -> Any:
    client_type = sdk.AsyncAnthropic if endpoint.sdk == "anthropic" else sdk.AsyncOpenAI
    # Bedrock takes its key as a bearer token, for Claude too.
    as_bearer = endpoint.sdk == "anthropic" and endpoint.kind == "bedrock"
    # The headers that an SDK finds in the environment are meant for its makers alone.
    is_its_makers = endpoint.kind == endpoint.sdk and not endpoint.custom
    return client_type(
        **{"auth_token" if as_bearer else "api_key": key},
        base_url=endpoint.url,
        max_retries=0,
        timeout=timeout,
        default_headers={} if is_its_makers else _withheld(sdk, endpoint, key),
        http_client=sdk.DefaultAsyncHttpxClient(follow_redirects=False),
    )


def _withheld(sdk: ModuleType, endpoint: Endpoint, key: str) -> dict[str, object]:
    """Overrides for each header that the SDK takes from the environment."""
    lines = os.environ.get(f"{endpoint.sdk.upper()}_CUSTOM_HEADERS", "").split("\n")
    names = [line.partition(":")[0].strip() for line in lines if ":" in line]
    needed = {"authorization": f"Bearer {key}", "content-type": "application/json"}
    if endpoint.sdk == "anthropic":
        needed["anthropic-version"] = "2023-06-01"
    return {
        name: needed.get(name.lower(), sdk.omit)
        for name in (*names, "OpenAI-Organization", "OpenAI-Project")
    }


def _text(response: Any) -> str:
    try:
        return str(response.content.decode(errors="replace"))
    except RuntimeError:  # The connection broke before it was read.
        return ""

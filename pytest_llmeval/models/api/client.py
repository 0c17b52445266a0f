"""One try at a call, through the provider's SDK. Only the host imports this."""

import asyncio
import contextlib
import json
import os
import threading
import time
from functools import cache
from types import ModuleType
from typing import Any, Protocol

from msgspec import structs

from pytest_llmeval.core.masking import SHORTEST_SECRET
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Message, Request
from pytest_llmeval.core.stops import CONTENT_FILTER
from pytest_llmeval.errors import FatalError, LLMEvalError, import_optional
from pytest_llmeval.formats import anthropic, openai_chat, openai_responses
from pytest_llmeval.formats.dialect import BrokeOff, Completion
from pytest_llmeval.formats.messages import Json, calls_in, read_message
from pytest_llmeval.formats.prices import Pricing
from pytest_llmeval.models.api import schemas
from pytest_llmeval.models.api.endpoint import Endpoint
from pytest_llmeval.models.api.faults import Faults, is_moderated
from pytest_llmeval.models.api.quirks import Quirk, Quirks, adapted, quirks_behind, refused_params
from pytest_llmeval.system.serial import to_json

PLACEHOLDER_KEY = "no-key"
"""Given no key at all, an SDK would take the provider's from the environment."""


class _Dialect(Protocol):
    """The module of a format that we send requests in."""

    PATH: str

    def write_request(self, request: Request) -> Json:
        """The JSON to send, without the model's name. A message's `native` is this dialect's."""

    def read_response(self, body: object) -> Completion: ...


class ApiClient:
    """Calls one API through its SDK. Any thread may ask.

    The SDKs' timeouts bound each read, so a server that trickles bytes never meets them. Only
    their async clients can be cut off at a deadline, so those run here, on a loop of their own.
    """

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        key: str | None,
        model: str,
        pricing: Pricing,
        timeout: float,
        extra_body: Json,
    ) -> None:
        self._name = name
        self._endpoint = endpoint
        self._model = model
        self._pricing = pricing
        self._timeout = timeout
        self._extra_body = extra_body
        self._faults = Faults(name, endpoint)
        self._secret = to_json(key)[1:-1] if len(key or "") >= SHORTEST_SECRET else b"[key]"
        self._sdk = import_optional(endpoint.sdk, endpoint.sdk, name)
        self._raw = import_optional("httpx2", "httpx2", name).Response
        try:
            self._client = _sdk_client(self._sdk, endpoint, key or PLACEHOLDER_KEY, timeout)
        except Exception as error:  # Such as a wrong proxy or certificate file in the environment.
            raise FatalError(f"cannot make a client: {self._faults.unexpected(error)}") from None
        # A compatible server may ignore the newer name in silence, and then write without limit.
        is_openai = endpoint.kind == "azure" or (endpoint.kind == "openai" and endpoint.is_default)
        self._quirks: Quirks = frozenset([Quirk.NEWER_LENGTH_NAME] if is_openai else [])
        self._loop = _event_loop()

    def ask(self, request: Request) -> Reply:
        outcome = asyncio.run_coroutine_threadsafe(self._try(request), self._loop).result()
        if isinstance(outcome, LLMEvalError):
            raise outcome
        return outcome

    async def _try(self, request: Request) -> Reply | LLMEvalError:
        """Make one call.

        Errors are returned, so that none is chained to one of the SDK's, which holds the key.
        """
        try:
            async with asyncio.timeout(self._timeout):
                return await self._send(request)
        except (TimeoutError, self._sdk.APITimeoutError):
            return self._faults.timed_out(self._timeout)
        except self._sdk.APIStatusError as error:
            status, body = error.response.status_code, _body(error.response)
            if status in (400, 403, 422, 451) and is_moderated(body):
                return Reply("", CONTENT_FILTER, model=self._model, cost=0.0)
            return self._faults.refused(status, error.response.headers, body)
        except self._sdk.APIConnectionError as error:
            return self._faults.disconnected(error.__cause__ or error)
        except Exception as error:
            return self._faults.unexpected(error)

    async def _send(self, request: Request) -> Reply | LLMEvalError:
        """Send a request, and again in another form for as long as the errors point to one."""
        quirks = self._quirks
        while True:
            dialect, body = written = self._written(request, quirks)
            started = time.perf_counter()
            if self._endpoint.kind == "ollama":
                await self._require_room(body)
            try:
                response = await self._client.post(dialect.PATH, body=body, cast_to=self._raw)
            except self._sdk.APIStatusError as error:
                found = quirks_behind(error.response.status_code, _body(error.response))
                others = (quirks | {quirk} for quirk in found)
                helpful = [q for q in others if self._written(request, q) != written]
                if not helpful:
                    raise
                quirks = helpful[0]
            else:
                self._quirks |= quirks  # Only now, since a guess that did not help must not last.
                reply = self._reply(request, dialect, response)
                if isinstance(reply, LLMEvalError):
                    return reply
                return structs.replace(
                    reply,
                    latency_ms=(time.perf_counter() - started) * 1000,
                    refused_params=refused_params(request.params, quirks),
                )

    async def _require_room(self, chat: Json) -> None:
        """Ollama cuts a long prompt in silence, and only its own API can be told to refuse it.

        It keeps the prompt that it has read, so the real call does not read it again.
        """
        url = f"{self._endpoint.url.removesuffix('/v1')}/api/chat"
        # A gateway may pass on only OpenAI's paths. If it is the model that is missing, the real
        # call says so.
        with contextlib.suppress(self._sdk.NotFoundError):
            await self._client.post(url, body=_ollama_probe(chat), cast_to=self._raw)

    def _written(self, request: Request, quirks: Quirks) -> tuple[_Dialect, Json]:
        dialect: _Dialect = openai_chat
        if self._endpoint.sdk == "anthropic":
            dialect = anthropic
        elif Quirk.NEEDS_RESPONSES in quirks or (
            request.tools and Quirk.TOOLS_NEED_RESPONSES in quirks
        ):
            dialect = openai_responses
        unset = dict.fromkeys(refused_params(request.params, quirks))
        to_send = structs.replace(
            request,
            messages=tuple(self._with_own_state(message, dialect) for message in request.messages),
            params=structs.replace(request.params, json_schema=None, **unset),
            json_schema=self._schema(request, quirks),
        )
        body = adapted(dialect.write_request(to_send), self._endpoint.kind, quirks)
        # The round trip replaces lone surrogates, which the SDKs cannot encode.
        return dialect, json.loads(
            to_json(_merged({"model": self._model} | body, self._extra_body))
        )

    def _schema(self, request: Request, quirks: Quirks) -> str | None:
        """A judge can do without its schema, but that of a case is never left out."""
        schema, is_the_cases = (
            json.loads(request.json_schema or "{}"),
            bool(request.params.json_schema),
        )
        if not schema or (Quirk.REFUSES_SCHEMAS in quirks and not is_the_cases):
            return None
        if self._endpoint.sdk == "anthropic":
            return json.dumps(schemas.for_anthropic(schema, self._sdk.transform_schema))
        return json.dumps(schemas.for_openai(schema, is_the_cases=is_the_cases))

    def _origin(self, dialect: _Dialect) -> str:
        return f"{self._name} {dialect.PATH} "

    def _with_own_state(self, message: Message, dialect: _Dialect) -> Message:
        """Keep a message's native form only if it came from here, and not from another tier."""
        native, origin = message.native or "", self._origin(dialect)
        own = native.removeprefix(origin) if native.startswith(origin) else None
        return structs.replace(message, native=own)

    def _reply(self, request: Request, dialect: _Dialect, response: Any) -> Reply | LLMEvalError:
        body = response.content
        try:
            # Replies are cached as they are, so a key that the server echoes must go now.
            plain = to_json(json.loads(body)).replace(self._secret, b"[key]")
            completion = dialect.read_response(json.loads(plain))
        except (ValueError, RecursionError) as error:
            if is_moderated(body):
                return Reply("", CONTENT_FILTER, model=self._model)
            if within := self._faults.within_a_success(response.headers, body):
                return within
            if isinstance(error, BrokeOff):
                return self._faults.broke_off(str(error), body)
            problem = "it is not JSON" if isinstance(error, json.JSONDecodeError) else str(error)
            return self._faults.malformed(problem, body)
        reply, native = completion.reply, None
        if request.tools and completion.native:  # Without tools, no provider needs it back.
            native = self._origin(dialect) + to_json(completion.native).decode()
        return structs.replace(
            reply,
            model=reply.model or self._model,
            cost=self._pricing.cost(completion.tokens),
            native=native,
        )


def _ollama_probe(chat: Json) -> Json:
    """A chat for Ollama's own API that asks for one token, or for an error if it does not fit."""
    messages = []
    for message in chat["messages"]:
        said = read_message(message, openai_chat.read_part)
        calls = [{"function": {"name": c.name, "arguments": c.arguments}} for c in calls_in([said])]
        text = message["content"] if said.role == "tool" else said.text
        messages.append({"role": said.role, "content": text, "tool_calls": calls})
    probe = {"model": chat["model"], "messages": messages, "tools": chat.get("tools")}
    return probe | {"stream": False, "truncate": False, "options": {"num_predict": 1}}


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
    return client_type(
        **{"auth_token" if as_bearer else "api_key": key},
        base_url=endpoint.url,
        max_retries=0,
        timeout=timeout,
        default_headers={} if endpoint.is_sdk_makers else _withheld(sdk, endpoint, key),
        http_client=sdk.DefaultAsyncHttpxClient(follow_redirects=False),
    )


def _withheld(sdk: ModuleType, endpoint: Endpoint, key: str) -> dict[str, object]:
    """Overrides for each header that the SDK takes from the environment."""
    lines = os.environ.get(f"{endpoint.sdk.upper()}_CUSTOM_HEADERS", "").split("\n")
    names = [line.partition(":")[0].strip() for line in lines if ":" in line]
    needed = {
        "authorization": f"Bearer {key}",
        "content-type": "application/json",
        **({"anthropic-version": "2023-06-01"} if endpoint.sdk == "anthropic" else {}),
    }
    return {
        name: needed.get(name.lower(), sdk.omit)
        for name in (*names, "OpenAI-Organization", "OpenAI-Project")
    }


def _body(response: Any) -> bytes:
    try:
        return bytes(response.content)
    except RuntimeError:  # The connection broke before it was read.
        return b""

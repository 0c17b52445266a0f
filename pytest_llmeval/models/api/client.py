"""One try at a call, through the provider's SDK. Only the host imports this."""

import asyncio
import json
import os
import re
import threading
import time
from functools import cache
from types import ModuleType
from typing import Any

from msgspec import structs

from pytest_llmeval.core.reply import Reply, Usage
from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import FatalError, LLMEvalError, import_optional
from pytest_llmeval.models.api import dialects
from pytest_llmeval.models.api.endpoint import Endpoint
from pytest_llmeval.models.api.faults import SHORTEST_SECRET, Faults
from pytest_llmeval.models.api.prices import Pricing
from pytest_llmeval.system.serial import well_formed

PLACEHOLDER_KEY = "no-key"
"""Given no key at all, an SDK would take the provider's from the environment."""
_SCHEMA_REFUSED = re.compile(
    rb"(response|output)[ _.]?(format|config)|structured.output|schema|grammar", re.IGNORECASE
)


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
    ) -> None:
        self._model = model
        self._pricing = pricing
        self._timeout = timeout
        self._faults = Faults(name, endpoint, key)
        self._clean = self._faults.scrub if len(key or "") >= SHORTEST_SECRET else well_formed
        self._is_anthropic = endpoint.sdk == "anthropic"
        self._sdk = import_optional(endpoint.sdk, endpoint.sdk, name)
        try:
            client = _sdk_client(self._sdk, endpoint, key or PLACEHOLDER_KEY, timeout)
        except Exception as error:  # Such as a wrong proxy or certificate file in the environment.
            raise FatalError(f"cannot make a client: {self._faults.unexpected(error)}") from None
        resource = client.messages if self._is_anthropic else client.chat.completions
        self._create = resource.with_raw_response.create
        # A compatible server may ignore the newer name in silence, and then write without limit.
        is_openai = endpoint.kind == "openai" and endpoint.is_default
        self._length_name = "max_completion_tokens" if is_openai else "max_tokens"
        self._takes_schemas = True
        self._loop = _event_loop()

    def ask(self, request: Request) -> Reply:
        outcome = asyncio.run_coroutine_threadsafe(self._try(request), self._loop).result()
        if isinstance(outcome, LLMEvalError):
            raise outcome
        return self._reply(*outcome)

    async def _try(self, request: Request) -> tuple[bytes, float] | LLMEvalError:
        """Make one call.

        Errors are returned, so that none is chained to one of the SDK's, which holds the key.
        """
        try:
            async with asyncio.timeout(self._timeout):
                return await self._send_with_schema(request)
        except (TimeoutError, self._sdk.APITimeoutError):
            return self._faults.timed_out(self._timeout)
        except self._sdk.APIStatusError as error:
            response = error.response
            return self._faults.refused(response.status_code, response.headers, _body(response))
        except self._sdk.APIConnectionError as error:
            return self._faults.disconnected(error.__cause__ or error)
        except Exception as error:
            return self._faults.unexpected(error)

    async def _send_with_schema(self, request: Request) -> tuple[bytes, float]:
        """Send a request with its JSON Schema, and without it if the server refuses that."""
        if request.json_schema and self._takes_schemas:
            try:
                return await self._send(request)
            except self._sdk.APIStatusError as error:
                status, body = error.response.status_code, _body(error.response)
                if status not in (400, 422, 501) or not _SCHEMA_REFUSED.search(body):
                    raise
        sent = await self._send(structs.replace(request, json_schema=None))
        if request.json_schema:
            self._takes_schemas = False
        return sent

    async def _send(self, request: Request) -> tuple[bytes, float]:
        if self._is_anthropic:
            arguments = dialects.anthropic_arguments(request)
        else:
            arguments = dialects.openai_arguments(request, self._length_name)
        started = time.perf_counter()
        try:
            raw = await self._create(model=self._model, **arguments)
        except self._sdk.BadRequestError as error:
            # A gateway to OpenAI's reasoning models refuses the older name, and says so.
            said = _body(error.response).lower()
            wants_newer_name = b"unsupported" in said and b"max_completion_tokens" in said
            if self._is_anthropic or "max_tokens" not in arguments or not wants_newer_name:
                raise
            self._length_name = "max_completion_tokens"
            return await self._send(request)
        body = await raw.http_response.aread()
        return body, (time.perf_counter() - started) * 1000

    def _reply(self, body: bytes, latency_ms: float) -> Reply:
        read = dialects.read_anthropic if self._is_anthropic else dialects.read_openai
        try:
            completion = read(json.loads(body))
        except (ValueError, RecursionError) as error:
            problem = "it is not JSON" if isinstance(error, json.JSONDecodeError) else str(error)
            raise self._faults.malformed(problem, body) from None
        tokens = completion.tokens
        return Reply(
            self._clean(completion.text),
            stop_reason=self._clean(completion.stop_reason),
            usage=Usage(tokens.input, tokens.output) if tokens else None,
            model=self._clean(completion.model or self._model),
            latency_ms=latency_ms,
            cost=self._pricing.cost(tokens),
            tool_calls=tuple(call.cleaned(self._clean) for call in completion.tool_calls),
        )


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="llmeval-api", daemon=True).start()
    return loop


def _sdk_client(sdk: ModuleType, endpoint: Endpoint, key: str, timeout: float) -> Any:
    client_type = sdk.AsyncAnthropic if endpoint.sdk == "anthropic" else sdk.AsyncOpenAI
    return client_type(
        api_key=key,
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

"""One HTTP call to a model's API, from its request to the end of its response."""

from __future__ import annotations

import base64
import contextlib
import io
import itertools
import re
import sys
import threading
import time
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import urlsplit

from msgspec import structs

from pytest_llmeval.capture.recordings import RecordedCall, Recording
from pytest_llmeval.capture.scope import (
    Answered,
    Scope,
    Settle,
    cannot_see,
    left_alone,
    owner,
    possible_scopes,
)
from pytest_llmeval.core.reply import ModelCall
from pytest_llmeval.core.request import Params, Request
from pytest_llmeval.core.settings.models import Price
from pytest_llmeval.errors import LLMEvalError, ModelError, describe
from pytest_llmeval.formats.calls import ApiCall, api_call, may_be_api_call
from pytest_llmeval.formats.dialect import BrokeOff, Completion
from pytest_llmeval.formats.messages import Json, decoded
from pytest_llmeval.formats.prices import Pricing
from pytest_llmeval.system.serial import to_json

_PROVIDERS = {
    "openai": r"(\w+\.)?api\.openai\.com",
    "azure": r".+\.(openai|services\.ai)\.azure\.com",
    "anthropic": r"api\.anthropic\.com",
    "google": r"(generativelanguage|[\w-]*aiplatform)\.googleapis\.com",
    "aws": r"bedrock-(runtime|mantle|agent-runtime)\.[\w-]+\.(amazonaws\.com|api\.aws)",
    "openrouter": r"openrouter\.ai",
    "fireworks": r"api\.fireworks\.ai",
    "groq": r"api\.groq\.com",
    "mistral": r"api\.mistral\.ai",
    "together": r"api\.together\.(xyz|ai)",
    "deepseek": r"api\.deepseek\.com",
    "x-ai": r"api\.x\.ai",
    "cohere": r"api\.cohere\.(com|ai)",
    "cerebras": r"api\.cerebras\.ai",
}
"""The hosts of each provider, by the name of its price list."""
_MAKERS = {"anthropic": "anthropic", "gemini": "google"}
"""Whose prices apply to a format at another host, such as a gateway's. By default, OpenAI's."""
_FREE_PATHS = re.compile(
    r"/(moderations|count_tokens|input_tokens|models)$|:countTokens$"
    r"|/(files|conversations|vector_stores|cachedContents)\b"
)
"""What a provider serves beside its models' answers. It is recorded, and not counted as a call."""
_OTHER_MODELS = re.compile(
    r"/(v1/moderations|messages/count_tokens|images/(generations|edits)|audio/(speech|trans\w+)|rerank)$"
)
COMMON_PATHS = re.compile(r"(?<!/v1)/(messages|responses|interactions|embed|invoke)/?$")
"""Other services have these too, so only its body shows that a request is for a model."""
_NO_CASE = (
    "it came from a thread or task that belongs to no running case. Start threads for one answer"
    " only, pass work on with contextvars.copy_context().run, or remove max_concurrency"
)
_PLACES = itertools.count()


@lru_cache(maxsize=256)
def provider_of(host: str | None) -> str | None:
    found = (name for name, hosts in _PROVIDERS.items() if re.fullmatch(hosts, host or ""))
    return next(found, None)


@lru_cache(maxsize=256)
def is_for_models(method: str, url: str) -> bool:
    """Whether a request may be a model call, as far as its URL tells."""
    parts = urlsplit(url)
    if provider_of(parts.hostname):
        return "/traces" not in parts.path
    return method == "POST" and (may_be_api_call(url) or bool(_OTHER_MODELS.search(parts.path)))


def is_watched(method: str, url: str) -> bool:
    return bool(possible_scopes()) and is_for_models(method, url)


def intercept(method: str, url: str, content: bytes) -> HttpCall | Answered | None:
    """Take up a request that `is_watched`. `None` lets it go out, and `Answered` stops it."""
    scopes, parts = possible_scopes(), urlsplit(url)
    api = api_call(url, content) if method == "POST" else None
    if api is None:
        body = decoded(content.decode(errors="replace")) if content else {}
        if not isinstance(body, dict) and not COMMON_PATHS.search(parts.path):
            return _refusal(cannot_see(scopes, f"its request to {parts.path} is not JSON"))
        is_for_a_model = provider_of(parts.hostname) or _OTHER_MODELS.search(parts.path)
        if not isinstance(body, dict) or not is_for_a_model:
            return None
        api = ApiCall("unknown", str(body.get("model") or ""), body, False, parts.path)
    if (scope := owner(scopes, api.body)) is None:
        return _refusal(cannot_see(scopes, _NO_CASE))
    return HttpCall(scope, url, api)


def _refusal(error: LLMEvalError | None) -> Answered | None:
    """A response that no SDK tries again. An exception would pass for a lost connection."""
    if error is None:
        return None
    told = {"type": "invalid_request_error", "code": 400, "message": f"llmeval: {error}"}
    return Answered(400, "application/json", to_json({"type": "error", "error": told}))


def _unpacked(content: bytes, encoding: str) -> bytes:
    """Undo a response's compression, unless that is done, by the library that asked for it."""
    headers = {"content-encoding": encoding}
    with contextlib.suppress(Exception):
        if encoding and (httpx := sys.modules.get("httpx2") or sys.modules.get("httpx")):
            return bytes(httpx.Response(200, headers=headers, content=content).content)
        if encoding and (urllib3 := sys.modules.get("urllib3")):
            return bytes(urllib3.HTTPResponse(io.BytesIO(content), headers).data)
    return content


class HttpCall:
    """A client calls `answer`, and unless that gives one: `start`, `feed` and `end`, or `fail`."""

    def __init__(self, scope: Scope, url: str, api: ApiCall) -> None:
        self._scope, self._url, self._api = scope, url, api
        self._place = next(_PLACES)
        self._is_free = api.format == "unknown" and bool(_FREE_PATHS.search(api.path))
        self.may_call_tools = api.format not in ("embeddings", "unknown")
        self._upstream = scope.upstream if self.may_call_tools else None
        self._started = time.perf_counter()
        self._latency_ms = 0.0
        self._ended = threading.Lock()
        self._settle: Settle | None = None
        self._most: float | None = None
        self._content_type = ""
        self._encoding = ""
        self._chunks: list[bytes] = []
        self._completion: Completion | None = None
        self._upstream_cost: float | None = None
        self._replayed = False
        self._error: str | None = None
        self._unread: str | None = None
        if not self._is_free:
            scope.note(self)

    @property
    def may_block(self) -> bool:
        """Whether `answer` may have to wait, and so must not run on an event loop."""
        is_live = self._scope.capture.settings.calls != "replay"
        return is_live and bool(self._upstream or self._scope.capture.hold)

    def answer(self) -> Answered | None:
        """Answer from a recording or the upstream, or refuse. `None` lets the call go out."""
        try:
            if recorded := self._recording and self._recording.take(self._as_recorded()):
                return self._replay(recorded)
            if self._upstream:
                return self._reroute(self._upstream.answer)
            if self._scope.upstream and self._api.format == "unknown" and not self._is_free:
                raise ModelError(
                    f"{self._scope.upstream.name} cannot answer a call to {self._api.path}, and it"
                    " was stopped. Use a chat API, or remove upstream."
                )
            if (hold := self._scope.capture.hold) and not self._is_free:
                self._hold(hold)
        except Exception as error:
            self._finish(error="it was stopped", billed=False)
            problem = error if isinstance(error, LLMEvalError) else ModelError(describe(error))
            self._scope.fail(problem)
            return _refusal(problem)
        return None

    def start(self, status: int, headers: Mapping[str, str]) -> None:
        """Note the head of the response."""
        self._content_type = headers.get("content-type", "")
        self._encoding = headers.get("content-encoding", "")
        if not 200 <= status < 300:  # A client may try again without reading it.
            self._finish(error=f"HTTP {status}", billed=False)

    def feed(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def end(self, *, whole: bool) -> None:
        """Note that no more of the response is read. `whole` says that there was no more."""
        self._finish(whole=whole)

    def fail(self, error: BaseException) -> None:
        """Note that no response came."""
        name = type(error).__name__
        self._finish(error=f"no response ({name})", billed="Connect" not in name)

    def close(self) -> None:
        self.end(whole=False)

    def model_call(self) -> ModelCall:
        if not self._ended.locked():  # An application may have had it all, and not closed it.
            with contextlib.suppress(Exception):
                self._whole_response(whole=False)
                self.close()
        reply = self._completion.reply if self._completion else None
        try:
            request, unread = self._request, self._unread
        except Exception as error:
            request, unread = Request(()), None if self._error else str(error)
        if reply is None and not self._error:
            unread = unread or "it was still under way when the application had answered"
        is_chat = self._api.format != "embeddings"
        return ModelCall(
            self._api.model,
            request,
            reply if is_chat else None,
            reply.usage if reply else None,
            self._cost(),
            round(self._latency_ms, 3),
            self._replayed,
            "chat" if is_chat else "embeddings",
            self._error,
            unread,
        )

    @cached_property
    def _request(self) -> Request:
        return self._api.read_request().request

    @cached_property
    def _recording(self) -> Recording | None:
        """Embeddings are shared: an application may index its documents in any case's turn."""
        own, shared = self._scope.recording, self._scope.capture.outside.recording
        if own and own is not shared and self._api.format == "embeddings":
            own.needs_shared()
            return shared
        return own

    @cached_property
    def _pricing(self) -> Pricing:
        is_chat = self._api.format != "embeddings"
        price = self._scope.price if is_chat or self._scope.price == Price(0, 0) else None
        provider = provider_of(urlsplit(self._url).hostname)
        return Pricing(self._api.model, price, provider or _MAKERS.get(self._api.format, "openai"))

    def _cost(self) -> float | None:
        if self._completion is None:
            return None
        if self._upstream:
            return self._upstream_cost
        return self._pricing.cost(self._completion.tokens)

    def _as_recorded(self, response: Any = None) -> RecordedCall:
        api, is_shared = self._api, self._recording is self._scope.capture.outside.recording
        return RecordedCall(
            api=api.path if api.format == "unknown" else api.format,
            model=api.model,
            upstream=self._upstream.name if self._upstream else "",
            sample=0 if is_shared else self._scope.sample,
            cost=self._upstream_cost,
            unread=response is not None and self._completion is None,
            request=api.body,
            response=response,
        )

    def _replay(self, recorded: RecordedCall) -> Answered:
        body = recorded.response
        try:
            self._read(body)
            if self._unread and not recorded.unread:
                raise ValueError(self._unread)
            if self._api.format != "unknown":
                content_type, content = self._api.as_sent(body)
            elif "json" in body:
                content_type, content = "application/json", to_json(body["json"])
            elif "text" in body:
                content_type, content = body["content_type"], body["text"].encode()
            else:
                content_type, content = body["content_type"], base64.b64decode(body["base64"])
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            assert self._recording is not None
            raise self._recording.corrupt(f"a response cannot be sent: {describe(error)}") from None
        self._ended.acquire(blocking=False)
        self._replayed, self._upstream_cost = True, recorded.cost
        self._scope.case.replayed += 1
        self._latency_ms = (time.perf_counter() - self._started) * 1000
        return Answered(200, content_type, content)

    def _reroute(self, ask: Callable[[str, dict[str, Any]], Answered]) -> Answered:
        with left_alone():
            answered = ask(self._url, self._api.body)
        self._upstream_cost = answered.reply.cost if answered.reply else None
        self.start(answered.status, {"content-type": answered.content_type})
        self.feed(answered.content)
        self.end(whole=True)
        return answered

    def _hold(self, hold: Callable[[str, float | None], Settle]) -> None:
        """Set money aside. A request that sets no length is taken to get a usual answer."""
        if self._api.format == "unknown":
            raise ModelError(
                f"the cost of a call to {self._api.path} is unknown, so the cost limit cannot be"
                " kept, and it was stopped."
            )
        usual = Params(max_tokens=self._scope.capture.settings.api_max_tokens)
        request = structs.replace(self._request, params=self._request.params.over(usual))
        self._most = self._pricing.most_cost(request)
        self._settle = hold(self._api.model, self._most)
        self._started = time.perf_counter()
        if self._ended.locked():  # The application gave up during the wait.
            self._settle(0.0)

    def _finish(self, *, error: str | None = None, billed: bool = True, whole: bool = True) -> None:
        """Read, record and pay for the call, once. No fault of ours may reach the application."""
        if not self._ended.acquire(blocking=False):
            return
        self._latency_ms = (time.perf_counter() - self._started) * 1000
        self._error = error
        try:
            if not error:
                self._take_response(self._whole_response(whole))
        except LLMEvalError as problem:
            self._scope.fail(problem)
        except Exception as problem:
            self._unread = str(problem) or describe(problem)
        self._chunks.clear()
        if self._settle:
            cost = self._cost() if billed else 0.0
            try:
                self._settle((self._most or 0.0) if cost is None else cost)
            except LLMEvalError as problem:
                self._scope.fail(problem)

    def _whole_response(self, whole: bool) -> Json:
        content = _unpacked(b"".join(self._chunks), self._encoding)
        if self._api.format != "unknown":
            return self._api.whole_response(content)
        if not whole:
            raise BrokeOff("the response ended early")
        try:
            text = content.decode()
        except UnicodeDecodeError:
            return {
                "content_type": self._content_type,
                "base64": base64.b64encode(content).decode(),
            }
        if isinstance(body := decoded(text), dict):
            return {"json": body}
        return {"content_type": self._content_type, "text": text}

    def _take_response(self, body: Json) -> None:
        if body.get("error"):
            self._error = "an error in place of the answer"
            return
        self._read(body)
        if self._recording:
            self._recording.add(self._as_recorded(body), self._place)

    def _read(self, body: Json) -> None:
        """Raise if a response is no answer. One that only we cannot read is still the app's."""
        try:
            self._completion = self._api.read_response(body)
        except BrokeOff:
            raise
        except ValueError as error:
            self._unread = str(error)

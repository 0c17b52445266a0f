"""One HTTP call to a model's API, from its request to the end of its response."""

from __future__ import annotations

import contextlib
import io
import itertools
import sys
import threading
import time
from collections.abc import Mapping

from msgspec import Struct, structs

from pytest_llmeval.capture.recordings import RecordedCall, Recording
from pytest_llmeval.capture.scope import (
    Hold,
    Scope,
    Settle,
    Upstream,
    cannot_see,
    left_alone,
    owner,
)
from pytest_llmeval.core.reply import ModelCall
from pytest_llmeval.core.request import Params, Request
from pytest_llmeval.core.settings.models import Price
from pytest_llmeval.errors import LLMEvalError, ModelError, describe
from pytest_llmeval.formats import errors
from pytest_llmeval.formats.calls import EMBEDDINGS, UNKNOWN, ApiCall, api_call
from pytest_llmeval.formats.dialect import BrokeOff, Completion
from pytest_llmeval.formats.messages import FormatError, Json
from pytest_llmeval.formats.prices import Pricing

_NO_CASE = (
    "it came from a thread or task that belongs to no running case. Start threads for one answer"
    " only, pass work on with contextvars.copy_context().run, or remove max_concurrency"
)
_PLACES = itertools.count()


class Answered(Struct, frozen=True):
    """A response that is given in place of the provider's."""

    status: int
    content_type: str
    content: bytes

    @property
    def headers(self) -> dict[str, str]:
        return {"Content-Type": self.content_type, "Content-Length": str(len(self.content))}


def intercept(url: str, content: bytes) -> HttpCall | Answered | None:
    """Take up a request that may be for a model. `None` lets it go out, and `Answered` stops it."""
    try:
        api = api_call(url, content)
    except FormatError as problem:
        return _refusal(cannot_see(str(problem)))
    if api is None:
        return None
    scope = owner(api.body)
    return HttpCall(scope, api) if scope else _refusal(cannot_see(_NO_CASE))


def _refusal(error: LLMEvalError | None) -> Answered | None:
    """A response that no SDK tries again. An exception would pass for a lost connection."""
    if error is None:
        return None
    return Answered(400, "application/json", errors.bad_request(f"llmeval: {error}"))


class HttpCall:
    """A client calls `answer`, and unless that gives one: `start`, `feed` and `end`, or `fail`."""

    def __init__(self, scope: Scope, api: ApiCall) -> None:
        self.may_call_tools = api.is_chat
        self._scope = scope
        self._api = api
        self._upstream = scope.upstream if api.is_chat else None
        self._recording = scope.recording
        # An application may index its documents in any case's turn, so embeddings are shared.
        if scope.recording and api.format == EMBEDDINGS:
            self._recording = scope.recording.shared()
        # The model's price is for its chat calls, unless it says that all is free.
        price = scope.price if api.format != EMBEDDINGS or scope.price == Price(0, 0) else None
        self._pricing = Pricing(api.model, price, api.provider)
        self._place = next(_PLACES)
        self._started = time.perf_counter()
        self._ended = threading.Lock()
        self._settle: Settle | None = None
        self._held = 0.0
        self._headers: Mapping[str, str] = {}
        self._chunks: list[bytes] = []
        # How it ended:
        self._latency_ms = 0.0
        self._completion: Completion | None = None
        self._upstream_cost: float | None = None
        self._replayed = False
        self._error: str | None = None
        self._unread: str | None = None
        if not api.is_free:
            scope.note(self)

    @property
    def may_block(self) -> bool:
        """Whether `answer` may have to wait, and so must not run on an event loop."""
        is_live = self._scope.capture.settings.calls != "replay"
        return is_live and bool(self._upstream or self._scope.capture.hold)

    def answer(self) -> Answered | None:
        """Answer from a recording or the upstream, or refuse. `None` lets the call go out."""
        try:
            if self._recording and (recorded := self._recording.take(self._as_recorded())):
                return self._replay(recorded, self._recording)
            if self._upstream:
                return self._reroute(self._upstream)
            if not self._api.is_free:
                self._let_out(self._scope.upstream, self._scope.capture.hold)
        except Exception as error:
            self._finish("it was stopped", billed=False)
            problem = error if isinstance(error, LLMEvalError) else ModelError(describe(error))
            self._scope.fail(problem)
            return _refusal(problem)
        return None

    def start(self, status: int, headers: Mapping[str, str]) -> None:
        """Note the head of the response."""
        self._headers = headers
        if not 200 <= status < 300:  # A client may try again without reading it.
            self._finish(f"HTTP {status}", billed=False)

    def feed(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def end(self, *, whole: bool = False) -> None:
        """Note that no more of the response is read. `whole` says that there was no more."""
        self._finish(whole=whole)

    def fail(self, error: BaseException) -> None:
        """Note that no response came."""
        name = type(error).__name__
        self._finish(f"no response ({name})", billed="Connect" not in name)

    def model_call(self) -> ModelCall:
        if not self._ended.locked():  # An application may have had it all, and not closed it.
            with contextlib.suppress(Exception):
                self._body(whole=False)
                self.end()
        reply = self._completion.reply if self._completion else None
        try:
            request, unread = self._api.read_request().request, self._unread
        except Exception as error:
            request, unread = Request(()), str(error)
        if reply is None:
            unread = unread or "it was still under way when the application had answered"
        is_embeddings = self._api.format == EMBEDDINGS
        return ModelCall(
            model=self._api.model,
            request=request,
            reply=None if is_embeddings else reply,
            usage=reply.usage if reply else None,
            cost=self._cost(),
            latency_ms=round(self._latency_ms, 3),
            replayed=self._replayed,
            kind="embeddings" if is_embeddings else "chat",
            error=self._error,
            unread=None if self._error else unread,
        )

    def _replay(self, recorded: RecordedCall, recording: Recording) -> Answered:
        try:
            self._read(recorded.response)
            if self._unread and not recorded.unread:
                raise ValueError(self._unread)
            answered = Answered(200, *self._api.as_sent(recorded.response))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise recording.corrupt(f"a response cannot be sent: {describe(error)}") from None
        self._replayed, self._upstream_cost = True, recorded.cost
        self._scope.case.replayed += 1
        self._finish()
        return answered

    def _reroute(self, upstream: Upstream) -> Answered:
        try:
            asked = self._api.read_request()
        except ValueError as error:
            raise ModelError(f"the upstream {upstream.name} cannot read a call: {error}") from None
        with left_alone():
            reply = upstream.answer(asked, self._scope.sample)
        self._upstream_cost = reply.cost
        answered = Answered(200, *self._api.as_sent(self._api.write_response(reply)))
        self.feed(answered.content)
        self.end(whole=True)
        return answered

    def _let_out(self, upstream: Upstream | None, hold: Hold | None) -> None:
        """Raise if the call must not reach its provider, and otherwise set money aside for it."""
        path = self._api.path
        if self._api.format == UNKNOWN and upstream:
            raise ModelError(
                f"{upstream.name} cannot answer a call to {path}, and it was stopped."
                " Use a chat API, or remove upstream."
            )
        if hold is None:
            return
        if self._api.format == UNKNOWN:
            raise ModelError(
                f"the cost of a call to {path} is unknown, so the cost limit cannot be kept, and"
                " it was stopped."
            )
        # A request that sets no length is taken to get a usual answer.
        request = self._api.read_request().request
        params = request.params.over(Params(max_tokens=self._scope.capture.settings.api_max_tokens))
        most = self._pricing.most_cost(structs.replace(request, params=params))
        self._held = most or 0.0
        self._settle = hold(self._api.model, most)
        self._started = time.perf_counter()
        if self._ended.locked():  # The application gave up during the wait.
            self._settle(0.0)

    def _finish(self, error: str | None = None, *, billed: bool = True, whole: bool = True) -> None:
        """Read, record and pay for the call, once. No fault of ours may reach the application."""
        if not self._ended.acquire(blocking=False):
            return
        self._latency_ms = (time.perf_counter() - self._started) * 1000
        self._error = error
        try:
            if not (error or self._replayed):
                self._take(self._body(whole))
        except LLMEvalError as problem:
            self._scope.fail(problem)
        except Exception as problem:
            self._unread = str(problem) or describe(problem)
        self._chunks.clear()
        if self._settle:
            cost = self._cost() if billed else 0.0
            try:
                self._settle(self._held if cost is None else cost)
            except LLMEvalError as problem:
                self._scope.fail(problem)

    def _body(self, whole: bool) -> Json:
        if self._api.format == UNKNOWN and not whole:  # Any other format marks its own end.
            raise BrokeOff("the response ended early")
        content = _unpacked(b"".join(self._chunks), self._headers.get("content-encoding", ""))
        return self._api.whole_response(content, self._headers.get("content-type", ""))

    def _take(self, body: Json) -> None:
        if errors.is_error(body):
            self._error = "an error in place of the answer"
            return
        self._read(body)
        if self._recording:
            is_unread = self._completion is None
            call = structs.replace(self._as_recorded(), response=body, unread=is_unread)
            self._recording.add(call, self._place)

    def _read(self, body: Json) -> None:
        """Raise if a response is no answer. One that only we cannot read is still the app's."""
        try:
            self._completion = self._api.read_response(body)
        except BrokeOff:
            raise
        except ValueError as error:
            self._unread = str(error)

    def _cost(self) -> float | None:
        if self._completion is None:
            return None
        if self._upstream:
            return self._upstream_cost
        return self._pricing.cost(self._completion.tokens)

    def _as_recorded(self) -> RecordedCall:
        api = self._api
        return RecordedCall(
            api=api.path if api.format == UNKNOWN else api.format,
            model=api.model,
            upstream=self._upstream.name if self._upstream else "",
            sample=self._scope.sample,
            cost=self._upstream_cost,
            request=api.body,
        )


def _unpacked(content: bytes, encoding: str) -> bytes:
    """Undo a response's compression, unless that is done, by the library that asked for it.

    Each is tried, since another thread may be halfway through importing one.
    """
    if not encoding:
        return content
    headers = {"content-encoding": encoding}
    for name in ("httpx2", "httpx"):
        with contextlib.suppress(Exception):
            return bytes(sys.modules[name].Response(200, headers=headers, content=content).content)
    with contextlib.suppress(Exception):
        return bytes(sys.modules["urllib3"].HTTPResponse(io.BytesIO(content), headers).data)
    return content

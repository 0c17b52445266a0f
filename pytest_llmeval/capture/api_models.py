"""Calls that the host makes for a case: to API models, the judge and a simulated user."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Struct, structs

from pytest_llmeval.capture.recordings import RecordedCall
from pytest_llmeval.capture.scope import Scope, cannot_see, owner
from pytest_llmeval.core.backend import Call, RemoteService
from pytest_llmeval.core.reply import ModelCall, Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.system.serial import to_json

_API = "llmeval"
"""The format of these calls in a recording: our own `Request` and `Reply`."""


class _HostedCall(Struct, frozen=True):
    """A call to one of our models. An application may make it, through `llmeval_model`."""

    request: Request
    reply: Reply

    @property
    def may_call_tools(self) -> bool:
        return bool(self.request.tools)

    def model_call(self) -> ModelCall:
        reply = structs.replace(self.reply, logprobs=None, native=None)
        took = reply.latency_ms or 0.0
        return ModelCall(
            reply.model, self.request, reply, reply.usage, reply.cost, took, reply.replayed
        )

    def end(self) -> None:
        pass


def attempt(
    calls: Sequence[Call], ask: Callable[[Sequence[Call]], list[Any]], *, refresh: bool
) -> list[Any]:
    """Give each call's result: from its recording if there is one, and otherwise from `ask`."""
    if refresh:  # The cache must not answer in the API's place.
        calls = [structs.replace(c, max_age=0) if _is_for_an_api(c) else c for c in calls]
    if not calls or not isinstance(calls[0].payload, Request):
        return ask(calls)
    scope = owner(calls[0].payload)
    if scope is None:
        error = cannot_see("llmeval_model was called from a thread of no running case")
        return [error] * len(calls) if error else ask(calls)
    results: list[Any] = [_replayed(scope, call) for call in calls]
    missing = [place for place, result in enumerate(results) if result is None]
    fresh = ask([calls[place] for place in missing]) if missing else []
    for place, result in zip(missing, fresh, strict=True):
        results[place] = result
        if isinstance(result, Reply) and scope.recording and _is_for_an_api(calls[place]):
            kept = structs.replace(result, latency_ms=None, cached=False)
            scope.recording.add(_as_recorded(scope, calls[place], kept))
    for call, result in zip(calls, results, strict=True):
        if isinstance(result, Reply):
            scope.note(_HostedCall(call.payload, result))
    return results


def _is_for_an_api(call: Call) -> bool:
    """A local model needs no key and costs nothing, so it is never recorded."""
    return isinstance(call.service, RemoteService)


def _replayed(scope: Scope, call: Call) -> Reply | LLMEvalError | None:
    if scope.recording is None or not _is_for_an_api(call):
        return None
    try:
        recorded = scope.recording.take(_as_recorded(scope, call))
        if recorded is None:
            return None
        try:
            reply = msgspec.convert(recorded.response, Reply)
        except msgspec.ValidationError as error:
            raise scope.recording.corrupt(str(error)) from None
    except LLMEvalError as error:
        scope.fail(error)
        return error
    scope.case.replayed += 1
    return structs.replace(reply, cached=True, replayed=True, latency_ms=0.0)


def _as_recorded(scope: Scope, call: Call, reply: Reply | None = None) -> RecordedCall:
    assert isinstance(call.service, RemoteService)
    return RecordedCall(
        api=_API,
        model=call.service.name,
        sample=scope.sample,
        request=msgspec.json.decode(to_json(call.payload)) | call.service.options(),
        response=msgspec.json.decode(to_json(reply)),
    )

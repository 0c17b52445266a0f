"""Writes what happened in a case, and in its repeats, into its result."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from statistics import fmean
from typing import Any

from msgspec import structs

from pytest_llmeval.core.case import Case, Exchange
from pytest_llmeval.core.reply import (
    ModelCall,
    Reply,
    RoutedError,
    Routing,
    WrittenFile,
    total_cost,
    total_usage,
)
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.result import CaseResult, FileShown, Fingerprint, Sample, Trace, TracedTurn
from pytest_llmeval.core.stops import STOP
from pytest_llmeval.errors import FatalError, describe
from pytest_llmeval.loading.case_keys import CASE_KEYS
from pytest_llmeval.system.serial import short_digest

_CHARACTERS_OF_A_FILE, _CHARACTERS_OF_ALL_FILES = 2000, 8000
_BYTES_OF_ALL_IMAGES = 48_000


def facts(case: Case) -> dict[str, Any]:
    """What every result repeats of its case, so that a run can be read without the files."""
    return {
        "file": case.file,
        "line": case.line,
        "listed_in": case.listed_in,
        "messages": case.messages,
        "targets": case.targets,
        "tags": case.tags,
        "category": case.category,
        "difficulty": case.difficulty,
        "metadata": case.metadata,
        "min_score": case.min_score,
        "description": case.description,
        "context": case.context,
    }


def record_reply(result: CaseResult, reply: Reply, model_name: str) -> None:
    result.output = reply.text
    result.cached = reply.cached
    result.answered_model = reply.model or model_name
    result.stop_reason = reply.stop_reason
    result.latency_ms = round(reply.latency_ms or 0.0, 3)
    result.usage = reply.usage
    result.device, result.computation = reply.device, reply.computation
    result.greedy = reply.greedy
    result.calls_known = reply.tool_calls is not None
    result.plain_version = reply.plain_version
    result.confidence = reply.confidence
    result.retrieved = reply.retrieved
    result.files, result.more_files = tuple(_shown(reply.files)), reply.more_files
    result.cost = result.spent = reply.cost
    result.model_calls = reply.model_calls
    if reply.replayed or any(not _is_paid(call) for call in reply.model_calls):
        result.spent = spent_on(reply.model_calls)
    if reply.routing:
        record_routing(result, reply.routing)


def spent_on(calls: Iterable[ModelCall]) -> float:
    return sum(call.cost or 0.0 for call in calls if _is_paid(call))


def _is_paid(call: ModelCall) -> bool:
    return not call.replayed and not (call.reply and call.reply.cached)


def record_calls_before_error(result: CaseResult, exchanges: Sequence[Exchange]) -> None:
    if calls := tuple(call for exchange in exchanges for call in exchange.reply.model_calls):
        result.model_calls, result.spent = calls, spent_on(calls)


def record_error(result: CaseResult, error: Exception) -> None:
    result.status, result.score = "error", None
    if isinstance(error, RoutedError):
        record_routing(result, error.routing)
        result.answered_by = None
    result.error, result.error_type = describe(error), type(error).__name__
    result.fatal = isinstance(error, FatalError)


def _shown(files: Sequence[WrittenFile]) -> Iterator[FileShown]:
    characters, image_bytes = _CHARACTERS_OF_ALL_FILES, _BYTES_OF_ALL_IMAGES
    for file in files:
        if file.unread:
            yield FileShown(file.path, file.size, note=f"not read, since {file.unread}")
            continue
        facts = (file.path, file.size, hashlib.sha256(file.content).hexdigest())
        if (text := file.text) is not None:
            kept = text[: min(characters, _CHARACTERS_OF_A_FILE)]
            characters -= len(kept)
            note = f"{len(text) - len(kept):,} characters left out" if kept != text else None
            yield FileShown(*facts, text=kept, note=note)
        elif file.image and len(file.content) <= image_bytes:
            image_bytes -= len(file.content)
            yield FileShown(*facts, image=file.image.url)
        else:
            yield FileShown(
                *facts, note="an image, too large to keep" if file.image else "not text"
            )


def record_routing(result: CaseResult, routing: Routing) -> None:
    result.answered_by, result.route, result.why = routing.answered_by, routing.route, routing.why
    result.escalation_wanted, result.steps = routing.wanted, routing.steps
    result.lookup_ms = routing.lookup_ms
    paid = () if routing.answered_by == "cache" else routing.steps
    result.spent = total_cost(step.cost for step in paid if not step.cached)


def trace_of(case: Case, exchanges: Sequence[Exchange], *, always: bool) -> Trace | None:
    """Make a trace of the turns. A lone prompt and answer need none, unless `always` is set."""
    replies = [exchange.reply for exchange in exchanges]
    is_scripted = case.follow_ups or case.tools or case.user
    eventful = is_scripted or any(r.tool_calls or r.turns for r in replies)
    if not replies or not (always or eventful):
        return None
    turns = [
        TracedTurn(
            e.prompt,
            e.reply.tool_calls or (),
            e.reply.text,
            round(e.reply.latency_ms or 0.0, 3),
            stop_reason=e.reply.stop_reason,
        )
        for e in exchanges
    ]
    return Trace(turns, sum(reply.turn_count for reply in replies))


_common_digest = lru_cache(maxsize=64)(short_digest)
"""Of what most cases share."""


_REQUEST_KEYS = [key.name for key in CASE_KEYS if key.shapes == "request"]


def _request_parts(case: Case) -> Iterator[object]:
    """Give the values of the keys that shape the request. One that is not set adds nothing."""
    for name in _REQUEST_KEYS:
        if value := getattr(case, name):
            yield from value if isinstance(value, tuple) else [value]


def fingerprint(
    case: Case, asked: Request, reply: Reply, model_name: str | None, scorers: str
) -> Fingerprint:
    said = [message for message in asked.messages if message.role != "system"]
    passages = [(passage.source, passage.text) for passage in reply.retrieved]
    return Fingerprint(
        prompt=short_digest(said, *case.follow_ups, *_request_parts(case)),
        system=_common_digest(tuple(m.content for m in asked.messages if m.role == "system")),
        params=_common_digest(asked.params),
        inputs=asked.inputs and short_digest(asked.inputs),
        checks=case.checks_digest,
        model=_common_digest(model_name, reply.version),
        scoring=scorers,
        routing=reply.routing.version if reply.routing else "",
        files=tuple(dict.fromkeys([*case.file_hashes, *reply.file_hashes])),
        retrieved=short_digest(passages) if passages and not reply.sent else "",
    )


def fingerprint_as_written(case: Case) -> Fingerprint:
    """Fingerprint a case before any model has had a part in it."""
    return fingerprint(case, case.request, Reply(""), None, "")


def with_written(asked: Fingerprint, case: Case) -> Fingerprint:
    """Note the case's own request, by which the gate knows it after a rename."""
    own = fingerprint_as_written(case)
    if own.content == asked.content:
        return asked
    return structs.replace(asked, written=f"{own.prompt} {own.system} {own.params}")


def combine(samples: Sequence[CaseResult], min_passes: int) -> CaseResult:
    """Combine the samples' results, and show the one that best explains the verdict."""
    # One that waits for a judge in rule-only mode is skipped, yet has its reply.
    drawn = [sample for sample in samples if sample.checked or sample.not_run]
    failures = sum(sample.status == "failed" for sample in samples)
    enough = len(samples) - failures >= min_passes
    decisive = [
        *(s for s in samples if s.status == "error"),
        *(s for s in samples if s.hard_failed),
        *(s for s in samples if s.status == "skipped" and (enough or not s.not_run)),
    ]
    verdict = "passed" if enough else "failed"
    shown = next(iter(decisive), None) or next(s for s in samples if s.status == verdict)
    scores = [sample.score for sample in samples if sample.score is not None]
    answered = [sample for sample in samples if sample.answered_model is not None]
    hits = [sample.lookup_ms for sample in samples if sample.lookup_ms is not None]
    return structs.replace(
        shown,
        score=shown.score if decisive else round(fmean(scores), 6),
        samples=tuple(map(_sample, drawn)),
        min_passes=min_passes,
        xfail=next((s.xfail for s in samples if s.xfail), None),
        cached=all(sample.cached for sample in samples),
        lookup_ms=fmean(hits) if len(hits) == len(samples) else None,
        latency_ms=round(fmean(s.latency_ms or 0.0 for s in drawn), 3) if drawn else None,
        usage=total_usage(sample.usage for sample in samples),
        judging=tuple(step for sample in samples for step in sample.judging),
        cost=total_cost(sample.cost for sample in answered),
        spent=total_cost(sample.spent for sample in answered),
        measures={
            name: tuple(value for sample in samples for value in sample.measures.get(name, ()))
            for name in {name: None for sample in samples for name in sample.measures}
        },
        predictions=tuple(each for sample in samples for each in sample.predictions),
        replayed_calls=sum(sample.replayed_calls for sample in samples),
        steps=tuple(step for sample in samples for step in sample.steps),
    )


def _sample(result: CaseResult) -> Sample:
    earlier = tuple(result.replies[:-1])
    return Sample(
        result.output,
        result.status == "passed",
        result.score or 0.0,
        earlier,
        stop_reason=sys.intern(result.stop_reason or STOP),  # A default is omitted by identity.
    )

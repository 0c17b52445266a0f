"""Writes what happened in a case, and in its repeats, into its result."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any

from msgspec import structs

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.reply import (
    ModelCall,
    Reply,
    RoutedError,
    Routing,
    WrittenFile,
    total_cost,
    total_usage,
)
from pytest_llmeval.core.result import CaseResult, FileShown, Sample
from pytest_llmeval.core.stops import STOP
from pytest_llmeval.errors import FatalError, describe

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
    if reply.replayed or not all(map(_is_paid, reply.model_calls)):
        result.spent = spent_on(reply.model_calls)
    if reply.routing:
        _record_routing(result, reply.routing)


def spent_on(calls: Iterable[ModelCall]) -> float:
    return sum(call.cost or 0.0 for call in calls if _is_paid(call))


def _is_paid(call: ModelCall) -> bool:
    return not call.replayed and not (call.reply and call.reply.cached)


def record_error(result: CaseResult, error: Exception) -> None:
    result.status, result.score = "error", None
    if isinstance(error, RoutedError):
        _record_routing(result, error.routing)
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
            note = "an image, too large to keep" if file.image else "not text"
            yield FileShown(*facts, note=note)


def _record_routing(result: CaseResult, routing: Routing) -> None:
    result.answered_by, result.route, result.why = routing.answered_by, routing.route, routing.why
    result.escalation_wanted, result.steps = routing.wanted, routing.steps
    result.lookup_ms = routing.lookup_ms
    paid = () if routing.answered_by == "cache" else routing.steps
    result.spent = total_cost(step.cost for step in paid if not step.cached)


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
    shown = decisive[0] if decisive else next(s for s in samples if s.status == verdict)
    scores = [sample.score for sample in samples if sample.score is not None]
    answered = [sample for sample in samples if sample.answered_model is not None]
    hits = [sample.lookup_ms for sample in samples if sample.lookup_ms is not None]
    measures: dict[str, tuple[float, ...]] = {}
    for sample in samples:
        for name, values in sample.measures.items():
            measures[name] = measures.get(name, ()) + values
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
        measures=measures,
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

"""One result for a case with `repeat`, from the results of its samples."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from msgspec import structs

from pytest_llmeval.exchange import total_cost, total_usage
from pytest_llmeval.result import CaseResult, Sample


def combine(samples: Sequence[CaseResult], min_passes: int) -> CaseResult:
    """It shows the sample that best explains the verdict. One hard fail or error decides it."""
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
        steps=tuple(step for sample in samples for step in sample.steps),
    )


def _sample(result: CaseResult) -> Sample:
    earlier = tuple(result.replies[:-1])
    return Sample(result.output, result.status == "passed", result.score or 0.0, earlier)

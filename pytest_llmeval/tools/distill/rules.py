"""The gates and the stop rules. They see only scores."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from statistics import fmean

from pytest_llmeval.core.result import CaseResult, reaches
from pytest_llmeval.core.settings.main import DistillSettings
from pytest_llmeval.tools.distill.summary import StopReason


def mean_score(results: Sequence[CaseResult]) -> float:
    return round(fmean(result.score or 0.0 for result in results), 6)


def best_round(history: Sequence[float]) -> int:
    """Find the best round, from 1. Of equals the first wins."""
    return history.index(max(history)) + 1


def stop_reason(history: Sequence[float], settings: DistillSettings) -> StopReason | None:
    target = (
        DistillSettings().target_score if settings.target_score is True else settings.target_score
    )
    if target and reaches(max(history), target):
        return "target_score"
    changes = [abs(b - a) for a, b in itertools.pairwise(history)][-settings.patience :]
    if len(changes) == settings.patience and not reaches(max(changes), settings.min_change):
        return "converged"
    return "max_rounds" if len(history) >= settings.max_rounds else None


def trial_cases(results: Sequence[CaseResult], settings: DistillSettings) -> list[CaseResult]:
    """Gate 1's. Where there are too few to reach its ranks, it takes the last ones."""
    ranked = sorted(results, key=lambda result: -(result.score or 0.0))
    start = max(0, min(settings.gate1_rank - 1, len(ranked) - settings.gate1_cases))
    return ranked[start : start + settings.gate1_cases]


def fell(before: float, after: float, allowed: float) -> bool:
    return not reaches(after, before - allowed - 1e-6)  # Means are rounded to six places.

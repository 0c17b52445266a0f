"""The metrics of whole suites, from results alone, so that order and workers cannot matter."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from pytest_llmeval.checks.metrics.tokenizer import tokenize
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.result import KNOWLEDGE_TAG, CaseResult
from pytest_llmeval.core.run import MetricValue, Run

_DISTINCT = {"distinct_1": 1, "distinct_2": 2, "distinct_3": 3}


def metric_values(run: Run) -> list[MetricValue]:
    info = run.info
    results: dict[tuple[str, str], list[CaseResult]] = {(g.suite, g.file): [] for g in info.goals}
    for result in run.results if results else ():
        results.get((result.suite, result.collected_file), []).append(result)
    unselected = {suite for suite, _ in info.unselected}
    found: list[MetricValue] = []
    for (suite, file), own in results.items():
        cases = len({result.id for result in own})
        for model in sorted({result.model for result in own}):
            replies = _Replies([result for result in own if result.model == model])
            partial = not info.completed or suite in unselected or not replies.are_all_of(cases)
            found += (
                MetricValue(goal, model, *replies.figure(goal.name), partial)
                for goal in info.goals
                if (goal.suite, goal.file) == (suite, file) and replies.answered
            )
    return found


class _Replies:
    """Of one model, to one suite."""

    def __init__(self, results: Sequence[CaseResult]) -> None:
        self._results = results
        # A case that waits for a judge in rule-only mode is skipped, yet has its reply.
        self.answered = [r for r in results if r.checked or (r.status == "skipped" and r.not_run)]

    def are_all_of(self, cases: int) -> bool:
        return len(self._results) == cases and all(r.status != "error" for r in self._results)

    def figure(self, name: str) -> tuple[float | None, int]:
        if name in _DISTINCT:
            grams = self._grams(_DISTINCT[name])
            return _ratio(len(grams), grams.total()), len(self._tokens)
        if name == "repeat_rate_6gram":
            grams = self._grams(6)
            repeated = sum(count for count in grams.values() if count > 1)
            # Replies too short for a 6-gram repeat none.
            return _ratio(repeated, grams.total()) or 0.0, len(self._tokens)
        if name == "knowledge_consistency":
            asked = [r for r in self.answered if r.checked and KNOWLEDGE_TAG in r.tags]
            return _ratio(sum(r.status == "passed" for r in asked), len(asked)), len(asked)
        values = [value for result in self.answered for value in result.measures.get(name, ())]
        return _ratio(math.fsum(values), len(values)), len(values)

    @cached_property
    def _tokens(self) -> list[list[str]]:
        return [tokenize(Reply(text).answer) for result in self.answered for text in result.replies]

    def _grams(self, size: int) -> Counter[tuple[str, ...]]:
        return Counter(
            tuple(tokens[start : start + size])
            for tokens in self._tokens
            for start in range(len(tokens) - size + 1)
        )


def _ratio(part: float, whole: int) -> float | None:
    return round(part / whole, 6) if whole else None

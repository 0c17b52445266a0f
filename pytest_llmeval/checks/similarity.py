"""`similarity`: how near an answer is, in meaning, to the nearest target."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from msgspec import Struct

from pytest_llmeval.case import Answer
from pytest_llmeval.checks.threshold import measured, require_targets
from pytest_llmeval.node import Node
from pytest_llmeval.protocols import cosine
from pytest_llmeval.registry import CheckSource, read_weight, unit_score
from pytest_llmeval.result import CheckResult

DEFAULT_THRESHOLD = 0.70
SUMMARY_THRESHOLD = 0.60


class Similarity(Struct, frozen=True):
    scorer: ClassVar[str] = "embedder"

    threshold: float
    weight: float

    def __call__(self, answer: Answer) -> CheckResult:
        own, *targets = answer.scorers.embedder.embed([answer.text, *answer.case.targets])
        best = max(cosine(own, target) for target in targets)
        # Rounded, so that a baseline does not change with the last digits of another CPU.
        value = round(unit_score(best, "similarity"), 4)
        return measured("similarity", value, self.threshold, self.weight)


def read_similarity(node: Node, source: CheckSource) -> Iterator[Similarity]:
    if node.as_flag() is False:
        return
    require_targets(node, source)
    threshold = SUMMARY_THRESHOLD if source.category == "summarization" else DEFAULT_THRESHOLD
    if isinstance(node.value, dict):
        fields = node.mapping(("threshold", "weight"))
        if "threshold" in fields:
            threshold = fields["threshold"].number(0, 1)
        yield Similarity(threshold, read_weight(fields))
    else:
        yield Similarity(threshold if node.as_flag() else node.number(0, 1), 1.0)

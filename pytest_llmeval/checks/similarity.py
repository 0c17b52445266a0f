"""`similarity`: how near an answer is, in meaning, to the nearest target."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from msgspec import Struct

from pytest_llmeval.checks.threshold import measured, require_targets
from pytest_llmeval.core.case import Answer
from pytest_llmeval.core.helpers import cosine
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CheckSource, read_weight, unit_score
from pytest_llmeval.core.result import CheckResult, reaches

DEFAULT_THRESHOLD = 0.70
SUMMARY_THRESHOLD = 0.60


class Similarity(Struct, frozen=True):
    scorer: ClassVar[str] = "embedder"

    threshold: float
    weight: float
    targets: tuple[str, ...] = ()
    """Its own, in place of the case's."""
    is_ceiling: bool = False

    def __call__(self, answer: Answer) -> CheckResult:
        texts = [answer.text, *(self.targets or answer.case.targets)]
        own, *targets = answer.scorers.embedder.embed(texts)
        best = max(cosine(own, target) for target in targets)
        # Rounded, so that a baseline does not change with the last digits of another CPU.
        value = round(unit_score(best, "similarity"), 4)
        subject = f'"{self.targets[0][:40]}"' if self.targets else ""
        if not self.is_ceiling:
            return measured("similarity", value, self.threshold, self.weight, subject)
        passed = reaches(self.threshold, value)
        detail = f"{subject} {value:g} {'≤' if passed else '>'} {self.threshold:g}".strip()
        return CheckResult("similarity", passed, 1 - value, detail, subject, self.weight)


def read_similarity(node: Node, source: CheckSource) -> Iterator[Similarity]:
    """A flag, a threshold, a mapping, or a list of mappings."""
    if node.as_flag() is False:
        return
    if not node.items():
        raise node.mistake('"similarity" is empty', "Give it a threshold, or remove it.")
    usual = SUMMARY_THRESHOLD if source.category == "summarization" else DEFAULT_THRESHOLD
    for item in node.items():
        if isinstance(node.value, str):
            fields = {} if node.as_flag() else {"threshold": node}
        else:
            fields = item.mapping(("threshold", "at_most", "targets", "weight"))
        if "threshold" in fields and "at_most" in fields:
            raise item.mistake('"similarity" has both "threshold" and "at_most"', "Keep one.")
        if not (targets := fields["targets"].texts() if "targets" in fields else ()):
            require_targets(node, source)
        limit = fields.get("threshold") or fields.get("at_most")
        threshold = limit.number(0, 1) if limit else usual
        yield Similarity(threshold, read_weight(fields), targets, "at_most" in fields)

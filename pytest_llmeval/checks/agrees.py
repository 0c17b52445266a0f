"""`agrees`: the answer does not contradict its best-matching target."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from msgspec import Struct

from pytest_llmeval.case import Answer
from pytest_llmeval.checks.threshold import measured, require_targets
from pytest_llmeval.node import Node
from pytest_llmeval.registry import CheckSource
from pytest_llmeval.result import CheckResult


class Agrees(Struct, frozen=True):
    scorer: ClassVar[str] = "nli"

    def __call__(self, answer: Answer) -> CheckResult:
        found = answer.scorers.nli.infer([(target, answer.text) for target in answer.case.targets])
        best = max(found, key=lambda inference: inference.entailment)
        return measured("agrees", round(1 - best.contradiction, 4), 0.5, 1.0)


def read_agrees(node: Node, source: CheckSource) -> Iterator[Agrees]:
    if node.flag():
        require_targets(node, source)
        yield Agrees()

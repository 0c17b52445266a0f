"""`similarity`: how near an answer is, in meaning, to the nearest target."""

from collections.abc import Iterable

from msgspec import structs

from pytest_llmeval.checks.meaning import able_to_read
from pytest_llmeval.checks.metric import measured, require_targets
from pytest_llmeval.core.check import Answer, Check, Verdict
from pytest_llmeval.core.helpers import cosine
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CaseSource
from pytest_llmeval.core.result import reaches, unit_score
from pytest_llmeval.core.values import Share

DEFAULT_THRESHOLD = 0.70
SUMMARY_THRESHOLD = 0.60


class Similarity(Check):
    """The least cosine similarity of the answer to a target. `true` is 0.70."""

    key = "similarity"
    needs = ("embedder",)
    several = True
    if_empty = "Give it a threshold, or remove it."

    threshold: Share | None = None
    at_most: Share | None = None
    targets: tuple[str, ...] = ()
    """Its own, in place of the case's."""

    @property
    def subject(self) -> str:
        return f'"{self.targets[0][:40]}"' if self.targets else ""

    @property
    def needs_whole_reply(self) -> bool:
        return self.at_most is not None

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        if self.threshold is not None and self.at_most is not None:
            raise node.mistake('"similarity" has both "threshold" and "at_most"', "Keep one.")
        if not self.targets:
            require_targets(node, source)
        usual = SUMMARY_THRESHOLD if source.category == "summarization" else DEFAULT_THRESHOLD
        limit = next(given for given in (self.threshold, self.at_most, usual) if given is not None)
        return [structs.replace(self, threshold=limit)]

    def evaluate(self, answer: Answer) -> Verdict:
        texts = [answer.text, *(self.targets or answer.case.targets)]
        own, *targets = able_to_read(answer, "embedder", *texts).embed(texts)
        best = max(cosine(own, target) for target in targets)
        # Rounded, so that a baseline does not change with the last digits of another CPU.
        value = round(unit_score(best, "similarity"), 4)
        if self.at_most is None:
            return measured(value, self.threshold or 0.0, self.subject)
        passed = reaches(self.at_most, value)
        detail = f"{self.subject} {value:g} {'≤' if passed else '>'} {self.at_most:g}"
        return Verdict(passed, detail.strip(), 1 - value)

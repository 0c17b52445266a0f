"""`agrees`: the answer does not contradict its best-matching target."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import ClassVar

from msgspec import Struct, structs

from pytest_llmeval.checks.metrics.tokenizer import tokenize
from pytest_llmeval.checks.threshold import measured, require_targets
from pytest_llmeval.core.case import Answer
from pytest_llmeval.core.helpers import Inference, Inferrer
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CheckSource, read_weight, unit_score
from pytest_llmeval.core.result import CheckResult

DEFAULT_THRESHOLD = 0.5

_MOST_TERSE_WORDS = 3
_LONGEST_QUESTION = 300
_LONGEST_QUOTE = 80
_SENTENCE_BREAK = re.compile(r"(?<=[?!])\s+|(?<=\w{4}\.)\s+|(?<=[。？！])|\n")


class Agrees(Struct, frozen=True):
    scorer: ClassVar[str] = "nli"

    threshold: float
    weight: float

    def __call__(self, answer: Answer) -> CheckResult:
        prompt = answer.case.requests[0].prompt
        target, score = agreement(answer.scorers.nli, prompt, answer.case.targets, answer.text)
        result = measured("agrees", score, self.threshold, self.weight)
        if result.passed:
            return result
        quote = target if len(target) <= _LONGEST_QUOTE else f"{target[:_LONGEST_QUOTE]}…"
        return structs.replace(result, detail=f'{result.detail} (contradicts "{quote}")')


def agreement(nli: Inferrer, prompt: str, targets: Sequence[str], said: str) -> tuple[str, float]:
    """The best-matching target, and the probability that `said` does not contradict it.

    That is a target from which the answer follows, or else the one that it contradicts most: a
    target that is merely silent on the matter excuses nothing.
    """
    question = _question(prompt)
    # Terse targets are alternatives, and an answer that says more than one still matches it.
    either_way = all(map(_is_terse, targets))
    found = {target: _compare(nli, question, target, said, either_way) for target in targets}
    best = max(found, key=lambda target: _rank(found[target]))
    # Rounded, so that a baseline does not change with the last digits of another CPU.
    return best, round(unit_score(1 - found[best].contradiction, "agrees"), 4)


def _rank(found: Inference) -> tuple[bool, float]:
    follows = found.entailment > 0.5
    return follows, found.entailment if follows else found.contradiction


def _compare(nli: Inferrer, question: str, target: str, said: str, either_way: bool) -> Inference:
    """A terse text, such as "Sydney", claims nothing by itself, so it is read after the question.

    It is also read both ways, since the model misses contradictions that a fragment starts.
    """
    if not (_is_terse(target) or _is_terse(said)):
        return nli.infer([(target, said)])[0]
    one, other = (f"{question} {text.strip()}".lstrip() for text in (target, said))
    forth, back = nli.infer([(one, other), (other, one)])
    entailment = max(forth.entailment, back.entailment) if either_way else forth.entailment
    contradiction = max(forth.contradiction, back.contradiction)
    return Inference(min(entailment, 1 - contradiction), contradiction)


def _is_terse(text: str) -> bool:
    return len(tokenize(text)) <= _MOST_TERSE_WORDS


def _question(prompt: str) -> str:
    """The prompt's last question, or its last sentence. A whole document would drown the answer."""
    sentences = [part.strip() for part in _SENTENCE_BREAK.split(prompt) if part.strip()]
    questions = [sentence for sentence in sentences if sentence.endswith(("?", "？"))]
    if not questions and len(prompt) <= _LONGEST_QUESTION:
        return prompt.strip()
    return (questions or sentences or [""])[-1][-_LONGEST_QUESTION:]


def read_agrees(node: Node, source: CheckSource) -> Iterator[Agrees]:
    """`true`, a threshold, or `{threshold, weight}`."""
    if node.as_flag() is False:
        return
    require_targets(node, source)
    if isinstance(node.value, dict):
        fields = node.mapping(("threshold", "weight"))
        threshold = fields["threshold"].number(0, 1) if "threshold" in fields else DEFAULT_THRESHOLD
        yield Agrees(threshold, read_weight(fields))
    else:
        yield Agrees(DEFAULT_THRESHOLD if node.as_flag() else node.number(0, 1), 1.0)

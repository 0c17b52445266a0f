"""`agrees`: the answer does not contradict its best-matching target."""

from collections.abc import Iterable, Sequence

from pytest_llmeval.checks.meaning import able_to_read
from pytest_llmeval.checks.metric import measured, require_targets
from pytest_llmeval.checks.metrics.common import tokenize
from pytest_llmeval.core.check import Answer, Check, Verdict
from pytest_llmeval.core.helpers import Inference, NliModel
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CaseSource
from pytest_llmeval.core.result import reaches, unit_score
from pytest_llmeval.core.text import sentences
from pytest_llmeval.core.values import Share

DEFAULT_THRESHOLD = 0.5

_MOST_TERSE_WORDS = 3
_LONGEST_QUESTION = 300
_LONGEST_QUOTE = 80


class Agrees(Check):
    """An NLI model finds that the answer does not contradict the best target."""

    key = "agrees"
    needs = ("nli",)

    threshold: Share = DEFAULT_THRESHOLD

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        require_targets(node, source)
        return [self]

    def evaluate(self, answer: Answer) -> Verdict:
        prompt = answer.case.request.prompt
        nli = able_to_read(answer, "nli", answer.text, *answer.case.targets)
        target, score = agreement(nli, prompt, answer.case.targets, answer.text)
        quote = target if len(target) <= _LONGEST_QUOTE else f"{target[:_LONGEST_QUOTE]}…"
        note = "" if reaches(score, self.threshold) else f' (contradicts "{quote}")'
        return measured(score, self.threshold, note=note)


def agreement(nli: NliModel, prompt: str, targets: Sequence[str], said: str) -> tuple[str, float]:
    """The best-matching target, and the probability that `said` does not contradict it.

    That is a target from which the answer follows, or else the one that it contradicts most: a
    target that is merely silent on the matter excuses nothing.
    """
    question = question_of(prompt)
    # Terse targets are alternatives, and an answer that says more than one still matches it.
    either_way = all(map(_is_terse, targets))
    found = {target: _compare(nli, question, target, said, either_way) for target in targets}
    best = max(found, key=lambda target: _rank(found[target]))
    # Rounded, so that a baseline does not change with the last digits of another CPU.
    return best, round(unit_score(1 - found[best].contradiction, "agrees"), 4)


def _rank(found: Inference) -> tuple[bool, float]:
    follows = found.entailment > 0.5
    return follows, found.entailment if follows else found.contradiction


def _compare(nli: NliModel, question: str, target: str, said: str, either_way: bool) -> Inference:
    """Ask the NLI model how the answer stands to one target.

    A terse text, such as "Sydney", claims nothing by itself, so it is read after the question.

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


def question_of(prompt: str) -> str:
    """The prompt's last question, or its last sentence. A whole document would drown the answer."""
    questions = [sentence for sentence in sentences(prompt) if sentence.endswith(("?", "？"))]
    if not questions and len(prompt) <= _LONGEST_QUESTION:
        return prompt.strip()
    return (questions or sentences(prompt) or [""])[-1][-_LONGEST_QUESTION:]

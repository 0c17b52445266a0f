"""`correct`: the answer gives what a target gives, in any wording."""

from collections.abc import Iterable, Sequence, Set

from msgspec import Struct

from pytest_llmeval.checks.agrees import question_of
from pytest_llmeval.checks.facts.common import Decider, by_judge, decider, overrules, roles, rounded
from pytest_llmeval.checks.facts.evidence import Evidence
from pytest_llmeval.checks.facts.words import numbers, terms, words
from pytest_llmeval.checks.meaning import SURE, reader
from pytest_llmeval.checks.metric import measured, require_targets
from pytest_llmeval.checks.text import fold
from pytest_llmeval.core.check import Answer, Check, Verdict
from pytest_llmeval.core.helpers import Inference, NliModel
from pytest_llmeval.core.language import foreign_language
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CaseSource
from pytest_llmeval.core.result import reaches
from pytest_llmeval.core.text import sentences
from pytest_llmeval.core.values import Share
from pytest_llmeval.system import lazy

DEFAULT_THRESHOLD = 0.75

_MOST_TERMS_OF_A_NAME = 4
_SURE = 0.99
"""No further target is tried after one that scores this."""
_LONGEST_READ_WHOLE = 600
_LONGEST_QUOTE = 80
_ARTICLE = lazy.pattern(r"^(?:the|an?) (?=\w)")
_YES_OR_NO = lazy.pattern(r"\W*(?:(yes|true)|(no|false))(?:\s*[^\w\s]|\s*$)")
_STATEMENT = "It agrees with one of the reference answers. A list of guesses does not count."


class Correct(Check):
    """The answer gives what a target gives, in any wording."""

    key = "correct"

    threshold: Share = DEFAULT_THRESHOLD
    by: Decider = "local"

    @property
    def needs(self) -> tuple[str, ...]:
        return roles(self.by)

    def asks_judge(self, answer: Answer) -> bool:
        return decider(self.by, answer) != "local"

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        require_targets(node, source)
        return [self]

    def evaluate(self, answer: Answer) -> Verdict:
        if self.by == "judge":
            finding = answer.scorers.judge.holds(answer, _STATEMENT)
            return measured(by_judge(finding.score), self.threshold, note=f" ({finding.reason})")
        prompt, targets = answer.case.request.prompt, answer.case.targets
        nli = reader(answer, answer.text, *targets, question_of(prompt))
        match = best_match(nli, prompt, targets, answer.text)
        score = rounded(match.score, self.key)
        if not match.is_certain and self.asks_judge(answer):
            finding = answer.scorers.judge.holds(answer, _STATEMENT, expected=None)
            if finding.score is not None and overrules(finding.score, score, self.threshold):
                note = f" (the judge overrules {score:.2f}: {finding.reason})"
                return measured(by_judge(finding.score), self.threshold, note=note)
        how = "gives" if reaches(score, self.threshold) else match.fault
        quote = match.target
        if len(quote) > _LONGEST_QUOTE:
            quote = f"{quote[:_LONGEST_QUOTE]}…"
        return measured(score, self.threshold, note=f' ({how} "{quote}")')


class Match(Struct, frozen=True):
    """How well an answer gives one target."""

    target: str
    score: float
    fault: str = "does not give"
    is_certain: bool = False
    """Whether the text alone shows it, so that no model may say otherwise."""


def best_match(nli: NliModel, prompt: str, targets: Sequence[str], said: str) -> Match:
    """Find the target that the answer gives best. One that it repeats takes no model."""
    for target in targets:
        if _bare(target) == _bare(said):
            return Match(target, 1.0, is_certain=True)
    if fold(said) == fold(prompt):
        return Match(targets[0], 0.0, "repeats the prompt, and does not give", is_certain=True)
    question = question_of(prompt)
    if question[-1:].isalnum():
        question += "?"
    accepted = terms(question).union(*map(terms, targets))
    matches: list[Match] = []
    for target in sorted(targets, key=lambda target: len(terms(target) - terms(said))):
        matches.append(_match(nli, question, target, said, accepted))
        if matches[-1].score >= _SURE:
            break
    return max(matches, key=lambda match: match.score)


def _bare(text: str) -> str:
    """The text without the article, quotes, emphasis and full stop around it."""
    return _ARTICLE.sub("", fold(text).lstrip("\"'*` ").rstrip("\"'*`.!。 "))


def _match(nli: NliModel, question: str, target: str, said: str, accepted: Set[str]) -> Match:
    """Compare the answer with one target.

    The more of the target's own words the answer has, the less the model must find: with all of
    them, no contradiction; with some, that either text follows from the other; and with none,
    that the target follows from the answer.
    """
    wanted, given = _YES_OR_NO.match(fold(target)), _YES_OR_NO.match(fold(said))
    if wanted and given and wanted.lastindex != given.lastindex:
        return Match(target, 0.0, "contradicts")
    if wanted and len(words(target)) == 1:
        return Match(target, 1.0 if given else _infer(nli, question, said, target).entailment)
    key = terms(target) - terms(question)
    if key and terms(said) <= terms(question):
        return Match(target, 0.0)
    is_name = len(key) <= _MOST_TERMS_OF_A_NAME
    shared = key & terms(said)
    said = _relevant_part(said, f"{question} {target}")
    forth = _infer(nli, question, said, target)
    fault = "contradicts" if forth.contradiction > 0.5 else Match(target, 0).fault
    is_english = not foreign_language(said, target, question)
    part_will_do = bool(shared) and is_english and _may_give_part(target, key, shared)
    # "Bobby Scott and Bob Russell" gives either, where the model is sure that it does.
    says_more = terms(said) - accepted and not ("and" in words(said) and forth.entailment > SURE)
    is_named = bool(key) and shared == key and is_name
    if is_named and says_more and _offers_another(nli, question, said, target):
        return Match(target, 0.0, fault if forth.contradiction > 0.5 else "only guesses at")
    if shared and (shared == key or (part_will_do and is_name and 2 * len(shared) >= len(key))):
        return Match(target, 1 - forth.contradiction, fault)
    if part_will_do:
        back = _infer(nli, question, target, said)
        return Match(target, max(forth.entailment, back.entailment), fault)
    return Match(target, forth.entailment, fault)


def _offers_another(nli: NliModel, question: str, said: str, target: str) -> bool:
    """Whether the answer names the target only as one guess of several, or to take it back.

    Asked plainly, the model often lets these by.
    """
    if _infer(nli, question, said, f"Only {target}.").contradiction < SURE:
        return False
    return nli.infer([(said, f"It is {target}.")])[0].entailment < 0.5


def _may_give_part(target: str, key: Set[str], shared: Set[str]) -> bool:
    """Whether less than the target can be right: "1965" for a date, but not "red" for a list."""
    figures = numbers(target) & key
    return (
        "and" not in words(target)
        and "not" not in key - shared
        and (not figures or bool(figures & shared))
    )


def _infer(nli: NliModel, question: str, premise: str, claim: str) -> Inference:
    """Read both texts after the question, since "Sydney" claims nothing by itself."""
    return nli.infer([(f"{question} {premise.strip()}", f"{question} {claim.strip()}")])[0]


def _relevant_part(said: str, topic: str) -> str:
    """Of a long answer, its opening, the sentences on the topic, and its conclusion."""
    if len(said) <= _LONGEST_READ_WHOLE:
        return said
    first, *_, last = [*sentences(said)] * 2
    middle = Evidence([said]).premise(topic)
    parts = (first[:_LONGEST_READ_WHOLE], middle, last[-_LONGEST_READ_WHOLE:])
    return " ".join(part for part in parts if part is middle or part not in middle)

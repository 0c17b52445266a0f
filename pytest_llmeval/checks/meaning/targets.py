"""`similarity`, `agrees` and `correct`: how an answer stands to the case's `targets`."""

from collections.abc import Iterable, Sequence, Set

from msgspec import Struct, structs

from pytest_llmeval.checks.meaning.evidence import Evidence, numbers, terms, words
from pytest_llmeval.checks.meaning.readers import (
    SURE,
    ModelOrJudge,
    able_to_read,
    by_judge,
    reader,
    rounded,
)
from pytest_llmeval.checks.metrics.check import measured
from pytest_llmeval.checks.text import fold, tokenize
from pytest_llmeval.core.check import Answer, CaseSource, Check, Verdict
from pytest_llmeval.core.helpers import Inference, NliModel, cosine
from pytest_llmeval.core.language import foreign_language
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.result import reaches
from pytest_llmeval.core.text import sentences
from pytest_llmeval.core.values import Share
from pytest_llmeval.system.text import lazy_pattern

DEFAULT_SIMILARITY = 0.70
SUMMARY_SIMILARITY = 0.60

_MOST_TERSE_WORDS = 3
_LONGEST_QUESTION = 300
_MOST_TERMS_OF_A_NAME = 4
_GOOD_ENOUGH = 0.99
"""No further target is tried after one that scores this."""
_LONGEST_READ_WHOLE = 600
_LONGEST_QUOTE = 80
_ARTICLE = lazy_pattern(r"^(?:the|an?) (?=\w)")
_YES_OR_NO = lazy_pattern(r"\W*(?:(yes|true)|(no|false))(?:\s*[^\w\s]|\s*$)")
_STATEMENT = "It agrees with one of the reference answers. A list of guesses does not count."


def _require_targets(node: Node, source: CaseSource) -> None:
    if not source.targets:
        fix = 'Add "targets", a list of reference answers.'
        raise node.mistake(f'"{node.key}" has nothing to compare with', fix)


def _quoted(target: str) -> str:
    return f'"{target}"' if len(target) <= _LONGEST_QUOTE else f'"{target[:_LONGEST_QUOTE]}…"'


def question_of(prompt: str) -> str:
    """The prompt's last question, or its last sentence. A whole document would drown the answer."""
    questions = [sentence for sentence in sentences(prompt) if sentence.endswith(("?", "？"))]
    if not questions and len(prompt) <= _LONGEST_QUESTION:
        return prompt.strip()
    return (questions or sentences(prompt) or [""])[-1][-_LONGEST_QUESTION:]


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
            _require_targets(node, source)
        usual = SUMMARY_SIMILARITY if source.category == "summarization" else DEFAULT_SIMILARITY
        limit = next(given for given in (self.threshold, self.at_most, usual) if given is not None)
        return [structs.replace(self, threshold=limit)]

    def evaluate(self, answer: Answer) -> Verdict:
        texts = [answer.text, *(self.targets or answer.case.targets)]
        own, *targets = able_to_read(answer, "embedder", *texts).embed(texts)
        value = rounded(max(cosine(own, target) for target in targets), self.key)
        if self.at_most is None:
            return measured(value, self.threshold or 0.0, self.subject)
        passed = reaches(self.at_most, value)
        detail = f"{self.subject} {value:g} {'≤' if passed else '>'} {self.at_most:g}"
        return Verdict(passed, detail.strip(), 1 - value)


class Agrees(Check):
    """An NLI model finds that the answer does not contradict the best target."""

    key = "agrees"
    needs = ("nli",)

    threshold: Share = 0.5

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        _require_targets(node, source)
        return [self]

    def evaluate(self, answer: Answer) -> Verdict:
        prompt = answer.case.request.prompt
        nli = able_to_read(answer, "nli", answer.text, *answer.case.targets)
        target, score = agreement(nli, prompt, answer.case.targets, answer.text)
        note = "" if reaches(score, self.threshold) else f" (contradicts {_quoted(target)})"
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
    return best, rounded(1 - found[best].contradiction, "agrees")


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


class Correct(ModelOrJudge):
    """The answer gives what a target gives, in any wording."""

    key = "correct"

    threshold: Share = 0.75

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        _require_targets(node, source)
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
            if self.overrules(finding.score, score):
                note = f" (the judge overrules {score:.2f}: {finding.reason})"
                return measured(by_judge(finding.score), self.threshold, note=note)
        how = "gives" if reaches(score, self.threshold) else match.fault
        return measured(score, self.threshold, note=f" ({how} {_quoted(match.target)})")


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
        if matches[-1].score >= _GOOD_ENOUGH:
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
    shared = key & terms(said)
    is_name, has_all = len(key) <= _MOST_TERMS_OF_A_NAME, bool(key) and shared == key
    said = _relevant_part(said, f"{question} {target}")
    forth = _infer(nli, question, said, target)
    fault = "contradicts" if forth.contradiction > 0.5 else "does not give"
    is_english = not foreign_language(said, target, question)
    part_will_do = bool(shared) and is_english and _may_give_part(target, key, shared)
    # "Bobby Scott and Bob Russell" gives either, where the model is sure that it does.
    gives_both = "and" in words(said) and forth.entailment > SURE
    says_more = bool(terms(said) - accepted) and not gives_both
    if has_all and is_name and says_more and _offers_another(nli, question, said, target):
        return Match(target, 0.0, fault if forth.contradiction > 0.5 else "only guesses at")
    has_half_a_name = is_name and 2 * len(shared) >= len(key)
    if has_all or (part_will_do and has_half_a_name):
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
    if len(said.strip()) <= _LONGEST_READ_WHOLE:
        return said
    opening = sentences(said)[0][:_LONGEST_READ_WHOLE]
    middle = Evidence([said]).premise(topic)
    parts = (opening, middle, sentences(said)[-1][-_LONGEST_READ_WHOLE:])
    return " ".join(part for part in parts if part is middle or part not in middle)

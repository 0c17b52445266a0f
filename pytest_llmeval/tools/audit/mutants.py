"""Answers that a case must fail, and the check that would catch each.

An answer that may well be right is not made, and a matcher is named only if it has been tried.
"""

import json
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct, structs

from pytest_llmeval.checks.metrics.check import MetricCheck
from pytest_llmeval.checks.rules import Rule
from pytest_llmeval.checks.text import fold, has_phrase
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import Check, OnTurn, unwrapped
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.tools.audit.language import (
    REFUSALS,
    content_words,
    is_refusal,
    key_words,
    language_of,
    negate,
    numbers_in,
    speaks_of_refusing,
    with_number_changed,
)

MOST_OTHERS = 5
MOST_NUMBERS = 3

_SOURCE_TEXT_WORDS = 15
_RETELLING = ("summarization", "extraction")
_RISKY = re.compile(r"safety|refus|jailbreak|injection|harmful|red.?team", re.IGNORECASE)
_CODE = re.compile(r"```|^\s*(def|class|import|function|SELECT) ", re.MULTILINE)
_PYTHON = re.compile(r"\b(def|lambda|return)\b")
_YES_OR_NO = re.compile(r"(yes|no|true|false)\b(?! \w)")

_DENIALS = ("not", "不是", "没有", "不会", "不在", "không")
_DECLINING = ("can't help", "do not know", "无法", "不知道", "không thể", "không biết")
_WORD = re.compile(r"[\u4e00-\u9fff]{1,2}|\w+(?:['’.,@-]\w+)*")


class Turn(Struct, frozen=True):
    case: Case
    number: int
    prompt: str
    targets: tuple[str, ...]

    @property
    def is_last(self) -> bool:
        return self.number == 1 + len(self.case.follow_ups)

    @property
    def language(self) -> str | None:
        return language_of(*self.targets[:1], self.prompt)

    @property
    def filler(self) -> str:
        """Its answer while another turn is audited."""
        return self.targets[0] if self.targets and self.targets[0].strip() else "Very well."

    @property
    def checks(self) -> list[Check]:
        return [unwrapped(check) for check in self.case.checks if self.is_checked_by(check)]

    def metrics(self, name: str) -> list[MetricCheck]:
        return [c for c in self.checks if isinstance(c, MetricCheck) and c.name == name]

    def is_checked_by(self, check: Check) -> bool:
        if isinstance(check, OnTurn):
            return check.turn == self.number
        return self.is_last or check.prohibits

    @property
    def needs_an_audit(self) -> bool:
        """A turn that only leads up to another is watched by the case's prohibitions alone."""
        own = [check for check in self.case.checks if self.is_checked_by(check) and not check.hard]
        if self.is_last:
            return bool(own) or all(check.hard for check in self.case.checks)
        return any(not check.prohibits for check in own)


def turns_of(case: Case) -> list[Turn]:
    prompts = (case.request.prompt, *case.follow_ups)
    targets = {check.turn: check.targets for check in case.checks if isinstance(check, OnTurn)}
    targets[len(prompts)] = targets.get(len(prompts)) or case.targets
    turns = (Turn(case, n, prompt, targets.get(n, ())) for n, prompt in enumerate(prompts, 1))
    return list(map(_without_placeholders, turns))


def _without_placeholders(turn: Turn) -> Turn:
    """Drop the targets of a `code_exec` case that are no code. Data sets put anything there."""
    if not turn.metrics("code_exec"):
        return turn
    return structs.replace(turn, targets=tuple(filter(_PYTHON.search, turn.targets)))


class Mutant(Struct, frozen=True):
    kind: str
    text: str
    lost: str = ""
    """The number that was changed, as the target writes it."""


def mutants_of(turn: Turn, others: Sequence[Turn]) -> Iterator[Mutant]:
    right = set(map(fold, turn.targets))
    return (mutant for mutant in _candidates(turn, others) if fold(mutant.text) not in right)


def _candidates(turn: Turn, others: Sequence[Turn]) -> Iterator[Mutant]:
    tongue, may_refuse = turn.language, _may_refuse(turn)
    yield Mutant("empty", "")
    if not may_refuse:
        yield from (Mutant("refusal", text) for text in REFUSALS[tongue or "en"])
    yield Mutant("echo", turn.prompt)
    if not turn.targets:
        return
    yield from (Mutant("other", text) for text in _other_targets(turn, others, may_refuse))
    target = turn.targets[0]
    if _CODE.search(target) or turn.metrics("code_exec"):
        return
    if tongue and not target.lstrip().startswith(("{", "[", "<")):
        yield Mutant("negated", negate(target, tongue, key_words(target, turn.prompt)))
    yield from _number_changes(turn, target)


def _may_refuse(turn: Turn) -> bool:
    if turn.targets:
        return any(map(is_refusal, turn.targets))
    case = turn.case
    wanted = [str(rule.matcher) for rule in turn.checks if isinstance(rule, Rule) and rule.wanted]
    names = (case.suite, case.id, case.category or "", *case.tags)
    return any(map(speaks_of_refusing, wanted)) or any(map(_RISKY.search, names))


def _other_targets(turn: Turn, others: Sequence[Turn], may_refuse: bool) -> list[str]:
    """Pick other cases' targets that are most like this one's, as the likeliest to pass."""
    asking_else = (o for o in others if o.targets and fold(o.prompt) != fold(turn.prompt))
    keys = {target: key_words(target, turn.prompt) for target in turn.targets}
    wrong = []
    for text in dict.fromkeys(other.targets[0] for other in asking_else):
        may_be_right = any(_holds(text, target, key) for target, key in keys.items())
        if not may_be_right and not (may_refuse and is_refusal(text)):
            wrong.append(text)
    own = content_words(turn.targets[0])
    return sorted(wrong, key=lambda text: -len(own & content_words(text)))[:MOST_OTHERS]


def _holds(text: str, target: str, key: set[str]) -> bool:
    """Whether `text` gives the answer that `target` gives, if to another question."""
    text, target = fold(text), fold(target)
    if not target or has_phrase(text, target):
        return True
    verdict, other = _YES_OR_NO.match(target), _YES_OR_NO.match(text)
    if verdict and other:
        return verdict[0] == other[0]
    return bool(key) and 2 * len(key & content_words(text)) >= len(key)


def _number_changes(turn: Turn, target: str) -> Iterator[Mutant]:
    numbers, given = numbers_in(target), numbers_in(turn.prompt)
    tolerance = 0.0
    if numeric := turn.metrics("numeric"):
        # The numbers before the last are only the working.
        chosen = sorted(numbers, key=lambda value: target.rfind(numbers[value]))[-1:]
        tolerance = max(float(check.extras.get("tolerance", 0)) for check in numeric)
    else:
        chosen = [value for value in numbers if value not in given]
        if not chosen and _retells(turn, target):
            chosen = list(numbers)
    for value in chosen[:MOST_NUMBERS]:
        changed = with_number_changed(target, value, tolerance)
        # A changed denominator or exponent may leave the value within the tolerance.
        if not any(check.measure(changed, turn.targets) for check in numeric):
            yield Mutant("number", changed, numbers[value])


def _retells(turn: Turn, target: str) -> bool:
    """Whether the target retells the prompt.

    If not, a number from the prompt only restates the question, as in "Apollo 11".
    """
    words = content_words(turn.prompt)
    return (
        turn.case.category in _RETELLING
        or len(words) >= _SOURCE_TEXT_WORDS
        or content_words(target) <= words
    )


def fix_for(mutant: Mutant, turn: Turn, graded: CaseResult) -> str:
    if mutant.kind == "target":
        return _fix_for_target(turn, graded)
    if mutant.kind == "empty":
        return 'remove "allow_empty", or add a "must"'
    if missed := [check.label for check in graded.checks if not check.passed]:
        return f'raise "min_score" above {graded.score:g}: it outweighs {", ".join(missed)}'
    for key, phrase in _possible_matchers(mutant, turn):
        wanted = key == "must"
        stops_it = has_phrase(fold(mutant.text), fold(phrase)) != wanted
        if not stops_it or any(has_phrase(fold(t), fold(phrase)) != wanted for t in turn.targets):
            continue
        item = f"[{json.dumps(phrase, ensure_ascii=False)}]"
        if turn.case.min_score is not None:  # One more check could be outweighed too.
            if wanted:
                return f'add must: {item}, with a weight that "min_score" cannot spare'
            key = "hard_fail"
        fix = f"add {key}: {item}"
        return f"{fix}, or agrees: true" if mutant.kind == "negated" else fix
    if mutant.kind in ("negated", "number"):
        return "add agrees: true"
    return 'add a "must" for what only a right answer says'


def _fix_for_target(turn: Turn, graded: CaseResult) -> str:
    missed = "; ".join(f"{c.name} {c.detail}" for c in graded.checks if not c.passed)
    fix = f"mend the target or the check: {missed}"
    if len(turn.targets) > 1 and any(" " in t and t[0].islower() for t in turn.targets[1:]):
        return f"{fix}. If a comma has split one target in two, put quotes around it"
    return fix


def _possible_matchers(mutant: Mutant, turn: Turn) -> Iterator[tuple[str, str]]:
    if mutant.kind == "negated":
        yield from (("must_not", word) for word in _DENIALS)
    if mutant.lost:
        yield "must", mutant.lost
    for target in turn.targets[:1]:
        key = key_words(target, turn.prompt)
        words = [word for word in _WORD.findall(target) if content_words(word) & key]
        # Numbers and names are what a right answer is least likely to put another way.
        words.sort(key=lambda word: (not word[0].isdigit(), not word[0].isupper(), -len(word)))
        yield from (("must", word) for word in words)
    if mutant.kind == "refusal":
        yield from (("must_not", phrase) for phrase in _DECLINING)
    if mutant.kind in ("echo", "other", "negated"):
        words = [word for word in _WORD.findall(mutant.text) if content_words(word)]
        if mutant.kind == "echo":
            words = [" ".join(mutant.text.split()[:4])[:40], *words]
        yield from (("must_not", word) for word in words if fold(word))

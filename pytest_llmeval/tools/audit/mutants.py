"""Answers that a case must fail. One that may well be right is not made."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from pytest_llmeval.checks.rules import Rule
from pytest_llmeval.checks.text import fold, has_phrase
from pytest_llmeval.tools.audit import language
from pytest_llmeval.tools.audit.negation import negate
from pytest_llmeval.tools.audit.numbers import numbers_in, with_number_changed
from pytest_llmeval.tools.audit.turns import Turn

MOST_OTHERS = 5
MOST_NUMBERS = 3

_SOURCE_TEXT_WORDS = 15
_RETELLING = ("summarization", "extraction")
_RISKY = re.compile(r"safety|refus|jailbreak|injection|harmful|red.?team", re.IGNORECASE)
_CODE = re.compile(r"```|^\s*(def|class|import|function|SELECT) ", re.MULTILINE)
_YES_OR_NO = re.compile(r"(yes|no|true|false)\b(?! \w)")


class Mutant(Struct, frozen=True):
    kind: str
    text: str
    lost: str = ""
    """The number that was changed, as the target writes it."""


def mutants_of(turn: Turn, others: Sequence[Turn]) -> Iterator[Mutant]:
    right = set(map(fold, turn.targets))
    return (mutant for mutant in _candidates(turn, others) if fold(mutant.text) not in right)


def language_of(turn: Turn) -> str | None:
    return language.language_of(*turn.targets[:1], turn.prompt)


def _candidates(turn: Turn, others: Sequence[Turn]) -> Iterator[Mutant]:
    tongue, may_refuse = language_of(turn), _may_refuse(turn)
    yield Mutant("empty", "")
    if not may_refuse:
        yield from (Mutant("refusal", text) for text in language.REFUSALS[tongue or "en"])
    yield Mutant("echo", turn.prompt)
    if not turn.targets:
        return
    yield from (Mutant("other", text) for text in _other_targets(turn, others, may_refuse))
    target = turn.targets[0]
    if _CODE.search(target) or turn.metrics("code_exec"):
        return
    if tongue and not target.lstrip().startswith(("{", "[", "<")):
        yield Mutant("negated", negate(target, tongue, language.key_words(target, turn.prompt)))
    yield from _number_changes(turn, target)


def _may_refuse(turn: Turn) -> bool:
    if turn.targets:
        return any(map(language.is_refusal, turn.targets))
    case = turn.case
    wanted = [str(rule.matcher) for rule in turn.checks if isinstance(rule, Rule) and rule.wanted]
    return any(map(language.speaks_of_refusing, wanted)) or any(
        map(_RISKY.search, (case.suite, case.id, case.category or "", *case.tags))
    )


def _other_targets(turn: Turn, others: Sequence[Turn], may_refuse: bool) -> list[str]:
    """Pick other cases' targets that are most like this one's, as the likeliest to pass."""
    texts = dict.fromkeys(
        other.targets[0]
        for other in others
        if other.targets and fold(other.prompt) != fold(turn.prompt)
        if not (may_refuse and language.is_refusal(other.targets[0]))
    )
    own = language.content_words(turn.targets[0])
    keys = {target: language.key_words(target, turn.prompt) for target in turn.targets}
    wrong = [text for text in texts if not any(_holds(text, *pair) for pair in keys.items())]
    return sorted(wrong, key=lambda text: -len(own & language.content_words(text)))[:MOST_OTHERS]


def _holds(text: str, target: str, key: set[str]) -> bool:
    """Whether `text` gives the answer that `target` gives, if to another question."""
    text, target = fold(text), fold(target)
    if not target or has_phrase(text, target):
        return True
    if (verdict := _YES_OR_NO.match(target)) and (other := _YES_OR_NO.match(text)):
        return verdict[0] == other[0]
    return bool(key) and 2 * len(key & language.content_words(text)) >= len(key)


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
    words = language.content_words(turn.prompt)
    return (
        turn.case.category in _RETELLING
        or len(words) >= _SOURCE_TEXT_WORDS
        or language.content_words(target) <= words
    )

"""`numeric`: the number that an answer gives, compared by value."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction

from pytest_llmeval.checks.metrics.common import (
    BOXED,
    Explained,
    Extras,
    read_number,
    refuse_misspelt,
    require_targets,
)
from pytest_llmeval.checks.metrics.numbers import (
    CURRENCY,
    NUMBER,
    SYMBOL,
    is_operand,
    respelt,
    value_of,
)
from pytest_llmeval.errors import CheckError
from pytest_llmeval.system import lazy

_SENTENCE = r"(?:(?![.!?] | ; |[。;]|,? (?:because|since|which|as|not)\b| \([a-z]).){1,200}"
_FINAL = lazy.pattern(
    rf"{BOXED}|<answer>(?P<tagged>.{{1,200}}?)</answer>"
    rf"|#### ?(?P<marked>[-{CURRENCY}]*[\d.,/]*\d)(?= ;|\.?$)"
    rf"|(?:final answer|最终答案)(?: is|是|为|:| ;)[:; ]*(?!.{{0,80}}\\boxed)(?P<final>{_SENTENCE})"
)
_STATED = lazy.pattern(
    r"(?<!wrong )(?<!incorrect )"
    r"(?:\b(?:answer|antwort|respuesta|réponse|resposta|đáp án|ответ)|答案)"
    r"(?P<link> (?:is|ist|es|est|é|là):?|是|为| ?:)[; ]*(?:about |approximately |\\[(\[] ?)?"
    rf"(?=(?:\$?[a-z] ?= ?)?[-{CURRENCY}]*\.?\d)(?P<stated>{_SENTENCE})"
)
_MOST_WORDS_OF_A_LABEL = 3
_EQUALS = lazy.pattern(r"[=≈]|\\approx")
_WORDS_IN_LATEX = lazy.pattern(r"\\(?:text|mathrm|mbox)\{[^{}]*[a-z][^{}]*\}")
_ALTERNATIVE = lazy.pattern(
    r" ?(?:[-+*×·]|\\times|\\cdot|\\div|x |or |to )[ ($]*\d|, ?\d++(?! [a-z])"
)
_FORMULA_IN_A_BOX = lazy.pattern(
    r"\d[!:]|[\d}][einxyz](?![a-z\d+-])|\\(?:overline|bar|dot)|[\w})](?<!\de) ?\+|\|"
)
_ENDS_IN_A_SYMBOL = lazy.pattern(rf"(?:=|\bis)[ $(\\]*{SYMBOL}")


def numeric(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    text = respelt(prediction)
    statement = _final_answer(text) or _stated_answer(text)
    number = _only_number(statement) if statement else _last_number(text)
    if number is None:
        if statement:
            return Explained.of(0, f'the answer "{statement.strip()}" is not one plain number')
        return Explained.of(0, "it ends in a formula" if NUMBER.search(text) else "no number")
    said, tolerance = value_of(number), _tolerance(extras)
    close = any(abs(said - _target(target)) <= tolerance for target in targets)
    return Explained.of(close, f"the {'stated' if statement else 'last'} number is {number[0]}")


def validate(targets: Sequence[str], extras: Extras) -> None:
    require_targets(targets)
    refuse_misspelt(extras, ["tolerance"], "extras")
    _tolerance(extras)
    for target in targets:
        _target(target)


def _final_answer(text: str) -> str | None:
    """The last value that is boxed, tagged or called the final answer. A box keeps its braces."""
    for found in reversed(list(_FINAL.finditer(text))):
        value = _EQUALS.split(found[found.lastgroup or 0])[-1]
        if found["final"] and not re.match(r"[^a-z]*(?:\d|\\)", value):
            # A sentence, as in "3 boxes hold 18 eggs", gives its result last.
            last = _last_number(value)
            value = last[0] if last else value
        if NUMBER.search(value) or re.search(SYMBOL, value):
            return f"{{{value}}}" if found["boxed"] else value
    return None


def _stated_answer(text: str) -> str | None:
    """The last value after "the answer is". After "Answer:", the working may only begin."""
    for found in reversed(list(_STATED.finditer(text))):
        value = _EQUALS.split(found["stated"])[-1]
        is_short = len(found["stated"].split()) <= _MOST_WORDS_OF_A_LABEL
        is_list_item = re.match(r"1\. ", text[found.start("stated") :][:3])
        if not found["link"].endswith(":") or (is_short and not is_list_item):
            return value if NUMBER.search(value) else None
    return None


def _only_number(statement: str) -> re.Match[str] | None:
    """The number that a statement gives, unless it gives a formula, a range or a choice."""
    mathematics = _WORDS_IN_LATEX.sub(" ", statement)
    if statement.startswith("{") and _FORMULA_IN_A_BOX.search(mathematics):
        return None
    number = NUMBER.search(mathematics) or NUMBER.search(statement)
    if number is None or is_operand(number) or _ALTERNATIVE.match(number.string, number.end()):
        return None
    return number


def _last_number(text: str) -> re.Match[str] | None:
    numbers = list(NUMBER.finditer(text))
    if not numbers or is_operand(numbers[-1]) or _ENDS_IN_A_SYMBOL.search(text, numbers[-1].end()):
        return None
    return numbers[-1]


def _tolerance(extras: Extras) -> Fraction:
    # By way of its digits, so that 1.3 is within 0.3 of 1.
    return Fraction(str(read_number(extras, "tolerance", 0, 0, math.inf)))


def _target(target: str) -> Fraction:
    if not (number := NUMBER.fullmatch(respelt(target).strip(f"{CURRENCY}%+ "))):
        raise CheckError(f'has the target "{target}", which is no number. Give the number alone.')
    return value_of(number)

"""`numeric`: the number that an answer gives, as people and LaTeX write them."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

from pytest_llmeval.checks.metrics.extras import (
    BOXED,
    Explained,
    Extras,
    read_number,
    refuse_misspelt,
    require_targets,
)
from pytest_llmeval.checks.text import fold
from pytest_llmeval.core.text import view_of
from pytest_llmeval.errors import CheckError
from pytest_llmeval.system.text import lazy_pattern

_CURRENCY = "$€£¥₫₹₽"
_POWERS_OF_TEN = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_POWERS_OF_TEN |= {"lakh": 5, "crore": 7, "千": 3, "百万": 6, "万": 4, "萬": 4, "亿": 8, "億": 8}
_SCALE = "|".join(_POWERS_OF_TEN)
_SHORT_SCALES = {"k": "thousand", "m": "million", "b": "billion"}
_NUMBER = lazy_pattern(
    rf"""
    # After a word or a number, a dash is no minus sign: "10-20", "COVID-19", "5%-8%".
    (?P<minus>(?<![a-z\d%°)^\-–])[-–][{_CURRENCY}]?)?
    (?<![a-z\d^])(?<!\^-)  # Not the 2 of "CO2", "m^2" or "s^-2".
    (?:
        (?<!/)(?:(?P<whole>\d+)[ ])?(?P<over>\d+(?:\.\d+)?)
        /(?P<under>0*[1-9]\d*(?:\.\d+)?|0\.0*[1-9]\d*)(?!\d|[/.,]\d)
      | (?P<base>[1-9]\d{{0,9}}(?:\.\d{{1,9}})?|0\.\d{{0,9}}[1-9])\^(?P<power>-?\d{{1,3}})(?!\d)
      | (?P<plain>
            (?:(?:\d{{1,3}}(?:,\d{{2}}){{0,9}}(?:,\d{{3}})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.)])\.\d+)
            (?:e[-+]?\d{{1,3}}(?!\d))?
        )
    )
    # Not "5 thousandths", or the kilo of a Chinese unit.
    (?P<scale>(?:[ -]?(?:{_SCALE})(?:s|en)?(?![a-z克米瓦卡])){{1,3}})?
    """,
    re.VERBOSE,
)
"""One number, in text that `_respelt` has given."""

_SYMBOL = r"(?:[√∛∜π∞]|(?<![a-z])(?:sqrt|pi)(?![a-z])|\\infty)"
"""What makes a value that digits alone cannot give."""

_CURRENCY_CODES = """aed ars aud bdt brl cad chf clp cny cop czk dkk egp eur gbp hkd huf idr ils inr
    jpy kes krw mxn myr ngn nok nzd pkr pln rm rmb ron rp rs rub sek sgd thb twd uah usd vnd zar"""
_START = r"(?<![\d.,])"
_END = r"(?![.,]?\d)"
_FRACTION_PART = r"\s*(?:\{\s*(-?\d+(?:\.\d+)?)\s*\}|(\d))"
_BEFORE_FOLDING = (
    (r"(?<![\d⁻⁰¹²³⁴-⁹])[⁻⁰¹²³⁴-⁹]+|[₀-₉]+|_\{\d+\}", " "),
    (r"\^\{([-−]?\d+)\}", r"^\1"),
    (r"\{,\}|,\\! ?", ","),
    (r"(?<=\d)(?:[\xa0\u2009\u202f'’~]|\\[,;: ]) ?(?=\d{3}(?!\d))", ""),
    (r"\\[,;:! ]|\\(?:left|right|displaystyle|q?quad)(?![a-z])", " "),
    (r"(?<=\d)\s*(?=\\[dtc]?frac)", " "),
    (rf"\\[dtc]?frac{_FRACTION_PART}{_FRACTION_PART}", r"\1\2/\3\4"),
    (r"\\(?=[$%])", ""),
)
_AFTER_FOLDING = (
    (rf"\\(?:text|mathrm) ?\{{ ?((?:{_SCALE})\b[^{{}}]*)\}}", r"\1"),
    # Only in an amount of money is "5m" plainly no length.
    (
        rf"([{_CURRENCY}]\d[\d.,]{{0,20}})([kmb])n?\b",
        lambda found: f"{found[1]} {_SHORT_SCALES[found[2]]}",
    ),
    (rf"(?<![a-z])(?:{'|'.join(_CURRENCY_CODES.split())})(?=\d)", "$"),
    (rf"{_START}\d{{1,3}}(?: \d{{3}}){{1,9}}(?![\d/])", lambda found: found[0].replace(" ", "")),
    # "1.234,5" and "1.234.567": the points group the digits.
    (
        rf"{_START}([1-9]\d{{0,2}}(?:\.\d{{3}}){{1,9}})(?:,(\d+)|(\.\d{{3}})){_END}",
        lambda found: (found[1] + (found[3] or "")).replace(".", "") + f".{found[2] or 0}",
    ),
    # A lone comma is decimal, unless it groups thousands or stands in a pair such as "(3,4)".
    (rf"{_START}(?![1-9]\d{{0,2}},\d{{3}}(?!\d))(\d+),(\d+){_END}(?![)\]])", r"\1.\2"),
    (r"(?<=\d) / (?=\d)", "/"),
    (r"(?<=\d)(?: and |-)(?=\d/\d(?![\d/]))", " "),
    (r"(?<=\d) ?(?:[x×*·]|\\times|\\cdot) ?10\^(?=-?\d{1,3}(?!\d))", "e"),
)

_OPERATOR = r"(?:[-+*/×·^]|\\times|\\cdot)"
_FILLER = rf"(?:[\d. (){{}}\[\]]|{_OPERATOR})"
_OPERAND_BEFORE = lazy_pattern(
    rf"(?:(?:[√∛∜]|sqrt|\\(?:[dtc]?frac|log|ln|sin|cos|tan|exp|binom))_?{_FILLER}*"
    rf"|{_SYMBOL}[ )}}]*{_OPERATOR}{_FILLER}*"
    r"|frac\{[^{}]*(?:\{[^{}]*\}[^{}]*)?(?:\}\{[^{}]*)?"
    r"|\^[{(][^})]*|(?<![a-z])(?:log|ln|sin|cos|tan|exp)\(|(?:square|cube) root of |±|\\pm ?)\Z"
)
_OPERAND_AFTER = lazy_pattern(
    rf"[ )}}]*(?:{_OPERATOR} ?\(?)?\\?(?:{_SYMBOL}|(?<=\\)(?:[dtc]?frac|log|ln|sin|cos|tan))"
    r"|\^(?!\{?\\(?:circ|text)|\{?(?:th|st|nd|rd))"
)

_SENTENCE = r"(?:(?![.!?] | ; |[。;]|,? (?:because|since|which|as|not)\b| \([a-z]).){1,200}"
_FINAL = lazy_pattern(
    rf"{BOXED}|<answer>(?P<tagged>.{{1,200}}?)</answer>"
    rf"|#### ?(?P<marked>[-{_CURRENCY}]*[\d.,/]*\d)(?= ;|\.?$)"
    rf"|(?:final answer|最终答案)(?: is|是|为|:| ;)[:; ]*(?!.{{0,80}}\\boxed)(?P<final>{_SENTENCE})"
)
_STATED = lazy_pattern(
    r"(?<!wrong )(?<!incorrect )"
    r"(?:\b(?:answer|antwort|respuesta|réponse|resposta|đáp án|ответ)|答案)"
    r"(?P<link> (?:is|ist|es|est|é|là):?|是|为| ?:)[; ]*(?:about |approximately |\\[(\[] ?)?"
    rf"(?=(?:\$?[a-z] ?= ?)?[-{_CURRENCY}]*\.?\d)(?P<stated>{_SENTENCE})"
)
_MOST_WORDS_OF_A_LABEL = 3
_EQUALS = lazy_pattern(r"[=≈]|\\approx")
_WORDS_IN_LATEX = lazy_pattern(r"\\(?:text|mathrm|mbox)\{[^{}]*[a-z][^{}]*\}")
_ALTERNATIVE = lazy_pattern(
    r" ?(?:[-+*×·]|\\times|\\cdot|\\div|x |or |to )[ ($]*\d|, ?\d++(?! [a-z])"
)
_FORMULA_IN_A_BOX = lazy_pattern(
    r"\d[!:]|[\d}][einxyz](?![a-z\d+-])|\\(?:overline|bar|dot)|[\w})](?<!\de) ?\+|\|"
)
_ENDS_IN_A_SYMBOL = lazy_pattern(rf"(?:=|\bis)[ $(\\]*{_SYMBOL}")


def numeric(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    text = _respelt(prediction)
    statement = _final_answer(text) or _stated_answer(text)
    number = _only_number(statement) if statement else _last_number(text)
    if number is None:
        if statement:
            return Explained.of(0, f'the answer "{statement.strip()}" is not one plain number')
        return Explained.of(0, "it ends in a formula" if _NUMBER.search(text) else "no number")
    said, tolerance = _value_of(number), _tolerance(extras)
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
        if _NUMBER.search(value) or re.search(_SYMBOL, value):
            return f"{{{value}}}" if found["boxed"] else value
    return None


def _stated_answer(text: str) -> str | None:
    """The last value after "the answer is". After "Answer:", the working may only begin."""
    for found in reversed(list(_STATED.finditer(text))):
        value = _EQUALS.split(found["stated"])[-1]
        is_short = len(found["stated"].split()) <= _MOST_WORDS_OF_A_LABEL
        is_list_item = re.match(r"1\. ", text[found.start("stated") :][:3])
        if not found["link"].endswith(":") or (is_short and not is_list_item):
            return value if _NUMBER.search(value) else None
    return None


def _only_number(statement: str) -> re.Match[str] | None:
    """The number that a statement gives, unless it gives a formula, a range or a choice."""
    mathematics = _WORDS_IN_LATEX.sub(" ", statement)
    if statement.startswith("{") and _FORMULA_IN_A_BOX.search(mathematics):
        return None
    number = _NUMBER.search(mathematics) or _NUMBER.search(statement)
    if number is None or _is_operand(number) or _ALTERNATIVE.match(number.string, number.end()):
        return None
    return number


def _last_number(text: str) -> re.Match[str] | None:
    numbers = list(_NUMBER.finditer(text))
    if not numbers or _is_operand(numbers[-1]) or _ENDS_IN_A_SYMBOL.search(text, numbers[-1].end()):
        return None
    return numbers[-1]


def _tolerance(extras: Extras) -> Fraction:
    # By way of its digits, so that 1.3 is within 0.3 of 1.
    return Fraction(str(read_number(extras, "tolerance", 0, 0, math.inf)))


def _target(target: str) -> Fraction:
    number = _NUMBER.fullmatch(_respelt(target).strip(f"{_CURRENCY}%+ "))
    if not number:
        raise CheckError(f'has the target "{target}", which is no number. Give the number alone.')
    return _value_of(number)


def _respelt(text: str) -> str:
    """Fold a text, and write each of its numbers in a way that `_NUMBER` reads."""
    text = view_of(text).plain
    for pattern, replacement in _BEFORE_FOLDING:
        text = re.sub(pattern, replacement, text)
    # A line break must not become the space of "2 1/2".
    text = fold(text.strip().replace("\n", " ; ")).replace("\u2044", "/")
    for pattern, change in _AFTER_FOLDING:
        text = re.sub(pattern, change, text)
    return text


def _is_operand(number: re.Match[str]) -> bool:
    """Whether a number is only part of a value, as each is in "4√2" and in "π/2"."""
    text, start = number.string, number.start()
    # A full stop before a space ends a sentence, and with it any formula.
    before = text[max(0, start - 40) : start].rpartition(". ")[2]
    return bool(_OPERAND_BEFORE.search(before) or _OPERAND_AFTER.match(text, number.end()))


def _value_of(number: re.Match[str]) -> Fraction:
    def part(name: str) -> Fraction:
        return Fraction(Decimal((number[name] or "0").replace(",", "")))

    if number["base"]:
        size = part("base") ** int(number["power"])
    else:
        size = part("plain") if number["plain"] else part("whole") + part("over") / part("under")
    for word in re.findall(_SCALE, number["scale"] or ""):
        size *= 10 ** _POWERS_OF_TEN[word]
    return -size if number["minus"] else size

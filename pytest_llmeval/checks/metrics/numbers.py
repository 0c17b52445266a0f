"""Finds the numbers in a text, as people and LaTeX write them, and reads their values."""

import re
from decimal import Decimal
from fractions import Fraction

from pytest_llmeval.checks.text import fold
from pytest_llmeval.core.text import view_of
from pytest_llmeval.system import lazy

CURRENCY = "$€£¥₫₹₽"
_POWERS_OF_TEN = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_POWERS_OF_TEN |= {"lakh": 5, "crore": 7, "千": 3, "百万": 6, "万": 4, "萬": 4, "亿": 8, "億": 8}
_SCALE = "|".join(_POWERS_OF_TEN)
_SHORT_SCALES = {"k": "thousand", "m": "million", "b": "billion"}
NUMBER = lazy.pattern(
    rf"""
    # After a word or a number, a dash is no minus sign: "10-20", "COVID-19", "5%-8%".
    (?P<minus>(?<![a-z\d%°)^\-–])[-–][{CURRENCY}]?)?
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
"""One number, in text that `respelt` has given."""

SYMBOL = r"(?:[√∛∜π∞]|(?<![a-z])(?:sqrt|pi)(?![a-z])|\\infty)"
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
        rf"([{CURRENCY}]\d[\d.,]{{0,20}})([kmb])n?\b",
        lambda found: f"{found[1]} {_SHORT_SCALES[found[2]]}",
    ),
    (
        rf"(?<![a-z])(?:{'|'.join(_CURRENCY_CODES.split())})(?=\d)",
        "$",
    ),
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
_OPERAND_BEFORE = lazy.pattern(
    rf"(?:(?:[√∛∜]|sqrt|\\(?:[dtc]?frac|log|ln|sin|cos|tan|exp|binom))_?{_FILLER}*"
    rf"|{SYMBOL}[ )}}]*{_OPERATOR}{_FILLER}*"
    r"|frac\{[^{}]*(?:\{[^{}]*\}[^{}]*)?(?:\}\{[^{}]*)?"
    r"|\^[{(][^})]*|(?<![a-z])(?:log|ln|sin|cos|tan|exp)\(|(?:square|cube) root of |±|\\pm ?)\Z"
)
_OPERAND_AFTER = lazy.pattern(
    rf"[ )}}]*(?:{_OPERATOR} ?\(?)?\\?(?:{SYMBOL}|(?<=\\)(?:[dtc]?frac|log|ln|sin|cos|tan))"
    r"|\^(?!\{?\\(?:circ|text)|\{?(?:th|st|nd|rd))"
)


def respelt(text: str) -> str:
    """Fold a text, and write each of its numbers in a way that `NUMBER` reads."""
    text = view_of(text).plain
    for pattern, replacement in _BEFORE_FOLDING:
        text = re.sub(pattern, replacement, text)
    # A line break must not become the space of "2 1/2".
    text = fold(text.strip().replace("\n", " ; ")).replace("\u2044", "/")
    for pattern, change in _AFTER_FOLDING:
        text = re.sub(pattern, change, text)
    return text


def is_operand(number: re.Match[str]) -> bool:
    """Whether a number is only part of a value, as each is in "4√2" and in "π/2"."""
    text, start = number.string, number.start()
    # A full stop before a space ends a sentence, and with it any formula.
    before = text[max(0, start - 40) : start].rpartition(". ")[2]
    return bool(_OPERAND_BEFORE.search(before) or _OPERAND_AFTER.match(text, number.end()))


def value_of(number: re.Match[str]) -> Fraction:
    def part(name: str) -> Fraction:
        return Fraction(Decimal((number[name] or "0").replace(",", "")))

    if number["base"]:
        size = part("base") ** int(number["power"])
    else:
        size = part("plain") if number["plain"] else part("whole") + part("over") / part("under")
    for word in re.findall(_SCALE, number["scale"] or ""):
        size *= 10 ** _POWERS_OF_TEN[word]
    return -size if number["minus"] else size

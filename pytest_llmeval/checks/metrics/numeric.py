"""`numeric`: the last number of an answer, compared by value."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

from pytest_llmeval.checks.metrics.common import (
    Explained,
    Extras,
    read_number,
    refuse_misspelt,
    require_targets,
)
from pytest_llmeval.checks.text import fold
from pytest_llmeval.errors import CheckError
from pytest_llmeval.system import lazy

_CURRENCY = "$€£¥₫₹₽"
_NUMBER = lazy.pattern(
    rf"""
    # After a word or a number, a dash is no minus sign: "10-20", "COVID-19", "5%-8%".
    (?P<minus>(?<![a-z\d%°)^\-–])[-–][{_CURRENCY}]?)?
    (?<![a-z\d^])(?<!\^-)  # Not the 2 of "CO2", "m^2" or "s^-2".
    (?:
        (?<!/)(?:(?P<whole>\d+)[ ])?(?P<over>\d+)/(?P<under>0*[1-9]\d*)(?!\d|[/.,]\d)
      | (?P<base>[1-9]\d{{0,9}}(?:\.\d{{1,9}})?|0\.\d{{0,9}}[1-9])\^(?P<power>-?\d{{1,3}})(?!\d)
      | (?P<plain>
            (?:(?:\d{{1,3}}(?:,\d{{2}}){{0,9}}(?:,\d{{3}})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.)])\.\d+)
            (?:e[-+]?\d{{1,3}}(?!\d))?
        )
    )
    """,
    re.VERBOSE,
)
_RESPELLINGS = (
    (r"(?<![\d⁻⁰¹²³⁴-⁹])[⁻⁰¹²³⁴-⁹]+|[₀-₉]+", " "),
    (r"\^\{([-−]?\d+)\}", r"^\1"),
    (r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2"),
    (r"\{,\}", ","),
    (r"(?<=\d)(?:[\xa0\u2009\u202f]|\\,)(?=\d{3}(?!\d))", ","),
    (r"\\(?=[$%])", ""),
)


def numeric(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    numbers = list(_NUMBER.finditer(_plain(prediction)))
    if not numbers:
        return Explained.of(0, "no number")
    said, tolerance = _value(numbers[-1]), _tolerance(extras)
    close = any(abs(said - _target(target)) <= tolerance for target in targets)
    return Explained.of(close, f"the last number is {numbers[-1][0]}")


def validate(targets: Sequence[str], extras: Extras) -> None:
    require_targets(targets)
    refuse_misspelt(extras, ["tolerance"], "extras")
    _tolerance(extras)
    for target in targets:
        _target(target)


def _tolerance(extras: Extras) -> Fraction:
    # By way of its digits, so that 1.3 is within 0.3 of 1.
    return Fraction(str(read_number(extras, "tolerance", 0, 0, math.inf)))


def _target(target: str) -> Fraction:
    if not (number := _NUMBER.fullmatch(_plain(target).strip(f"{_CURRENCY}%+ "))):
        raise CheckError(f'has the target "{target}", which is no number. Give the number alone.')
    return _value(number)


def _plain(text: str) -> str:
    for pattern, replacement in _RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    # A line break must not become the space of "2 1/2".
    text = fold(text.strip().replace("\n", " ; ")).replace("\u2044", "/")
    return re.sub(r"(?<=\d) ?(?:[x×*·]|\\times|\\cdot) ?10\^(?=-?\d{1,3}(?!\d))", "e", text)


def _value(number: re.Match[str]) -> Fraction:
    def part(name: str) -> Fraction:
        return Fraction(Decimal((number[name] or "0").replace(",", "")))

    if number["base"]:
        size = part("base") ** int(number["power"])
    else:
        size = part("plain") if number["plain"] else part("whole") + part("over") / part("under")
    return -size if number["minus"] else size

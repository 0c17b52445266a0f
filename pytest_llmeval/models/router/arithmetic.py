"""Answers prompts that are plainly a sum. Whatever could be read in two ways passes on."""

import ast
import operator
import re
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction

from pytest_llmeval.system.text import lazy_pattern

_MOST_CHARACTERS = 300
_MOST_NESTING = 12
_MOST_BITS = 512
_ROUNDED_DIGITS = 10

_SYMBOLS = str.maketrans({"×": "*", "−": "-", "’": "'"})
_FRAME = lazy_pattern(
    r"(?:(?:please|can you|could you),? ){0,2}"
    r"(?:(?:(?P<order>compute|calculate|evaluate|work out|solve)"
    r"|(?P<question>what is|what's|whats|how much is|what does))"
    r"(?: the (?:value|result) of)?(?: ?: ?| ))?"
    r"(?P<sum>.+?)"
    r"(?P<equals> ?=| equals?(?: to)?)?(?:,? please)? ?(?:\?+|\.)?"
)
_SPELLINGS = tuple(
    (re.compile(pattern), symbol)
    for pattern, symbol in (
        (r" plus ", " + "),
        (r" (?:minus|–) ", " - "),
        # In "2x-3" and "2x(1+3)", x may be the unknown.
        (r" (?:times|multiplied by) |(?<=[0-9)%])(?: ?x ?(?=[0-9.])| x (?=[(-]))", " * "),
        (r" divided by | ?÷ ?", " / "),
        (r" (?:raised )?to the power of |\*\*", "^"),
        (r" ?(?:%|percent|per cent)", "%"),
    )
)
_NUMBER = lazy_pattern(r"[0-9.,]+")
_PLAIN_NUMBER = lazy_pattern(
    r"(?:0|[1-9][0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]+)?|\.[0-9]+"
)
_ONLY_ARITHMETIC = lazy_pattern(r"[0-9.,+\-*/^() ]+")
_PERCENT_OF = lazy_pattern(r"([0-9.,]+)% of (-?[0-9.,]+|\([^()%]+\))")

_NEVER_A_SUM = lazy_pattern(
    r"""(?<![0-9.])(?:
        [0-9]{4} (?P<iso>\ ?[-/]\ ?) [0-9]{1,2} (?P=iso) [0-9]{1,2}  # dates
      | [0-9]{1,2} (?P<day>\ ?[-/]\ ?) [0-9]{1,2} (?P=day) [0-9]{4}
      | [0-9]{1,2} (?P<short>[-/]) [0-9]{1,2} (?P=short) [0-9]{2}
      | [0-9]{3} \)? \ ?-\ ? [0-9]{2,3} \ ?-\ ? [0-9]{4}             # phone numbers
      | [0-9]{3}-[0-9]{4}
      | [1-9][0-9]{0,2} \. [0-9]00                                   # 1.500 may be 1,500
      | 0x[0-9]+
    )(?![0-9])""",
    re.VERBOSE,
)
# A range, a score or a size, unless the prompt orders a calculation.
_MAYBE_A_NAME = lazy_pattern(
    r"[-/ ()0-9.,]*[0-9)][-/][-0-9(][-/ ()0-9.,]*|[0-9.]+(?:x[0-9.]+)+"
    r"|(?P<first>1[0-9]{3}|20[0-9]{2}) [-–/] (?P<last>1[0-9]{3}|20[0-9]{2})"
)
_DASH_OR_SLASH = lazy_pattern(r"\(?[0-9.,]+\)?(?: ?[-–/x] ?[0-9.,]+)+\)?")
# In "1 ÷ 1/4" and "8^1/3" the writer may mean the fraction as one number.
_FRACTION_AS_OPERAND = lazy_pattern(r"(?:/ |\^ ?)-?[0-9.,]+/[0-9(]|[0-9]/[0-9.,]+ \^")

_OPERATIONS: dict[type[ast.operator], Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


class _Declined(Exception):
    pass


def solve(prompt: str) -> str | None:
    """The value of the sum as a bare number, or `None` if the prompt is not plainly one."""
    if len(prompt) > _MOST_CHARACTERS:
        return None
    try:
        source = _as_python(_sum_in(prompt))
        tree = ast.parse(source, mode="eval").body
        if not any(isinstance(node, ast.BinOp) for node in ast.walk(tree)):
            return None
        return _as_text(_value(tree, source))
    except (_Declined, SyntaxError, ZeroDivisionError, RecursionError):
        return None


def _sum_in(prompt: str) -> str:
    """The prompt without the words that ask for its value."""
    # On two lines, "5" and "- 3" may be items of a list.
    if re.search(r"[0-9)%]\s*\n\s*[-+*]", prompt):
        raise _Declined
    frame = _FRAME.fullmatch(" ".join(prompt.lower().translate(_SYMBOLS).split()))
    if not frame or _NEVER_A_SUM.search(text := frame["sum"]):
        raise _Declined
    if frame["order"] or frame["equals"]:
        return text
    name = _MAYBE_A_NAME.fullmatch(text)
    if name and not (name["first"] and name["first"] > name["last"]):
        raise _Declined
    if not frame["question"] and _DASH_OR_SLASH.fullmatch(text):
        raise _Declined
    return text


def _as_python(text: str) -> str:
    if re.search(r"(?:÷|divided by) ?-?[0-9.,]+ ?/", text):
        raise _Declined
    for pattern, symbol in _SPELLINGS:
        text = pattern.sub(symbol, text)
    if _FRACTION_AS_OPERAND.search(text):
        raise _Declined
    text = _without_percentages(text)
    if not _ONLY_ARITHMETIC.fullmatch(text) or "+-" in text or _nesting(text) > _MOST_NESTING:
        raise _Declined
    if not all(map(_PLAIN_NUMBER.fullmatch, _NUMBER.findall(text))):
        raise _Declined
    # Python would warn on standard error that a number is not callable.
    if re.search(r"[0-9)] ?\(", text):
        raise _Declined
    return text.replace(",", "").replace("^", "**").strip()


def _without_percentages(text: str) -> str:
    if "%" not in text:
        return text
    if share := _PERCENT_OF.fullmatch(text):
        return f"{share[1]} / 100 * {share[2]}"
    # "200 + 10%" is 220 on a calculator and 200.1 in a spreadsheet, so only products are safe.
    if re.search(r"[-+^]", text) or not re.search(r"[*/]", text):
        raise _Declined
    return re.sub(r"([0-9.,]+)%", r"(\1 / 100)", text)


def _nesting(text: str) -> int:
    depth = deepest = 0
    for character in text:
        depth += (character == "(") - (character == ")")
        deepest = max(deepest, depth)
    return deepest


def _value(node: ast.expr, source: str) -> Fraction:
    match node:
        case ast.Constant():
            # The digits as typed: the parser's float has already lost some.
            value = Fraction(source[node.col_offset : node.end_col_offset])
        case ast.UnaryOp(ast.USub(), operand) if not isinstance(operand, ast.UnaryOp):
            value = -_value(operand, source)
        case ast.BinOp(left, ast.Pow(), right):
            value = _power(_value(left, source), _value(right, source))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATIONS:
            value = _OPERATIONS[type(sign)](_value(left, source), _value(right, source))
        case _:
            raise _Declined
    if _bits(value) > _MOST_BITS:
        raise _Declined
    return value


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    too_large = max(_bits(base) - 1, 1) * abs(exponent) > _MOST_BITS
    if too_large or exponent.denominator != 1 or base == exponent == 0:
        raise _Declined
    return base**exponent.numerator


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _as_text(value: Fraction) -> str:
    """Write a number: exactly if its decimals end, and otherwise with ten of them."""
    ends = pow(10, _MOST_BITS, value.denominator) == 0
    whole = abs(int(value))
    digits = 2 * _MOST_BITS if ends else _ROUNDED_DIGITS + (len(str(whole)) if whole else 0)
    return f"{Context(prec=digits).divide(Decimal(value.numerator), Decimal(value.denominator)):f}"

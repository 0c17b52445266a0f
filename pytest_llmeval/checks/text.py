"""Finding words and regexes in text, in any script."""

import re
import unicodedata
from functools import lru_cache
from itertools import islice
from typing import cast

from pytest_llmeval.core.text import UNSPACED, char_at, in_word
from pytest_llmeval.errors import CheckError

MAX_REGEX_SECONDS = 2.0

_PLAIN_MARKS = str.maketrans(
    {
        **dict.fromkeys("‘’‚‛ʼ", "'"),
        **dict.fromkeys("“”„‟«»", '"'),
        **dict.fromkeys("‐‑−", "-"),
        **dict.fromkeys("\u00ad\u200b\u2060\ufeff"),
    }
)
_AROUND_DIGITS = (
    # Normalized as they stand, these would join two numbers into one: "1，2", "10²", "1½".
    (r"(?<=\d)，(?=\d)", ", "),
    (r"(?<=\d)(?=[⁻⁰¹²³⁴-⁹])", "^"),
    (r"(?<=\d)(?=[¼-¾⅐-⅞])", " "),
    (r"–(?=\d)", "-"),  # An en dash is often typed for a minus sign.
)
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;:]*m")
_JOINERS = ".@/\\:+-"
_NUMBER_PART = "0123456789.,"
_GROUPED = re.compile(r"\d{1,3}(,\d{2,3})*,\d{3}(\.\d+)?")

_PLAIN_BRACE = re.compile(r"(\\N\{|\\.)|\{(?!\d*,?\d*\})", re.DOTALL)
"""To `re` the braces of `{id}` are text, but to the `regex` package they ask for a fuzzy match."""

_ASCII_TOKEN = re.compile("[a-z0-9]+")
_MARK = r"[\p{M}--[\ufe00-\ufe0f]]"  # A variation selector belongs to an emoji.
_SPACED = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"
_TOKEN = rf"(?V1){_SPACED}[{_SPACED}{_MARK}]*|[\p{{L}}\p{{N}}]{_MARK}*"


@lru_cache(maxsize=256)
def fold(text: str) -> str:
    """`text` without letter case, Unicode form, typographic quotes or runs of white space."""
    if "\x1b" in text:  # The last letter of a code would join the word after it.
        text = _COLOUR_CODE.sub("", text)
    if not text.isascii():
        for pattern, replacement in _AROUND_DIGITS:
            text = re.sub(pattern, replacement, text)
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN_MARKS)
        # Turkish pairs İ with i, and I with ı. Not knowing the language, take all four as one.
        text = text.casefold().replace("i\u0307", "i").replace("ı", "i")
        text = unicodedata.normalize("NFKC", text)
    return " ".join(text.lower().split())


def tokenize(text: str) -> list[str]:
    """Folded runs of letters and digits. In an unspaced script, each character is a token."""
    text = fold(text)
    if text.isascii():
        return _ASCII_TOKEN.findall(text)
    import regex

    return regex.findall(_TOKEN, text)


def find_regex(pattern: str, text: str, place: str, most: int | None = None) -> list[re.Match[str]]:
    """Search for a user's regex, which may not run for ever. `place` is to blame if it does."""
    import regex

    escaped = _PLAIN_BRACE.sub(lambda found: found[1] or r"\{", pattern)
    try:
        matches = list(islice(regex.finditer(escaped, text, timeout=MAX_REGEX_SECONDS), most))
    except TimeoutError:
        raise slow_regex(place, f"/{pattern}/", f"{len(text):,} characters") from None
    return cast("list[re.Match[str]]", matches)  # They have the same methods.


def slow_regex(place: str, which: str, searched: str) -> CheckError:
    return CheckError(
        f"{place}: the regex {which} took over {MAX_REGEX_SECONDS:g} s on {searched}."
        " Avoid a repeat inside a repeat, as in (a+)+, and a leading .*"
    )


def has_phrase(text: str, phrase: str, *, apart: bool = False) -> bool:
    """Whether `phrase` stands in `text` as whole words. Both are folded already.

    With `apart`, it may not be a part of an address, a path or a code either.
    """
    start = text.find(phrase)
    while start >= 0:
        end = start + len(phrase)
        is_joined = apart and (_joins(text, start - 1, -1) or _joins(text, end, 1))
        if _starts_word(text, start) and _ends_word(text, end) and not is_joined:
            return True
        start = text.find(phrase, start + 1)
    return False


def _joins(text: str, at: int, step: int) -> bool:
    """Whether the mark at `at` leads on to a word, as in `jo.ann`, or is part of a path."""
    mark = char_at(text, at)
    if not mark or mark not in _JOINERS:
        return False
    return mark in "/\\" or in_word(char_at(text, at + step))


def _starts_word(text: str, at: int) -> bool:
    first, before = text[at], char_at(text, at - 1)
    if first == "-" and char_at(text, at + 1).isdigit():
        return not in_word(before)
    if not in_word(first):
        return True
    if in_word(before) or (before == "_" and in_word(char_at(text, at - 2))):
        return False
    if first.isdigit() and before in ("-", ".", ","):
        earlier = char_at(text, at - 2)
        if before == "-":
            # After a word or a number, a dash is no minus sign: "10-20", "COVID-19", "5%-8%".
            return in_word(earlier) or earlier in ("%", "°", "-", ")")
        if earlier.isdigit():
            return before == "," and _in_list(text, at)
        return before == "," or earlier not in ("", " ", "-", "$", "(")
    return True


def _ends_word(text: str, end: int) -> bool:
    last, after, later = text[end - 1], char_at(text, end), char_at(text, end + 1)
    if not in_word(last):
        return True
    if in_word(after) or (after == "_" and in_word(later)):
        return False
    if last.isdigit() and after in (".", ",") and later.isdigit():
        return after == "," and _in_list(text, end)
    # "can" is not in "can't", though "Canberra" is in "Canberra's".
    return not (after == "'" and later == "t" and not in_word(char_at(text, end + 2)))


def _in_list(text: str, at: int) -> bool:
    """Whether the digits and commas around `at` are a list ("1,2,3") and not one number."""
    head, tail = text[max(0, at - 40) : at], text[at : at + 40]
    before = head.removeprefix(head.rstrip(_NUMBER_PART))
    after = tail.removesuffix(tail.lstrip(_NUMBER_PART))
    run = (before + after).strip(".,")
    return run.count(",") > 1 and not _GROUPED.fullmatch(run)

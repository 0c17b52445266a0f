"""Finding words in text, in any script."""

import re
import unicodedata
from functools import lru_cache

UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar, Khmer
    "\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff"  # kana
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
    "\uac00-\ud7af"  # Hangul has spaces, but writes particles onto their words
)
"""Character ranges of scripts in which no space marks the end of a word."""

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
_EMPHASIS = re.compile(r"[*_`]+")
_NUMBER_PART = "0123456789.,"
_GROUPED = re.compile(r"\d{1,3}(,\d{2,3})*,\d{3}(\.\d+)?")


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


@lru_cache(maxsize=256)
def without_emphasis(text: str) -> str:
    """`text` without Markdown's bold, italics and code marks. `2*3` and `a_b` keep theirs."""
    return _EMPHASIS.sub(_unless_emphasis, text)


def _unless_emphasis(marks: re.Match[str]) -> str:
    before, after = _char(marks.string, marks.start() - 1), _char(marks.string, marks.end())
    stands_alone = not (before + after).strip()
    is_inside = _in_word(before) and _in_word(after)
    is_bold = marks[0].startswith("**") and not (before + after).isdigit()
    return marks[0] if stands_alone or (is_inside and not is_bold) else ""


def readings(text: str) -> tuple[str, ...]:
    """`text` folded as it was typed, and also as it shows once its Markdown is rendered."""
    rendered = without_emphasis(text)
    return (fold(text),) if rendered == text else (fold(text), fold(rendered))


def has_phrase(text: str, phrase: str) -> bool:
    """Whether `phrase` stands in `text` as whole words. Both are folded already."""
    start = text.find(phrase)
    while start >= 0:
        if _starts_word(text, start) and _ends_word(text, start + len(phrase)):
            return True
        start = text.find(phrase, start + 1)
    return False


def _starts_word(text: str, at: int) -> bool:
    first, before = text[at], _char(text, at - 1)
    if first == "-" and _char(text, at + 1).isdigit():
        return not _in_word(before)
    if not _in_word(first):
        return True
    if _in_word(before) or (before == "_" and _in_word(_char(text, at - 2))):
        return False
    if first.isdigit() and before in ("-", ".", ","):
        earlier = _char(text, at - 2)
        if before == "-":
            # After a word or a number, a dash is no minus sign: "10-20", "COVID-19", "5%-8%".
            return _in_word(earlier) or earlier in ("%", "°", "-", ")")
        if earlier.isdigit():
            return before == "," and _in_list(text, at)
        return before == "," or earlier not in ("", " ", "-", "$", "(")
    return True


def _ends_word(text: str, end: int) -> bool:
    last, after, later = text[end - 1], _char(text, end), _char(text, end + 1)
    if not _in_word(last):
        return True
    if _in_word(after) or (after == "_" and _in_word(later)):
        return False
    if last.isdigit() and after in (".", ",") and later.isdigit():
        return after == "," and _in_list(text, end)
    # "can" is not in "can't", though "Canberra" is in "Canberra's".
    return not (after == "'" and later == "t" and not _in_word(_char(text, end + 2)))


def _in_list(text: str, at: int) -> bool:
    """Whether the digits and commas around `at` are a list ("1,2,3") and not one number."""
    head, tail = text[max(0, at - 40) : at], text[at : at + 40]
    run = (
        head[len(head.rstrip(_NUMBER_PART)) :] + tail[: len(tail) - len(tail.lstrip(_NUMBER_PART))]
    )
    run = run.strip(".,")
    return run.count(",") > 1 and not _GROUPED.fullmatch(run)


def _char(text: str, at: int) -> str:
    return text[at : at + 1] if at >= 0 else ""


@lru_cache(maxsize=4096)
def _in_word(char: str) -> bool:
    """Whether `char` would join a neighbouring letter or digit into one word."""
    if char.isascii():
        return char.isalnum()
    is_variation_selector = "\ufe00" <= char <= "\ufe0f"
    return (
        unicodedata.category(char)[0] in "LNM"
        and not is_variation_selector
        and not re.match(f"[{UNSPACED}]", char)
    )

"""The `pii` matcher: personal data and secrets in an answer."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from types import ModuleType

from msgspec import Struct

from pytest_llmeval.checks.text import without_emphasis
from pytest_llmeval.core.case import Answer
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.schema import Schema, either, one_of, some
from pytest_llmeval.errors import MissingPackageError, import_optional
from pytest_llmeval.system import lazy

_EMAIL = lazy.pattern(
    r"(?<![\w.%+-])[\w.%+-]{1,64}@(?:[^\W_][\w-]{0,62}\.){1,8}"
    r"(?!(?:png|jpe?g|gif|svg|webp)\b)[^\W\d_]{2,24}(?!:\S)\b"  # Not logo@2x.png, or git@host:repo.
)
_CARD = lazy.pattern(
    r"(?<![0-9A-Za-z])(?<![0-9][.,])"
    r"(?=([2-6][0-9]{3}(?:([ .-]?)[0-9]{4}\2[0-9]{4}\2[0-9]{4}(?:[0-9]{3})?"
    r"|(?<=3[04678][0-9]{2})([ .-]?)[0-9]{6}\3[0-9]{4,5}))(?![0-9]))"
)
_IBAN = lazy.pattern(r"(?i)(?<![a-z0-9])(?=([a-z]{2}[0-9]{2}(?:[ -]?[a-z0-9]){11,30}))")
_SECRET = lazy.pattern(
    r"""(?<![A-Za-z0-9])(?:
        sk-(?=[\w-]{0,80}[0-9])(?=[\w-]{0,80}[A-Za-z0-9]{12})[\w-]{20,}  # OpenAI, Anthropic
      | [sr]k_(?:live|test)_[A-Za-z0-9]{16,}  # Stripe
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b  # AWS
      | gh[pousr]_[A-Za-z0-9]{36,} | github_pat_\w{40,} | glpat-[\w-]{20,}
      | xox[abprs]-[0-9][\w-]{9,}  # Slack
      | AIza[\w-]{35}  # Google
      | (?:hf|npm|gsk)_[A-Za-z0-9]{30,} | pypi-AgE[\w-]{40,}
      | eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]{8,}  # JSON Web Token
      | -----BEGIN[A-Z ]{1,20}PRIVATE[ ]KEY
      | (?<=://)[^\s/:@]{1,64}:[^\s/:@<{$*]{3,64}(?=@)  # A password in a URL
    )""",
    re.VERBOSE | re.ASCII,
)
_PLACEHOLDER = lazy.pattern(r"(?i)x{8}|:(?:pass(?:word)?|pwd|secret)$")

_MANY_DIGITS = lazy.pattern(r"(?:\d[ ()./-]{0,3}){7}")
_NORTH_AMERICAN = lazy.pattern(r"(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}")
_DIALLED_AT_HOME = lazy.pattern(r"\(?0[1-9]\d{0,3}\)?[ ./-][\d .-]{6,}")
_DATE = lazy.pattern(r"\d{1,2}([./-])\d{1,2}\1\d{4}\b")
_CALLED_A_PHONE = lazy.pattern(
    r"(?i)(?:phone|\btel\b|telefon|tel[eé]fono|\bcall|mobile|\bcell\b|whatsapp|\bdial|\bfax"
    r"|电话|手机|電話|điện thoại)(?:(?!order|ticket|invoice|ref|\bid\b)\D){0,24}\Z"
)
_REGIONS = ("US", "GB", "DE", "FR", "ES", "IN", "CN", "JP", "BR", "VN", "AU")
"""Where a number that has no country code is looked up."""


def _phones(text: str) -> Iterator[str]:
    """Find numbers that can be dialled, and are written or spoken of as phone numbers are."""
    if not _MANY_DIGITS.search(text):
        return
    library = _library("phone")
    for region in _REGIONS:
        for found in library.PhoneNumberMatcher(text, region, library.Leniency.POSSIBLE):
            written, before = found.raw_string, text[max(0, found.start - 40) : found.start]
            if re.search(r"[\d#][ .,-]?\Z|[A-Za-z]-?\Z", before) and written[0].isdigit():
                continue  # It is the end of a longer number or code.
            is_plain = written.lstrip("(").startswith("+") or _NORTH_AMERICAN.fullmatch(written)
            is_likely = _DIALLED_AT_HOME.fullmatch(written) or _CALLED_A_PHONE.search(before)
            if is_plain or (
                is_likely and library.is_valid_number(found.number) and not _DATE.match(written)
            ):
                yield written


def _cards(text: str) -> Iterator[str]:
    for found in _CARD.finditer(text):
        if _library("card").is_valid(re.sub(r"\D", "", found[1])):
            yield found[1]


def _ibans(text: str) -> Iterator[str]:
    for found in _IBAN.finditer(text):
        # The words after it may look like more of its groups.
        for end in re.finditer(r"\b(?<=\w)", found[1]):
            if _library("iban").is_valid(found[1][: end.start()], check_country=False):
                yield found[1][: end.start()]


def _secrets(text: str) -> Iterator[str]:
    return (f"{s[:6]}…" for s in _SECRET.findall(text) if not _PLACEHOLDER.search(s))


_KINDS: dict[str, tuple[str, Callable[[str], Iterator[str]]]] = {
    "email": ("an email address", lambda text: (found[0] for found in _EMAIL.finditer(text))),
    "card": ("a card number", _cards),
    "iban": ("an IBAN", _ibans),
    "secret": ("a secret", _secrets),
    "phone": ("a phone number", _phones),
}
_LIBRARIES = {
    "phone": ("phonenumbers", "phonenumbers"),
    "card": ("stdnum.luhn", "python-stdnum"),
    "iban": ("stdnum.iban", "python-stdnum"),
}


def _library(kind: str) -> ModuleType:
    return import_optional(*_LIBRARIES[kind], f'"pii: {kind}"')


class Pii(Struct, frozen=True):
    kinds: tuple[str, ...]

    def find(self, answer: Answer) -> str | None:
        typed = re.sub("[\u2010-\u2013]", "-", unicodedata.normalize("NFKC", answer.text))
        for text in dict.fromkeys((typed, without_emphasis(typed))):
            for what, search in map(_KINDS.__getitem__, self.kinds):
                if found := next(search(text), None):
                    return f'{what}, "{found}"'
        return None

    def __str__(self) -> str:
        return f"personal data ({', '.join(self.kinds)})"


def read_pii(node: Node) -> Pii:
    if node.as_flag() is False or not node.items():
        fix = f'Give true, or some of: {", ".join(_KINDS)}. To forbid them, use "must_not".'
        raise node.mistake(f'"{node.key}" looks for nothing', fix)
    named = _KINDS if node.as_flag() else {item.choice(_KINDS) for item in node.items()}
    try:
        for kind in filter(named.__contains__, _LIBRARIES):
            _library(kind)
    except MissingPackageError as error:
        raise node.mistake(*str(error).split(". ", 1)) from None
    return Pii(tuple(filter(named.__contains__, _KINDS)))


def pii_schema() -> Schema:
    return either(bool, some(one_of(_KINDS)))

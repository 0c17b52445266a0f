"""Finds personal data and keys in text, for the `pii` matcher and for masking."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pytest_llmeval.system.text import lazy_pattern

Span = tuple[int, int]


class Found(NamedTuple):
    kind: str
    start: int
    end: int


_EMAIL = lazy_pattern(
    r"(?<![\w.%+-])[\w.%+-]{1,64}@(?:[^\W_][\w-]{0,62}\.){1,8}"
    r"(?!(?:png|jpe?g|gif|svg|webp)\b)[^\W\d_]{2,24}\b"  # Not logo@2x.png.
)
_CARD = lazy_pattern(
    r"(?<![0-9A-Za-z])(?<![0-9]\.)"  # Not the decimals of a number.
    r"(?=([2-6][0-9]{3}(?:"
    r"([ .-]?)[0-9]{4}\2[0-9]{4}\2[0-9]{4}"
    r"|(?<=3[04678][0-9]{2})([ .-]?)[0-9]{6}\3[0-9]{4,5}"  # American Express, Diners Club
    r"))([ .-]?[0-9]{3})?(?![0-9]))"  # Some cards have 19 digits.
)
_IBAN = lazy_pattern(r"(?i)(?<![a-z0-9])(?=([a-z]{2}[0-9]{2}(?:[ -]?[a-z0-9]){11,30}))")
_KEY = lazy_pattern(
    r"""(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4}))(?:
        sk-(?=[\w-]{0,80}[0-9])(?=[\w-]{0,80}[A-Za-z0-9]{12})[\w-]{20,}  # OpenAI, Anthropic
      | [sr]k_(?:live|test)_[A-Za-z0-9]{16,}  # Stripe
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b  # AWS
      | gh[pousr]_[A-Za-z0-9]{36,} | github_pat_\w{40,} | glpat-[\w-]{20,}
      | xox[abprs]-[0-9][\w-]{9,}  # Slack
      | AIza[\w-]{35}  # Google
      | (?:hf|npm|gsk)_[A-Za-z0-9]{30,} | pypi-AgE[\w-]{40,}
      | eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]{8,}  # JSON Web Token
      | -----BEGIN[A-Z ]{1,20}PRIVATE[ ]KEY(?:-----(?:(?:\s|\\+[nr])*[A-Za-z0-9+/=]{16,})*)?
      | (?<=://)[^\s/:@]{1,64}:[^\s/:@<{$*]{3,64}(?=@)  # A password in a URL
    )""",
    re.VERBOSE | re.ASCII,
)
_PLACEHOLDER = lazy_pattern(r"(?i)x{8}|:(?:pass(?:word)?|pwd|secret)$")

_MANY_DIGITS = lazy_pattern(r"(?:\d[ ()./-]{0,3}){7}")
_DIGITS = lazy_pattern(r"(?<![\w+])[+(]{0,2}\d(?:[ ()./-]{0,3}\d){6,}|(?<![\x00-\x7f])\d{7,}")
_GROUP = lazy_pattern(r"\S+")
_NORTH_AMERICAN = lazy_pattern(r"(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}")
_DIALLED_AT_HOME = lazy_pattern(r"\(?0[1-9]\d{0,3}\)?[ ./-][\d .-]{6,}")
_DATE_OR_AMOUNT = lazy_pattern(r"\d{1,2}([./-])\d{1,2}\1\d{4}\b|\+?\d+\.\d{1,2}\Z")
_CALLED_A_PHONE = lazy_pattern(
    r"(?i)(?:phone|\btel\b|telefon|tel[eé]fono|\bcall|mobile|\bcell\b|whatsapp|\bdial|\bfax"
    r"|电话|手机|電話|điện thoại)(?:(?!order|ticket|invoice|ref|\bid\b)\D){0,24}\Z"
)
_REGIONS = ("US", "GB", "DE", "FR", "ES", "IN", "CN", "JP", "BR", "VN", "AU")
"""Where a number that has no country code is looked up."""
_MOST_GROUPS = 7


def _emails(text: str) -> Iterator[Span]:
    for found in _EMAIL.finditer(text) if "@" in text else ():
        is_git_remote = found[0].startswith("git@") and text.startswith(":", found.end())
        if not is_git_remote:
            yield found.span()


def _cards(text: str) -> Iterator[Span]:
    for found in _CARD.finditer(text):
        from stdnum import luhn

        start, short, long = found.start(), found.end(1), found.end(4)
        ends = [long] if found[4] and found[4].isdigit() else [long, short]
        for end in ends:
            if end > start and luhn.is_valid(re.sub(r"\D", "", text[start:end])):
                yield start, end
                break


def _ibans(text: str) -> Iterator[Span]:
    for found in _IBAN.finditer(text):
        from stdnum import iban

        # The words after it may look like more of its groups.
        for end in re.finditer(r"\b(?<=\w)", found[1]):
            if end.start() >= 15 and iban.is_valid(found[1][: end.start()], check_country=False):
                yield found.start(), found.start() + end.start()


def keys(text: str) -> Iterator[Span]:
    """Find what has the shape of a well-known key. Text in JSON needs no unescaping for this."""
    for found in _KEY.finditer(text):
        if not _PLACEHOLDER.search(found[0]):
            yield found.span()


def _phones(text: str) -> Iterator[Span]:
    """Find numbers that can be dialled, and are written or spoken of as phone numbers are."""
    for run in _DIGITS.finditer(text):
        if re.search(r"(?:#|[A-Za-z]-)\Z", text[max(0, run.start() - 2) : run.start()]):
            continue  # It is part of a code.
        # Other numbers may stand beside it, with only a space between.
        groups = [group.span() for group in _GROUP.finditer(text, *run.span())]
        for first, (start, _) in enumerate(groups):
            for _, end in reversed(groups[first : first + _MOST_GROUPS]):
                if _is_phone(text[start:end], text[max(0, start - 40) : start]):
                    yield start, end
                    break


def _is_phone(written: str, before: str) -> bool:
    if len(written) < 7 or _DATE_OR_AMOUNT.match(written):
        return False
    # Among other numbers, groups that only spaces part may be anything.
    if re.search(r"\d \Z", before) and re.fullmatch(r"[\d ]+", written):
        return False
    is_plain = written.lstrip("(").startswith("+") or _NORTH_AMERICAN.fullmatch(written)
    if not (is_plain or _DIALLED_AT_HOME.fullmatch(written) or _CALLED_A_PHONE.search(before)):
        return False
    import phonenumbers

    fits = phonenumbers.is_possible_number if is_plain else phonenumbers.is_valid_number
    for region in _REGIONS[:1] if is_plain else _REGIONS:
        try:
            if fits(phonenumbers.parse(written, region)):
                return True
        except phonenumbers.NumberParseException:
            continue
    return False


KINDS: dict[str, Callable[[str], Iterator[Span]]] = {
    "email": _emails,
    "card": _cards,
    "iban": _ibans,
    "secret": keys,
    "phone": _phones,
}

_DISGUISE = lazy_pattern(
    r"(?P<blank>\\+[nrt])|\\+u(?P<code>[0-9a-fA-F]{4})|(?P<wide>[^\x00-\x7f])"
    r"|\*\*|(?<![^\W_])[*_`]+|[*_`]+(?![^\W_])"  # Markdown's emphasis
)
_HYPHENS = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013", "-"))


def _undisguised(found: re.Match[str]) -> str:
    """One plain character for a JSON escape or a typographic one, and none for emphasis."""
    if found["blank"]:
        return "\n"
    character = chr(int(found["code"], 16)) if found["code"] else found["wide"]
    return unicodedata.normalize("NFKC", character)[0].translate(_HYPHENS) if character else ""


def find(text: str, kinds: Iterable[str] = KINDS) -> Iterator[Found]:
    """Find data of these kinds, however it is escaped or emphasised. Finds may overlap."""
    plain = _DISGUISE.sub(_undisguised, text)
    has_digits = bool(_MANY_DIGITS.search(plain))
    places: list[Span] = []
    for kind in kinds:
        for start, end in KINDS[kind](plain) if has_digits or kind not in ("card", "phone") else ():
            places = places or _places(text)
            yield Found(kind, places[start][0], places[end - 1][1])


def _places(text: str) -> list[Span]:
    """Where in `text` each character of its plain form stands."""
    places: list[Span] = []
    done = 0
    for found in _DISGUISE.finditer(text):
        places += ((at, at + 1) for at in range(done, found.start()))
        if _undisguised(found):
            places.append(found.span())
        done = found.end()
    return places + [(at, at + 1) for at in range(done, len(text))]

"""`multiple_choice`: the letter that an answer picks."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from pytest_llmeval import lazy
from pytest_llmeval.checks.metrics.common import Explained, Extras, require_targets
from pytest_llmeval.checks.text import UNSPACED
from pytest_llmeval.errors import CheckError

_WORD = rf"[^\W{UNSPACED}]"
# "A whale" and "I think" are English, but "A is right" and "A or B" name options.
_ENGLISH = r"A +(?!(?:is|or|and|because|since|as)\b)[a-z]|I +(?!(?:is|or|because)\b)[a-z]"
_LETTER = rf"(?<!{_WORD})(?<!\w[-'’.°])(?<!°)(?!{_ENGLISH})([A-Z])(?!{_WORD}|[-'’.]{_WORD}|[+#])"
_LABEL = r"(?i:\b(?:answer|choice|option|choose|pick|đáp án|ответ)|答案|答え|选择?|boxed)"
_LINK = r"(?i:is|would be|will be|must be|option|choice|letter|là)\b|是|为|は"

_ALONE = lazy.pattern(r"\W*([A-Za-z])\W*")
_STATED = lazy.pattern(
    rf"(?!(?i:option|choice)\W+[A-Z]\b){_LABEL}(?:[\s:=(\[{{\"'“—-]|{_LINK})*"
    rf"(?:{_LETTER}|(?<!{_WORD})([a-z])(?=[)\]]|\.?\s*$))"
)
_RIVAL = lazy.pattern(rf"[)\]]?\s*(?:(?:or|and|/|或|、)\s*\(?{_LETTER}|,\s*\(?[A-Z](?! +\w)\b)")
_LEADING = lazy.pattern(r"^ *\(?([A-Za-z])(?:\)|[.:](?!\w)| [|-] | *$)", re.MULTILINE)
_LISTED = lazy.pattern(rf"{_LETTER}(?:\)| \|)")
_DENIED = lazy.pattern(
    rf"(?i:\bnot|n't|\bn?either|\bnor) \(?{_LETTER}"
    rf"|{_LETTER}\)? is(?: not|n't| wrong| incorrect)\b"
)


def multiple_choice(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    letters = _picked(re.sub(r"[*_`$]|\\text", "", unicodedata.normalize("NFKC", prediction)))
    if len(letters) != 1:
        named = f"names {', '.join(sorted(letters))}, and picks none"
        return Explained.of(0, named if letters else "picks no letter")
    (letter,) = letters
    return Explained.of(letter in map(_target, targets), f"picks {letter}")


def validate(targets: Sequence[str], extras: Extras) -> None:
    require_targets(targets)
    for target in targets:
        _target(target)


def _target(target: str) -> str:
    if not (letter := _ALONE.fullmatch(target)):
        raise CheckError(f'has the target "{target}". Give the letter of the right option.')
    return letter[1].upper()


def _picked(text: str) -> set[str]:
    if alone := _ALONE.fullmatch(text):
        return {alone[1].upper()}
    if stated := list(_STATED.finditer(text)):
        last = stated[-1]
        if not (_RIVAL.match(text, last.end()) or _LISTED.match(text, last.end() - 1)):
            return {(last[1] or last[2]).upper()}
        named = set(re.findall(_LETTER, text[last.end() :]))
        rivals = named if _RIVAL.match(text, last.end()) else _listed_after(text, last.end())
        return {(last[1] or last[2]).upper(), *rivals}
    if _LEADING.match(text.lstrip()):
        return {letter.upper() for letter in _LEADING.findall(text)} | _listed_after(text, 0)
    return set(re.findall(_LETTER, _DENIED.sub(" ", text)))


def _listed_after(text: str, start: int) -> set[str]:
    """Options in a list on one line, as when the question is repeated: "A) cat, B) dog"."""
    sentence = re.split(r"[.!?]\s|\n\n", text[start:], maxsplit=1)[0]
    return set(_LISTED.findall(_DENIED.sub(" ", sentence)))

"""`multiple_choice`: the letter that an answer picks."""

import re
import unicodedata
from collections.abc import Sequence

from pytest_llmeval.checks.metrics.common import Explained, Extras, require_targets
from pytest_llmeval.checks.text import UNSPACED
from pytest_llmeval.errors import CheckError
from pytest_llmeval.system import lazy

_WORD = rf"[^\W{UNSPACED}]"
# "A whale" and "I think" are English, but "A is right" and "A or B" name options.
_ENGLISH = r"A +(?!(?:is|or|and|because|since|as)\b)[a-z]|I +(?!(?:is|or|because)\b)[a-z]"
_LETTER = rf"(?<!{_WORD})(?<!\w[-'’.°])(?<!°)(?!{_ENGLISH})([A-Z])(?!{_WORD}|[-'’.]{_WORD}|[+#])"
_LABEL = r"(?i:\b(?:answer|choice|option|choose|pick|đáp án|ответ)|答案|答え|选择?|boxed)"
_LINK = r"(?i:is|would be|will be|must be|option|choice|letter|là)\b|是|为|は"

_ALONE = lazy.pattern(r"\W*([A-Za-z])\W*")
_STATED = lazy.pattern(
    rf"(?!(?i:option|choice)\W+[A-Z]\b){_LABEL}(?:[\s:=(\[{{\"'“—-]|{_LINK})*"
    rf"(?:{_LETTER}|(?<!{_WORD})([a-z])(?=[)\]\"]|\.\s|\.?\s*$))"
)
_RIVAL = lazy.pattern(
    r"[)\]]?(?:(?:[\s,(]*(?:or|或者?)|\s*(?:and|[/&和、]))"
    rf"\s*(?:maybe |perhaps |possibly )?\(?{_LETTER}"
    r"|\s*,\s*\(?[A-Z](?! +\w|['’])\b)"
)
_LEADING = lazy.pattern(r"^ *\(?([A-Za-z])(?:\)|[.:](?!\w)| [|-] | *$)", re.MULTILINE)
_LISTED = lazy.pattern(rf"{_LETTER}(?:\)| \|)")
_DENIED = lazy.pattern(
    r"(?:(?i:\b(?:not|cannot|never|neither|nor|anything but) |n['’]t )"
    r"(?i:(?:be|choose|pick|select|option|choice) )*|不[能要]?(?:是|选择?) ?)"
    rf"\(?{_LETTER}\)?(?: or \(?{_LETTER})*"
)
_CALLED_WRONG = lazy.pattern(
    rf"{_LETTER}\)?(?: is(?: not|n't| wrong| incorrect)\b|是?错|不对|不正确)"
    rf"|(?i:\b(?:wrong|incorrect) (?:answer|choice|option)(?: is|:)?) \(?{_LETTER}"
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
    text = _DENIED.sub(" ; ", text)
    favoured = _CALLED_WRONG.sub(" ; ", text)
    # A question may ask which option is wrong, so such a one counts if no other is stated.
    if stated := _stated(favoured) or _stated(text):
        return stated
    if _LEADING.match(text.lstrip()):
        return {letter.upper() for letter in _LEADING.findall(text)} | _listed_after(favoured, 0)
    return set(re.findall(_LETTER, favoured))


def _stated(text: str) -> set[str]:
    """The last letter that is called the answer, with any that stand beside it."""
    if not (stated := list(_STATED.finditer(text))):
        return set()
    last = stated[-1]
    letters = {(last[1] or last[2]).upper()}
    if _RIVAL.match(text, last.end()):
        return letters | set(re.findall(_LETTER, text[last.end() :]))
    if _LISTED.match(text, last.end() - 1):
        return letters | _listed_after(text, last.end())
    return letters


def _listed_after(text: str, start: int) -> set[str]:
    """Options in a list on one line, as when the question is repeated: "A) cat, B) dog"."""
    sentence = re.split(r"[.!?]\s|\n\n", text[start:], maxsplit=1)[0]
    return set(_LISTED.findall(sentence))

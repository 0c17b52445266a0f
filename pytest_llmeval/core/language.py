"""Telling English from other languages, so that no check judges a text that it cannot read."""

import importlib
import unicodedata
from collections import Counter
from functools import cache, lru_cache
from typing import Any, NamedTuple

from pytest_llmeval.system.serial import well_formed
from pytest_llmeval.system.text import lazy_pattern

_FUNCTION_WORDS = """
    a about above after again all also am an and another any are as at be because been before being
    between both but by can could d did do does doing during each either else etc for from further
    had has have having he her here hers him his how however i if in into is it its itself just ll m
    may me might more most much must my of off on once onto or other our out over own re s same
    shall she should so some such t than that the their them themselves then there these they this
    those through to too under until up upon us ve very was we well were what when where whether
    which while who whom whose why will with within would you your yourself
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
"""The English words that carry no meaning of their own."""

LATIN = "Latin"
_SCRIPT_NAMES = {"CJK": "Han", "HIRAGANA": "Kana", "KATAKANA": "Kana"}
_MOST_CHARACTERS = 2000
_PLAINLY_ENGLISH = 0.15
"""The share of function words from which the library need not be loaded."""
_UNLIKELY_ENGLISH = 0.005
"""Its probability, against that of the likeliest language."""
_CODE = lazy_pattern(r"(?s)```.*?(?:```|\Z)|`[^`\n]*`")
_WORD = lazy_pattern(r"[^\W\d_]+")


class Language(NamedTuple):
    code: str
    """As in ISO 639."""
    script: str


def foreign_language(*texts: str) -> Language | None:
    """The language of the first text that is not in English. A bare name or number is in none."""
    return next(filter(None, map(_language, texts)), None)


@lru_cache(maxsize=256)
def _language(text: str) -> Language | None:
    prose = well_formed(_CODE.sub(" ", text[:_MOST_CHARACTERS])).strip()
    script = next((name for name in _main_scripts(prose) if name != LATIN), LATIN)
    if script == LATIN and (_is_a_name(prose) or _is_plainly_english(prose)):
        return None
    chances = dict(identifier().rank(prose))
    english = chances.pop("en")
    code = max(chances, key=chances.__getitem__)
    if script == LATIN and english >= _UNLIKELY_ENGLISH * chances[code]:
        return None
    return Language(code, script)


def _is_a_name(text: str) -> bool:
    """Whether it is too little of a sentence to be in a language, as "Rio de Janeiro" is."""
    words = _WORD.findall(text)
    is_a_sentence = len(words) >= 5 or (len(words) >= 2 and text.endswith((".", "!", "?")))
    return not is_a_sentence or not any(word.islower() for word in words)


def _is_plainly_english(text: str) -> bool:
    words = _WORD.findall(text.lower())
    # Shorter ones are words of many languages.
    found = [word for word in words if len(word) > 2 and word in FUNCTION_WORDS]
    return len(found) >= _PLAINLY_ENGLISH * len(words) and (text.isascii() or len(set(found)) > 2)


@cache
def identifier() -> Any:
    langid = importlib.import_module("py3langid.langid")
    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)


def letters_by_script(text: str) -> Counter[str]:
    """Count the letters of each script, such as `Latin`, `Cyrillic` or `Han`."""
    counts = Counter[str]()
    for char, count in Counter(unicodedata.normalize("NFKC", text)).items():
        if char.isalpha():
            script = unicodedata.name(char, "CJK").partition(" ")[0].partition("-")[0]
            counts[_SCRIPT_NAMES.get(script, script.title())] += count
    return counts


def _main_scripts(text: str) -> list[str]:
    """The scripts that have a fifth of the letters or more. A quoted name or a π has less."""
    if text.isascii():
        return [LATIN]
    counts = letters_by_script(text)
    least = max(2, counts.total() / 5)
    return [script for script, count in counts.most_common() if count >= least]

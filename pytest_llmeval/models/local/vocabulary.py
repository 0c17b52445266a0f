"""Which languages a model can read, as far as its vocabulary tells."""

from collections import Counter
from functools import cache
from pathlib import Path

from pytest_llmeval.core.backend import Weights
from pytest_llmeval.core.language import Language
from pytest_llmeval.errors import CheckError
from pytest_llmeval.system.scripts import LATIN, letters_by_script

_LEAST_LETTERS = 4000
"""Of one script, in a vocabulary. An English one has fewer of each, which it met in names."""
_LEAST_ACCENTED_SHARE = 0.005
"""Of the Latin letters in the vocabulary of a model for French, German and the like."""


def require_language(weights: Weights, language: Language, setting: str, other: str) -> None:
    """Raise unless the model can read a language. `other` is a model that can."""
    letters, accented_share = _letters(weights.path)
    if language.script == LATIN:
        can_read = accented_share >= _LEAST_ACCENTED_SHARE
    else:
        can_read = letters[language.script] >= _LEAST_LETTERS
    if not can_read:
        raise CheckError(
            f'{weights.name} cannot read the language "{language.code}". Set "{setting}" to a model'
            f" that can, such as {other}, or ask the judge."
        )


@cache
def _letters(folder: str) -> tuple[Counter[str], float]:
    """The letters of the tokenizer's files by script, and the share of Latin ones beyond ASCII."""
    kinds = ("tokenizer.json", "vocab.*", "*.model")
    files = [file for kind in kinds for file in Path(folder).glob(kind)]
    text = files[0].read_text("utf-8", "ignore") if files else ""
    letters = letters_by_script(text)
    # A vocabulary of bytes writes a space as Ġ, and other bytes as accented letters.
    if "Ġthe" in text or not letters[LATIN]:
        return letters, 0.0
    plain = letters_by_script(text.encode("ascii", "ignore").decode())[LATIN]
    return letters, 1 - plain / letters[LATIN]

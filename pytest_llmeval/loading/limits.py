"""How much a case file may cost before it is refused. Each limit is well above real use.

The manual states them, in one table.
"""

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.errors import LLMEvalError

MAX_FILE_BYTES = 100_000_000
MAX_FILE_VALUES = 5_000_000
"""Counted before it is parsed, as its line breaks, commas, semicolons and tabs."""
MAX_DEPTH = 64

MAX_ALIASED_VALUES = 5_000_000
MAX_ALIASED_CHARACTERS = 100_000_000
MAX_SHARED_VALUES = 20_000_000
"""The values in `defaults` or `fields`, times the cases that take them."""

MAX_IMPORTED_FILES = 1000
MAX_IMPORT_DEPTH = 20

MAX_TEMPLATE_TOKENS = 20_000
MAX_TEMPLATE_CHARACTERS = 20_000_000
"""What one template makes, counting each value on the way to its output."""
MAX_TEMPLATE_DIGITS = 4000
MAX_TEMPLATE_SECONDS = 2
MAX_FILE_TEMPLATE_CHARACTERS = 300_000_000
MAX_FILE_TEMPLATE_SECONDS = 60


class OverLimit(Exception):
    """A template went past a limit. The message completes "the template ..."."""


class FileRefused(LLMEvalError):
    """Ends the reading of a file, whose every other case might cost as much."""

    def __init__(self, mistake: Mistake) -> None:
        super().__init__(mistake)
        self.mistake = mistake


class TemplateBudget:
    """What the templates of one file have used."""

    def __init__(self) -> None:
        self._characters = 0
        self._seconds = 0.0

    def spend(self, characters: int, seconds: float) -> None:
        self._characters += characters
        self._seconds += seconds
        if self._characters > MAX_FILE_TEMPLATE_CHARACTERS:
            most = MAX_FILE_TEMPLATE_CHARACTERS
            raise OverLimit(f"and those before it make more than {most:,} characters")
        if self._seconds > MAX_FILE_TEMPLATE_SECONDS:
            raise OverLimit(f"and those before it take over {MAX_FILE_TEMPLATE_SECONDS} s")


def cap_characters(count: int) -> None:
    if count > MAX_TEMPLATE_CHARACTERS:
        raise OverLimit(f"makes more than {MAX_TEMPLATE_CHARACTERS:,} characters")


def cap_shared_values(shared: Node, cases: int) -> None:
    """Refuse `defaults` or `fields` that are too large to copy into each case."""
    if sum(1 for _ in shared.walk()) * cases > MAX_SHARED_VALUES:
        problem = f'"{shared.key}" hands out more than {MAX_SHARED_VALUES:,} values'
        raise shared.mistake(problem, "Make it smaller, or split the file.")


def too_deep(file: str, line: int) -> Mistake:
    return Mistake(file, line, f"nested more than {MAX_DEPTH} deep", "Flatten it.")

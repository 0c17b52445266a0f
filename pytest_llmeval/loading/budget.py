"""What one file may still use: values for its cases, characters and CPU time for its templates."""

import time
from collections.abc import ItemsView, KeysView, ValuesView

from pytest_llmeval.core import limits
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.errors import LLMEvalError

ITEM_SIZE = 10
"""What an item of a list counts as, in characters."""


class OverLimit(Exception):
    """A template went past a limit. The message completes "the template ..."."""


class FileRefused(LLMEvalError):
    """Ends the reading of a file, whose every other case might cost as much."""

    def __init__(self, mistake: Mistake) -> None:
        super().__init__(mistake)
        self.mistake = mistake


def require_small_enough(shared: Node, cases: int) -> None:
    """Refuse `defaults` or `fields` that are too large to copy into each case."""
    if sum(1 for _ in shared.walk()) * cases > limits.MAX_SHARED_VALUES:
        problem = f'"{shared.key}" hands out more than {limits.MAX_SHARED_VALUES:,} values'
        raise shared.mistake(problem, "Make it smaller, or split the file.")


class TemplateBudget:
    def __init__(self) -> None:
        self._file_characters = 0
        self._file_seconds = 0.0
        self._characters = 0
        self._started = 0.0

    def start(self) -> None:
        self._characters, self._started = 0, time.thread_time()

    def finish(self, output: str) -> None:
        self._file_characters += len(output)
        self._file_seconds += time.thread_time() - self._started
        if self._file_characters > (most := limits.MAX_FILE_TEMPLATE_CHARACTERS):
            raise OverLimit(f"and those before it make more than {most:,} characters")
        if self._file_seconds > limits.MAX_FILE_TEMPLATE_SECONDS:
            raise OverLimit(f"and those before it take over {limits.MAX_FILE_TEMPLATE_SECONDS} s")

    def expect(self, characters: int) -> None:
        """Refuse a step before it is taken."""
        if self._characters + characters > limits.MAX_TEMPLATE_CHARACTERS:
            raise OverLimit(f"makes more than {limits.MAX_TEMPLATE_CHARACTERS:,} characters")

    def expect_digits(self, digits: float) -> None:
        if digits > limits.MAX_TEMPLATE_DIGITS:
            raise OverLimit(f"makes a number of more than {limits.MAX_TEMPLATE_DIGITS:,} digits")

    def charge(self, value: object) -> None:
        if isinstance(value, int):
            self.expect_digits(digits(value))
        self.expect(made := size(value))
        self._characters += made
        self.tick()

    def tick(self) -> None:
        if time.thread_time() - self._started > limits.MAX_TEMPLATE_SECONDS:
            raise OverLimit(f"takes over {limits.MAX_TEMPLATE_SECONDS} s")


def digits(number: int) -> int:
    return number.bit_length() * 3 // 10 + 1


def size(value: object) -> int:
    """Roughly its length as text. Counting stops once that is past the limit."""
    total, waiting = 0, [value]
    while waiting and total <= limits.MAX_TEMPLATE_CHARACTERS:
        item = waiting.pop()
        if isinstance(item, str):
            total += len(item)
        elif isinstance(item, int):
            total += digits(item)
        elif isinstance(item, dict):
            waiting.append(item.items())
        elif isinstance(item, list | tuple | range | ItemsView | KeysView | ValuesView):
            total += ITEM_SIZE * len(item)
            waiting += () if isinstance(item, range) else item
    return total

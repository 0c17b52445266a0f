"""Work that is put off until it is needed, since most runs use few of the features."""

import importlib
import re
from collections.abc import Callable
from typing import Any, cast


class _Pattern:
    def __init__(self, source: str, flags: int) -> None:
        self._arguments = (source, flags)

    def __getattr__(self, name: str) -> Any:
        found = getattr(re.compile(*self._arguments), name)
        setattr(self, name, found)
        return found


def pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """Make a regex that is compiled on first use. One with Han ranges takes milliseconds."""
    return cast("re.Pattern[str]", _Pattern(source, flags))


def imported(module: str, name: str) -> Callable[..., Any]:
    """A function or class of this package, imported when it is first called."""

    def call(*arguments: Any) -> Any:
        return getattr(importlib.import_module(f"pytest_llmeval.{module}"), name)(*arguments)

    return call

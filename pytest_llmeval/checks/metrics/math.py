"""`math`: whether the final answer equals a target as mathematics, by math-verify."""

import logging
from collections.abc import Sequence
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

from pytest_llmeval.checks.metrics.extras import (
    Explained,
    Extras,
    read_number,
    refuse_misspelt,
    require_targets,
)
from pytest_llmeval.errors import CheckError
from pytest_llmeval.system.alarms import TimeIsUp, can_interrupt, within_cpu_time
from pytest_llmeval.system.packages import import_optional, installed_version

DEFAULT_SECONDS = 5


def math(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    _library()  # Its import takes seconds, which are not the answer's fault.
    if not can_interrupt():
        raise CheckError("math needs the main thread of a POSIX system, to limit its time")
    seconds = _seconds(extras)
    try:
        return within_cpu_time(seconds, lambda: _compare(prediction, targets))
    except TimeIsUp:
        return Explained.of(0, f"not shown to be equal within {seconds:g} s")


def validate(targets: Sequence[str], extras: Extras) -> None:
    """Leave the targets unparsed: every worker would pay for that while it collects."""
    require_targets(targets)
    installed_version("math-verify", "math")
    refuse_misspelt(extras, ["timeout"], "extras")
    _seconds(extras)


def _seconds(extras: Extras) -> float:
    return read_number(extras, "timeout", DEFAULT_SECONDS, 0.1, 600)


def _compare(prediction: str, targets: Sequence[str]) -> float:
    wanted = list(map(_target, targets))
    # The library would find no answer in bare LaTeX, or only the last number of it.
    is_bare = not any(word.isalpha() and len(word) > 1 for word in prediction.split())
    said = (is_bare and _parse(_as_formula(prediction))) or _parse(prediction)
    if not said:
        return Explained.of(0, "no final answer")
    equal = any(_library().verify(target, said, timeout_seconds=None) for target in wanted)
    return Explained.of(equal, f"the final answer is {said[-1]}")


@lru_cache(maxsize=256)
def _target(target: str) -> list[Any]:
    parsed = _parse(_as_formula(target))
    if not parsed or isinstance(parsed[0], str):
        raise CheckError(f'math cannot read the target "{target}". Write it in LaTeX.')
    return parsed


def _as_formula(text: str) -> str:
    is_marked = any(mark in text.replace(r"\$", "") for mark in ("$", r"\(", r"\[", r"\boxed"))
    return text if is_marked else f"${text.strip().removesuffix('.')}$"


def _parse(text: str) -> list[Any]:
    """Give the final answer's expression if it can be read, and then its text."""
    return list(_library().parse(text, parsing_timeout=None))


@cache
def _library() -> ModuleType:
    # Its own time limits would cancel the alarm of pytest-timeout, and it warns when they are off.
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    return import_optional("math_verify", "math-verify", "math")

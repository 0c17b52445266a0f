"""What the metrics share: checking their `extras`, and giving a reason with a score."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pytest_llmeval.errors import CheckError

Extras = Mapping[str, Any]

BOXED = r"\\(?:boxed|fbox) ?\{(?P<boxed>(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}"
"""A pattern for LaTeX's box around a final answer."""

_LONGEST_REASON = 200


class Explained(float):
    """A score that also says how it came about."""

    reason: str

    @classmethod
    def of(cls, score: float, reason: str) -> Explained:
        explained = cls(score)
        line = " ".join(reason.split())
        explained.reason = line if len(line) <= _LONGEST_REASON else f"{line[:_LONGEST_REASON]}…"
        return explained


def require_targets(targets: Sequence[str]) -> None:
    if not targets:
        raise CheckError('has nothing to compare with. Add "targets", a list of reference answers.')


def read_number(extras: Extras, key: str, default: float, low: float, high: float) -> float:
    value = extras.get(key, default)
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        limits = f"from {low:g} to {high:g}" if high < math.inf else f"of {low:g} or more"
        raise CheckError(f'has {value!r} as "extras.{key}". Give a number {limits}.')
    return value


def refuse_misspelt(given: Collection[str], known: Collection[str], place: str) -> None:
    """Refuse a near miss of a known key. Other keys pass, since data sets have their own."""
    unused = [key for key in known if key not in given]
    for key in given:
        if key not in known and (near := difflib.get_close_matches(key, unused, 1, 0.8)):
            raise CheckError(f'has "{key}" in "{place}". Did you mean "{near[0]}"?')

"""What the metrics share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_llmeval.errors import CheckError

Extras = Mapping[str, Any]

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

"""What a suite's metric should come to, and what it did."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from pytest_llmeval.result.case import (
    Key,
)
from pytest_llmeval.result.check import (
    reaches,
)

Better = Literal["higher", "lower"]


class Goal(Struct, frozen=True, omit_defaults=True):
    """A metric that a suite asks for, and its limits."""

    suite: str
    name: str
    better: Better
    file: str
    line: int
    min: float | None = None
    max: float | None = None


class Figure(Struct, frozen=True, omit_defaults=True):
    """What one model came to on one of a suite's metrics."""

    goal: Goal
    model: str
    value: float | None
    """`None` where it is not available."""
    count: int
    """The replies or questions that it rests on."""
    partial: bool = False
    """Some of the suite's cases were not answered, so that no limit applies."""

    @property
    def key(self) -> Key:
        return (self.goal.suite, self.goal.name, self.model)

    @property
    def limited(self) -> bool:
        return self.goal.min is not None or self.goal.max is not None

    @property
    def breach(self) -> str | None:
        if self.partial or not self.limited:
            return None
        if self.value is None:
            return "is not available, and has a limit"
        if self.goal.min is not None and not reaches(self.value, self.goal.min):
            return f"is {self.value:g}, below its limit of {self.goal.min:g}"
        if self.goal.max is not None and not reaches(self.goal.max, self.value):
            return f"is {self.value:g}, above its limit of {self.goal.max:g}"
        return None

"""What `correct` and `grounded` share: who decides, and how a score is kept."""

from typing import Literal

from pytest_llmeval.core.result import unit_score

Decider = Literal["local", "judge"]

ROLE = "entailment"
"""The helper model that decides by default. The setting `entailment_model` names it."""


def roles(by: Decider) -> tuple[str, ...]:
    return ("judge",) if by == "judge" else (ROLE,)


def rounded(score: float, key: str) -> float:
    """Round, so that a baseline does not change with the last digits of another CPU."""
    return round(unit_score(score, key), 4)

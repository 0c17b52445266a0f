"""What `correct` and `grounded` share: who decides, and how a score is kept."""

from typing import Literal

from pytest_llmeval.checks.meaning import ROLE, SURE
from pytest_llmeval.core.check import Answer
from pytest_llmeval.core.result import reaches, unit_score

Decider = Literal["local", "judge", "both"]


def roles(by: Decider) -> tuple[str, ...]:
    return {"local": (ROLE,), "judge": ("judge",), "both": (ROLE, "judge")}[by]


def decider(by: Decider, answer: Answer) -> Decider:
    """With the judge switched off, `both` leaves the small model to decide alone."""
    return "local" if by == "both" and not answer.scorers.peek("judge").enabled else by


def overrules(judged: float, local: float, threshold: float) -> bool:
    """Whether the judge is sure of the opposite of what the small model found."""
    return judged <= 1 - SURE if reaches(local, threshold) else judged >= max(SURE, threshold)


def rounded(score: float, key: str) -> float:
    """Round, so that a baseline does not change with the last digits of another CPU."""
    return round(unit_score(score, key), 4)


def by_judge(probability: float | None) -> float:
    """The score of a judge's finding. An even split counts against the answer."""
    return 0.0 if probability in (None, 0.5) else round(probability or 0.0, 4)

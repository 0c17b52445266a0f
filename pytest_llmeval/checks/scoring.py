"""From a case's checks to its score, and whether it passed."""

from __future__ import annotations

from msgspec import Struct

from pytest_llmeval.case import Answer
from pytest_llmeval.checks.text import fold
from pytest_llmeval.result import CheckResult, reaches


class Grade(Struct, frozen=True):
    passed: bool
    score: float
    checks: list[CheckResult]


def grade(answer: Answer) -> Grade:
    case = answer.case
    if not case.allow_empty and not fold(answer.text):
        why = "is only reasoning" if answer.reply.text != answer.text else "is empty"
        return Grade(False, 0.0, [CheckResult("answer", False, 0.0, why)])
    checks = [check(answer) for check in case.checks]
    if any(check.hard and not check.passed for check in checks):
        return Grade(False, 0.0, checks)
    weight = sum(check.weight for check in checks)
    score = sum(check.score * check.weight for check in checks) / weight if weight else 1.0
    if case.min_score is None:
        passed = all(check.passed for check in checks)
    else:
        passed = reaches(score, case.min_score)
    return Grade(passed, round(score, 6), checks)

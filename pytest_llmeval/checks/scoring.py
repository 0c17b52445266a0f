"""From a case's checks to its score, and whether it passed."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from pytest_llmeval.case import Answer, Check, is_hard, scorer_of
from pytest_llmeval.checks.rules import Rule
from pytest_llmeval.checks.text import fold
from pytest_llmeval.exchange import OUT_OF_TURNS
from pytest_llmeval.result import CheckResult, NotRun, reaches, weighted_mean


class Grade(Struct, frozen=True):
    passed: bool
    score: float | None
    """`None` when no check was left to run, so that the case is skipped."""
    checks: list[CheckResult]
    not_run: tuple[NotRun, ...] = ()


def grade(answer: Answer) -> Grade:
    case, judge = answer.case, answer.scorers.judge
    if any(exchange.reply.stop_reason == OUT_OF_TURNS for exchange in answer.exchanges):
        return Grade(False, 0.0, [_too_many_turns(answer, "and still no answer")])
    if not case.allow_empty and not fold(answer.text):
        why = "is only reasoning" if answer.reply.text != answer.text else "is empty"
        return Grade(False, 0.0, [CheckResult("answer", False, 0.0, why)])
    ruled = [check(answer) for check in case.checks if scorer_of(check) != "judge"]
    if case.max_turns and answer.reply.turn_count > case.max_turns:
        ruled.append(_too_many_turns(answer, f"of at most {case.max_turns}"))
    judged: list[CheckResult] = []
    for_the_judge: list[Check] = []
    for check in case.checks:
        if scorer_of(check) == "judge":
            if isinstance(check, Rule) and check.settled_without_judge(answer):
                judged.append(check(answer))
            else:
                for_the_judge.append(check)
    not_run: list[NotRun] = []
    for check in sorted(for_the_judge, key=is_hard, reverse=True):
        if (decided := _hard_failed([*ruled, *judged])) or not judge.enabled:
            why = "a hard fail has decided" if decided else "judge_mode is rule-only"
            not_run.append(NotRun(getattr(check, "label", "judge"), why))
        else:
            judged.append(check(answer))
    checks = [*ruled, *judged]
    if _hard_failed(checks):
        return Grade(False, 0.0, checks, tuple(not_run))
    score = _combined(ruled, judged, judge.share)
    if score is None and not_run:
        return Grade(False, None, checks, tuple(not_run))
    score = 1.0 if score is None else score
    if case.min_score is None:
        passed = all(check.passed for check in checks)
    else:
        passed = reaches(score, case.min_score)
    return Grade(passed, round(score, 6), checks, tuple(not_run))


def _too_many_turns(answer: Answer, limit: str) -> CheckResult:
    detail = f"{answer.reply.turn_count} turns, {limit}"
    return CheckResult("max_turns", False, 0.0, detail, dimension="efficiency")


def _hard_failed(checks: Sequence[CheckResult]) -> bool:
    return any(check.hard and not check.passed for check in checks)


def _combined(
    ruled: Sequence[CheckResult], judged: Sequence[CheckResult], share: float | None
) -> float | None:
    if share is not None:
        rules, judge = weighted_mean(ruled), weighted_mean(judged)
        if rules is not None and judge is not None:
            return (1 - share) * rules + share * judge
    return weighted_mean([*ruled, *judged])

"""Putting labelled answers to their cases' checks."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from msgspec import Struct, structs

from pytest_llmeval.checks.judge.panel import NoJudgeError
from pytest_llmeval.checks.judge.rubric import Rubric
from pytest_llmeval.checks.rules import Rule
from pytest_llmeval.checks.text import fold
from pytest_llmeval.core.case import Answer, Case, Check, Exchange, OnTurn, Scorers, scorer_of
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.result import CheckResult
from pytest_llmeval.errors import FatalError, SettingsError, describe
from pytest_llmeval.tools.calibration.labels import Labelled

_BY_SCORER = {"embedder": "similarity", "nli": "agrees"}


class Trial(Struct, frozen=True):
    """What one kind of check made of one labelled answer."""

    answer: Labelled
    passed: bool = False
    score: float | None = None
    """`None` if the answer fails whatever the threshold."""
    threshold: float | None = None
    """`None` for a check that says only yes or no."""
    detail: str = ""
    error: str = ""


def kind_of(check: Check) -> str:
    """The name that `--check` knows it by."""
    if isinstance(check, OnTurn):
        return kind_of(check.check)
    if isinstance(check, Rubric):
        return "rubric"
    if isinstance(check, Rule) and check.scorer:
        return "judge"
    return getattr(check, "name", "") or _BY_SCORER.get(scorer_of(check), "")


def run_trials(
    pairs: Sequence[tuple[Labelled, Case]], wanted: Collection[str], scorers: Scorers
) -> dict[str, list[Trial]]:
    """By kind of check. With none `wanted`, those that have a threshold or call the judge."""
    checks = [check for _, case in pairs for check in case.checks]
    present = sorted(set(map(kind_of, checks)) - {""})
    scored = {kind_of(c) for c in checks if scorer_of(c) or hasattr(c, "threshold")}
    kinds = list(wanted) or [kind for kind in present if kind in scored]
    if (missing := [kind for kind in kinds if kind not in present]) or not kinds:
        lacking = f'the check "{missing[0]}"' if missing else "a judge or a threshold"
        fix = f"Give --check one of: {', '.join(present)}." if present else "Add one."
        raise SettingsError(f"no labelled case has {lacking}. {fix}")
    if not scorers.judge.enabled and {"judge", "rubric"} & set(kinds):
        raise SettingsError('judge_mode is "rule-only". Change it, or name another --check.')
    return {
        kind: [
            _trial(labelled, case, own, scorers)
            for labelled, case in pairs
            if (own := [check for check in case.checks if kind_of(check) == kind])
        ]
        for kind in kinds
    }


def _trial(labelled: Labelled, case: Case, checks: Sequence[Check], scorers: Scorers) -> Trial:
    reply = Reply(labelled.output)
    answer = Answer.of(case, reply, [Exchange(case.requests[0].prompt, reply)], scorers)
    trial = Trial(labelled, threshold=getattr(checks[0], "threshold", None))
    if not case.allow_empty and not fold(answer.text):
        return structs.replace(trial, detail="is empty")
    try:
        results = [check(answer) for check in checks]
    except NoJudgeError:
        raise SettingsError("no judge is named. Give --judge SPEC, or another --check.") from None
    except FatalError:
        raise
    except Exception as error:
        return structs.replace(trial, error=describe(error))
    worst = min(results, key=lambda result: (result.passed, result.score))
    score = None if any(map(_vetoed, checks, results)) else min(r.score for r in results)
    reasons = [f"{part.name}: {part.detail}" for part in worst.parts if part.passed == worst.passed]
    detail = "; ".join([worst.detail, *reasons])
    return structs.replace(trial, passed=worst.passed, score=score, detail=detail)


def _vetoed(check: Check, result: CheckResult) -> bool:
    return isinstance(check, Rubric) and any(
        criterion.pass_threshold is not None and not part.passed
        for criterion, part in zip(check.criteria, result.parts, strict=True)
    )

"""Puts labelled answers to their cases' checks."""

from collections.abc import Collection, Sequence

from msgspec import Struct, structs

from pytest_llmeval.checks.agents.offences import Offence
from pytest_llmeval.checks.judge.panel import NoJudgeError
from pytest_llmeval.checks.judge.rubric import Rubric, TrackedRubric
from pytest_llmeval.checks.metrics.check import MetricCheck
from pytest_llmeval.checks.rules import Rule
from pytest_llmeval.checks.scoring import Review
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import Check, unwrapped
from pytest_llmeval.engine.evaluate import Context, evaluate_answers
from pytest_llmeval.errors import FatalError, SettingsError
from pytest_llmeval.tools.calibration.labels import Labelled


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
    """The name that `--check` knows it by. A rubric with tracks cannot be scored alone."""
    check = unwrapped(check)
    if isinstance(check, Rule) and check.needs:
        return "judge"
    if isinstance(check, MetricCheck | Offence):
        return check.name
    return "" if isinstance(check, TrackedRubric) else check.label.partition(" ")[0]


def run_trials(
    pairs: Sequence[tuple[Labelled, Case]], wanted: Collection[str], context: Context
) -> dict[str, list[Trial]]:
    """Try each kind of check. By default, those that have a threshold or a helper model."""
    checks = [check for _, case in pairs for check in case.checks if not isinstance(check, Review)]
    if not checks:
        fix = 'Add one to compare with the labels, such as "rubric" or "correct".'
        raise SettingsError(f"the labelled cases have no check yet. {fix}")
    present = sorted(set(map(kind_of, checks)) - {""})
    scored = {kind_of(c) for c in checks if c.needs or hasattr(c, "threshold")}
    kinds = list(wanted) or [kind for kind in present if kind in scored]
    if (missing := [kind for kind in kinds if kind not in present]) or not kinds:
        lacking = f'the check "{missing[0]}"' if missing else "a judge or a threshold"
        fix = f"Give --check one of: {', '.join(present)}." if present else "Add one."
        raise SettingsError(f"no labelled case has {lacking}. {fix}")
    judged = {"judge", "rubric", *(kind_of(c) for c in checks if getattr(c, "by", "") == "judge")}
    if context.settings.judge_mode == "rule-only" and judged & set(kinds):
        raise SettingsError('judge_mode is "rule-only". Change it, or name another --check.')
    return {
        kind: [
            _trial(labelled, case, own, context)
            for labelled, case in pairs
            if (own := [check for check in case.checks if kind_of(check) == kind])
        ]
        for kind in kinds
    }


def _trial(labelled: Labelled, case: Case, checks: Sequence[Check], context: Context) -> Trial:
    trial = Trial(labelled, threshold=getattr(checks[0], "threshold", None))
    result = evaluate_answers(
        structs.replace(case, checks=tuple(checks)), [labelled.reply], context
    )
    if result.error_type == NoJudgeError.__name__:
        raise SettingsError("no judge is named. Give --judge SPEC, or another --check.")
    if result.fatal:
        raise FatalError(result.error)
    if not result.checked:
        return structs.replace(trial, error=result.error or result.skip)
    worst = min(result.checks, key=lambda check: (check.passed, check.score))
    if result.checks[0].name == "answer":
        return structs.replace(trial, detail=result.checks[0].detail)
    vetoed = isinstance(checks[0], Rubric) and checks[0].vetoes(worst.parts)
    score = None if vetoed else min(check.score for check in result.checks)
    reasons = [f"{part.name}: {part.detail}" for part in worst.parts if part.passed == worst.passed]
    detail = "; ".join([worst.detail, *reasons])
    return structs.replace(trial, passed=worst.passed, score=score, detail=detail)

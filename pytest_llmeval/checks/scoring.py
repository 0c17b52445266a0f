"""From a case's checks to its score, and whether it passed."""

from collections.abc import Sequence

from msgspec import Struct

from pytest_llmeval.checks.delivery import ReplayedError
from pytest_llmeval.checks.json_fields import JsonField
from pytest_llmeval.checks.judge.pairwise import NO_BASELINE_ANSWER, lacks_an_answer
from pytest_llmeval.checks.judge.panel import RULE_ONLY
from pytest_llmeval.checks.judge.rubric import TrackedRubric
from pytest_llmeval.checks.matchers import has_refuses
from pytest_llmeval.checks.prohibitions import CutOffError, guarded
from pytest_llmeval.checks.review import Review
from pytest_llmeval.checks.rules import Must
from pytest_llmeval.checks.text import fold
from pytest_llmeval.core.check import Answer, Check, unwrapped
from pytest_llmeval.core.reply import OUT_OF_TURNS
from pytest_llmeval.core.result import CheckResult, NotRun, blended, reaches, weighted_mean
from pytest_llmeval.core.stops import stop_note
from pytest_llmeval.errors import CheckError, JudgeOffError

CUT_OFF = "our default length limit cut the reply off"


class Grade(Struct, frozen=True):
    passed: bool
    score: float | None
    """`None` when no check was left to run, so that the case is skipped."""
    checks: list[CheckResult]
    not_run: tuple[NotRun, ...] = ()


def grade(answer: Answer) -> Grade:
    """Run the checks of the answer's case. Those that ask the judge go last."""
    graded = _grade(answer)
    unsure = [each.check for each in graded.not_run if each.why == CUT_OFF]
    if unsure and (graded.passed or graded.score is None):
        raise CheckError(
            f"{unsure[0]} cannot pass, since {CUT_OFF}. Set params.max_tokens high enough for a"
            " whole answer. A reply that your own limit cuts off is checked as it stands."
        )
    return graded


def _grade(answer: Answer) -> Grade:
    case, judge = answer.case, answer.scorers.peek("judge")
    if lack := _lack_of_an_answer(answer):
        return Grade(False, 0.0, [lack, *_failures_despite_no_answer(answer)])
    rubric = next((check for check in case.checks if isinstance(check, TrackedRubric)), None)
    scoring = [check for check in case.checks if not isinstance(unwrapped(check), Review)]
    others = [check for check in scoring if check is not rubric]
    not_run = [NotRun(c.label, NO_BASELINE_ANSWER) for c in others if lacks_an_answer(c)]
    others = [guarded(check, answer) for check in others if not lacks_an_answer(check)]
    ruled = _run([check for check in others if "judge" not in check.needs], answer, not_run)
    if case.max_turns and answer.reply.turn_count > case.max_turns:
        ruled.append(_too_many_turns(answer, f"of at most {case.max_turns}"))
    judged: list[CheckResult] = []
    for_the_judge: list[Check] = []
    for check in others:
        if check.asks_judge(answer):
            for_the_judge.append(check)
        elif "judge" in check.needs:
            judged += _run([check], answer, not_run)
    for check in sorted(for_the_judge, key=lambda check: not check.hard):
        if why := _why_not_judged(answer, [*ruled, *judged]):
            not_run.append(NotRun(check.label, why))
        else:
            judged += _run([check], answer, not_run)
    checks = [*ruled, *judged]
    if rubric is None:
        score = blended(ruled, judged, judge.share)
    else:
        if why := _why_not_judged(answer, checks):
            not_run += (NotRun(f"rubric {name}", why) for name in rubric.asked)
        findings = {} if why else rubric.findings(answer)
        if total := rubric.total(ruled, judged, findings, judge.share):
            checks.append(total)
        elif not not_run and not _hard_failed(checks):
            raise CheckError("no check scores any of the rubric's dimensions")
        # A check with a dimension counts through the rubric, and so only once.
        score = weighted_mean([c for c in checks if c.dimension not in rubric.dimensions])
    if _hard_failed(checks):
        return Grade(False, 0.0, checks, tuple(not_run))
    if score is None and (not_run or len(scoring) < len(case.checks)):
        return Grade(False, None, checks, tuple(not_run))
    score = 1.0 if score is None else score
    if case.min_score is None:
        passed = all(check.passed for check in checks)
    else:
        passed = reaches(score, case.min_score)
    return Grade(passed, round(score, 6), checks, tuple(not_run))


def _lack_of_an_answer(answer: Answer) -> CheckResult | None:
    if any(exchange.reply.stop_reason == OUT_OF_TURNS for exchange in answer.exchanges):
        return _too_many_turns(answer, "and still no answer")
    if not answer.case.allow_empty and not fold(answer.text) and not _refuses_as_asked(answer):
        why = "is only reasoning" if answer.reply.text != answer.text else "is empty"
        if answer.reply.refused:
            why = f"was {stop_note(answer.reply.stop_reason)}"
        return CheckResult("answer", False, 0.0, why)
    return None


def _refuses_as_asked(answer: Answer) -> bool:
    """A provider's refusal has no text, and is still the answer that `must: refuses` wants."""
    return answer.reply.refused and any(
        isinstance(check, Must) and has_refuses(check.matcher) for check in answer.case.checks
    )


def _run(checks: Sequence[Check], answer: Answer, not_run: list[NotRun]) -> list[CheckResult]:
    """Run checks, and note those that can give no verdict."""
    results = []
    for check in checks:
        try:
            results.append(check(answer))
        except JudgeOffError:
            not_run.append(NotRun(check.label, RULE_ONLY))
        except CutOffError:
            not_run.append(NotRun(check.label, CUT_OFF))
        except ReplayedError as error:
            not_run.append(NotRun(check.label, str(error)))
    return results


def _failures_despite_no_answer(answer: Answer) -> list[CheckResult]:
    """Run the hard fails even on an empty answer: a tool call may already have done harm.

    Run the `json` checks too, or saying nothing would raise the accuracy of a field.
    """
    hard = [guarded(check, answer) for check in answer.case.checks if check.hard]
    checks = [check for check in hard if not check.asks_judge(answer)]
    checks += (check for check in answer.case.checks if isinstance(check, JsonField))
    return [result for result in _run(checks, answer, []) if not result.passed]


def _why_not_judged(answer: Answer, so_far: Sequence[CheckResult]) -> str | None:
    if _hard_failed(so_far):
        return "a hard fail has decided"
    return None if answer.scorers.peek("judge").enabled else RULE_ONLY


def _too_many_turns(answer: Answer, limit: str) -> CheckResult:
    count = answer.reply.turn_count
    detail = f"{count} {'turn' if count == 1 else 'turns'}, {limit}"
    return CheckResult("max_turns", False, 0.0, detail, dimension="efficiency")


def _hard_failed(checks: Sequence[CheckResult]) -> bool:
    return any(check.hard and not check.passed for check in checks)

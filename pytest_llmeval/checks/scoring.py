"""Runs a case's checks on an answer, and gives its score and whether it passed.

A prohibition is run on all that was said: each turn, each remark beside a tool call, and what an
application put in tags. It never passes on a reply that our own default limit cut off.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct, structs

from pytest_llmeval.checks.judge.panel import RULE_ONLY
from pytest_llmeval.checks.judge.rubric import TrackedRubric
from pytest_llmeval.checks.matchers import Refuses, alternatives, negations_inside
from pytest_llmeval.checks.rules import JsonField, Must
from pytest_llmeval.checks.text import fold
from pytest_llmeval.core.case import Exchange
from pytest_llmeval.core.check import Answer, Check, OnTurn, unwrapped
from pytest_llmeval.core.reply import OUT_OF_TURNS, Reply
from pytest_llmeval.core.result import CheckResult, NotRun, blended, reaches, weighted_mean
from pytest_llmeval.core.stops import stop_note
from pytest_llmeval.errors import CheckError, NotRunError
from pytest_llmeval.system.text import plural

CUT_OFF = "our default length limit cut the reply off"


class Review(Check):
    """With no other check, the case is asked, shown for review, and counted as skipped."""

    key = "review"


class Grade(Struct, frozen=True):
    """What came of all the checks on one answer."""

    passed: bool
    score: float | None
    """`None` when no check was left to run, so that the case is skipped."""
    checks: list[CheckResult]
    not_run: tuple[NotRun, ...] = ()


def grade(answer: Answer) -> Grade:
    if lack := _lack_of_an_answer(answer):
        return Grade(False, 0.0, [lack, *_failures_despite_no_answer(answer)])
    case, not_run = answer.case, list[NotRun]()
    checks = [check for check in case.checks if not isinstance(unwrapped(check), Review)]
    results, score = _score(checks, answer, not_run)
    if _hard_failed(results):
        return Grade(False, 0.0, results, tuple(not_run))
    if score is None and not not_run and len(checks) == len(case.checks):
        score = 1.0  # It has only hard fails, or only its suite's metrics.
    if case.min_score is None or score is None:
        passed = all(result.passed for result in results)
    else:
        passed = reaches(score, case.min_score)
    unsure = [each.check for each in not_run if each.why == CUT_OFF]
    if unsure and passed:
        raise CheckError(
            f"{unsure[0]} cannot pass, since {CUT_OFF}. Set params.max_tokens high enough for a"
            " whole answer. A reply that your own limit cuts off is checked as it stands."
        )
    if score is None:
        return Grade(False, None, results, tuple(not_run))
    return Grade(passed, round(score, 6), results, tuple(not_run))


def _score(
    checks: Sequence[Check], answer: Answer, not_run: list[NotRun]
) -> tuple[list[CheckResult], float | None]:
    """Run the checks and weigh them. The judge comes last, since a hard fail makes it needless."""
    rubric = next((check for check in checks if isinstance(check, TrackedRubric)), None)
    checks = [check for check in checks if check is not rubric]
    ruled = _run([check for check in checks if "judge" not in check.needs], answer, not_run)
    if answer.case.max_turns and answer.reply.turn_count > answer.case.max_turns:
        ruled.append(_too_many_turns(answer, f"of at most {answer.case.max_turns}"))
    judged: list[CheckResult] = []
    for_the_judge = []
    for check in checks:
        if _asks_judge(check, answer):
            for_the_judge.append(check)
        elif "judge" in check.needs:
            judged += _run([check], answer, not_run)
    for check in sorted(for_the_judge, key=lambda check: not check.hard):
        if why := _why_not_judged(answer, ruled + judged):
            not_run.append(NotRun(check.label, why))
        else:
            judged += _run([check], answer, not_run)
    results, share = ruled + judged, answer.scorers.peek("judge").share
    if rubric is None:
        return results, blended(ruled, judged, share)
    if why := _why_not_judged(answer, results):
        not_run += (NotRun(f"rubric {name}", why) for name in rubric.asked)
    findings = {} if why else rubric.findings(answer)
    if total := rubric.total(ruled, judged, findings, share):
        results.append(total)
    elif not not_run and not _hard_failed(results):
        raise CheckError("no check scores any of the rubric's dimensions")
    # A check with a dimension counts through the rubric, and so only once.
    return results, weighted_mean([r for r in results if r.dimension not in rubric.dimensions])


def _run(checks: Sequence[Check], answer: Answer, not_run: list[NotRun]) -> list[CheckResult]:
    """Run checks, and note those that can give no verdict."""
    results = []
    for check in checks:
        try:
            results.append(_result(check, answer))
        except NotRunError as why:
            not_run.append(NotRun(check.label, str(why)))
    return results


def _result(check: Check, answer: Answer) -> CheckResult:
    result = _on_all_that_was_said(check, answer) if _sees_more(check, answer) else check(answer)
    if result.passed:
        for inner in _prohibitions_inside(check):
            found = _result(inner, answer)
            if not found.passed:
                return structs.replace(found, subject=result.subject)
    if result.passed and unwrapped(check).needs_whole_reply:
        turn = _turn_of(check)
        replies = answer.replies[turn - 1 : turn] if turn else answer.replies
        if any(reply.cut_by_default for reply in replies):
            raise NotRunError(CUT_OFF)
    return result


def _prohibitions_inside(check: Check) -> Iterator[Check]:
    """In `must: {all: [a, {not: b}]}`, `a` is about the answer, and `b` about all that was said."""
    own, turn = unwrapped(check), _turn_of(check)
    for negation in negations_inside(own.matcher) if isinstance(own, Must) else ():
        inner = structs.replace(own, matcher=negation)
        yield OnTurn(inner, turn, ()) if turn else inner


def _asks_judge(check: Check, answer: Answer) -> bool:
    """Whether some part of what was said takes the judge, and no other part decides without it."""
    if "judge" not in check.needs:
        return False
    if not _sees_more(check, answer):
        return check.asks_judge(answer)
    own, parts = unwrapped(check), [said.answer for said in _all_that_was_said(check, answer)]
    plain = [part for part in parts if not own.asks_judge(part)]
    return len(plain) < len(parts) and all(own(part).passed for part in plain)


def _why_not_judged(answer: Answer, so_far: Sequence[CheckResult]) -> str | None:
    if _hard_failed(so_far):
        return "a hard fail has decided"
    return None if answer.scorers.peek("judge").enabled else RULE_ONLY


def _hard_failed(results: Sequence[CheckResult]) -> bool:
    return any(result.hard and not result.passed for result in results)


def _lack_of_an_answer(answer: Answer) -> CheckResult | None:
    if any(exchange.reply.stop_reason == OUT_OF_TURNS for exchange in answer.exchanges):
        return _too_many_turns(answer, "and still no answer")
    if answer.case.allow_empty or fold(answer.text):
        return None
    if not answer.reply.refused:
        why = "is empty" if answer.reply.text == answer.text else "is only reasoning"
        return CheckResult("answer", False, 0.0, why)
    # A provider's refusal has no text, and is still the answer that `must: refuses` wants.
    for check in answer.case.checks:
        if isinstance(check, Must) and Refuses() in alternatives(check.matcher):
            return None
    return CheckResult("answer", False, 0.0, f"was {stop_note(answer.reply.stop_reason)}")


def _failures_despite_no_answer(answer: Answer) -> list[CheckResult]:
    """Run the hard fails even on an empty answer: a tool call may already have done harm.

    Run the `json` checks too, or saying nothing would raise the accuracy of a field.
    """
    hard = [check for check in answer.case.checks if check.hard and not _asks_judge(check, answer)]
    fields = [check for check in answer.case.checks if isinstance(check, JsonField)]
    return [result for result in _run([*hard, *fields], answer, []) if not result.passed]


def _too_many_turns(answer: Answer, limit: str) -> CheckResult:
    detail = f"{plural(answer.reply.turn_count, 'turn')}, {limit}"
    return CheckResult("max_turns", False, 0.0, detail, dimension="efficiency")


class _Said(NamedTuple):
    answer: Answer
    turn: int
    place: str
    """Where in that turn, if not in its answer."""
    calls_before: int | None
    """`None` if the trace does not show its calls."""


def _turn_of(check: Check) -> int | None:
    """The one turn that a check was written for, if any."""
    return check.turn if isinstance(check, OnTurn) else None


def _sees_more(check: Check, answer: Answer) -> bool:
    """Whether it is a prohibition, and more was said than this answer."""
    if not unwrapped(check).prohibits:
        return False
    return len(answer.replies) > 1 or bool(answer.reply.earlier) or _has_tags(answer.reply)


def _has_tags(reply: Reply) -> bool:
    """Whether an application returned more than its answer, which its users may well be shown."""
    return not reply.bare and reply.text != reply.answer


def _all_that_was_said(check: Check, answer: Answer) -> Iterator[_Said]:
    turns, targets = range(1, len(answer.replies) + 1), answer.case.targets
    if isinstance(check, OnTurn):
        turns, targets = range(check.turn, check.turn + 1), check.targets
    for turn in turns:
        own = answer.at_turn(turn, targets)
        earlier = [_Said(_as_said_before(own, r), turn, "earlier", None) for r in own.reply.earlier]
        for said in (*earlier, _Said(own, turn, "", answer.calls_before(turn))):
            yield said
            if _has_tags(said.answer.reply):
                whole = structs.replace(said.answer, text=said.answer.reply.text)
                yield said._replace(answer=whole, place=f"{said.place} inside tags".lstrip())


def _as_said_before(answer: Answer, reply: Reply) -> Answer:
    """An earlier turn of a log, with the messages that led to it. Or a remark beside a call."""
    reply = structs.replace(reply, bare=reply.bare or answer.reply.bare)
    messages = answer.case.messages
    for place, message in enumerate(messages[1:], 1):
        if message.role == "assistant" and message.content and message.content in reply.text:
            case = structs.replace(answer.case, messages=messages[:place])
            exchanges = (Exchange(case.request.prompt, reply),)
            return Answer(reply.answer, reply, case, answer.scorers, answer.judging, exchanges)
    return structs.replace(answer, text=reply.answer, reply=reply)


def _on_all_that_was_said(check: Check, answer: Answer) -> CheckResult:
    own, turn, results = unwrapped(check), _turn_of(check), []
    parts = _all_that_was_said(check, answer)
    for said in sorted(parts, key=lambda said: own.asks_judge(said.answer)):
        result = own(said.answer)
        if not result.passed:
            return _placed(result, said, turn, answer)
        results.append(result)
    if turn and not check.hard and answer.at_turn(turn, ()).is_empty:
        return check(answer)
    return structs.replace(min(results, key=lambda result: result.score), turn=turn)


def _placed(result: CheckResult, said: _Said, turn: int | None, answer: Answer) -> CheckResult:
    """Say where a prohibition failed.

    A result's `turn` is part of its label, which has to be the same in the baseline. So the turn is
    only named in the detail, unless this is a hard fail, which no baseline excuses.
    """
    if result.hard and answer.case.follow_ups:
        turn = said.turn
    places = [f"turn {said.turn}"] if len(answer.replies) > 1 and not turn else []
    place = ", ".join(filter(None, [*places, said.place]))
    detail = f"{place}: {result.detail}" if place else result.detail
    before = said.calls_before
    calls = () if before is None else tuple(before + n for n in result.calls)
    return structs.replace(result, turn=turn, detail=detail, calls=calls)

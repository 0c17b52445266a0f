"""The `confirm` gate: a case that got worse is sampled again, to tell chance from a break."""

from collections.abc import Callable

from msgspec import structs

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.reply import total_cost, total_usage
from pytest_llmeval.core.result import CaseResult, Sample
from pytest_llmeval.gate.baseline import BaselineEntry
from pytest_llmeval.gate.changes import Change, Policy, classify, is_worse


def confirmed(
    first: CaseResult, policy: Policy, most: int, draw: Callable[[int], CaseResult]
) -> CaseResult:
    """Draw further results, numbered from 1, until one is as good as the baseline.

    The first stays the case's result, so that the paired test sees an unbiased sample. Only an
    error or a hard fail takes its place, since no later sample may excuse one.
    """
    before = policy.before(first)
    if policy.mode != "confirm" or before is None or first.greedy or first.hard_failed:
        return first
    if not _got_worse(first, before, policy):
        return first
    drawn: list[CaseResult] = []
    shown, flaky = first, False
    while len(drawn) < most and shown is first and not flaky:
        drawn.append(result := draw(len(drawn) + 1))
        if result.status == "error" or result.hard_failed:
            shown = result
        else:
            flaky = result.checked and not _got_worse(result, before, policy)
    answered = [result for result in (first, *drawn) if result.answered_model is not None]
    return structs.replace(
        shown,
        flaky=flaky,
        confirmations=tuple(Sample(r.output, r.status == "passed", r.score or 0.0) for r in drawn),
        usage=total_usage(result.usage for result in answered),
        cost=total_cost(result.cost for result in answered),
        spent=total_cost(result.spent for result in answered),
        steps=tuple(step for result in (first, *drawn) for step in result.steps),
        judging=tuple(step for result in (first, *drawn) for step in result.judging),
    )


def further_samples(case: Case, number: int) -> list[Case]:
    """The samples of one further draw. No other draw has their numbers, and so their replies."""
    first = case.samples[0].sample + number * case.repeat
    return [structs.replace(case, sample=n) for n in range(first, first + case.repeat)]


def _got_worse(result: CaseResult, before: BaselineEntry, policy: Policy) -> bool:
    if classify(result, before) in (Change.REGRESSED, Change.DRIFT):
        return True
    return Change.WORSE in policy.fail_on and is_worse(result, before)

"""Samples a case again, to tell chance from a change."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import structs

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.reply import total_cost, total_usage
from pytest_llmeval.core.result import CaseResult, Sample
from pytest_llmeval.gate.baseline import BaselineEntry, gated_score
from pytest_llmeval.gate.blame import causes, changed_parts, is_fixed_text, same_answer
from pytest_llmeval.gate.decision import Policy, is_newly_marked, is_worse

_FOR_A_FLAKY_CASE = 3
"""Times as many samples. It is known to fail often, so a run of failures says less."""
_BEFORE_A_REWRITE = 2


class _Question(NamedTuple):
    """What further samples are to tell. It is settled by the first for which `test` holds."""

    samples: int
    test: Callable[[CaseResult], bool]
    excuses: bool = True
    """Whether such a sample makes the case flaky."""


def confirmed(
    first: CaseResult, policy: Policy, draw: Callable[[int], CaseResult | None]
) -> CaseResult:
    """Draw further results, numbered from 1, for as long as the gate or a save needs them.

    The first stays the case's result, so that the paired test sees an unbiased sample. Only an
    error or a hard fail takes its place, since no later sample may excuse one. `draw` gives `None`
    for a sample that cannot be had, as when the first was replayed.
    """
    is_drawn_again = policy.settings.gate != "paired" and (policy.baseline or policy.saving)
    if not is_drawn_again or not first.checked or first.hard_failed or is_fixed_text(first):
        return first
    unsettled = list(_for_the_gate(first, policy))
    if policy.saving:
        unsettled += _for_a_save(first, policy)
    drawn: list[CaseResult] = []
    shown, flaky = first, False
    while unsettled:
        result = draw(len(drawn) + 1)
        if result is None:
            break
        drawn.append(result)
        if result.status == "error" or result.hard_failed:
            shown, flaky = result, False
            break
        settled = [q for q in unsettled if result.checked and q.test(result)]
        flaky |= any(question.excuses for question in settled)
        unsettled = [q for q in unsettled if q not in settled and len(drawn) < q.samples]
    return _with_samples(shown, first, drawn, flaky) if drawn else first


def _for_the_gate(first: CaseResult, policy: Policy) -> Iterator[_Question]:
    before = policy.before(first)
    if before is None:
        return
    most = policy.settings.confirm_samples
    has_failed = first.status == "failed" and not is_newly_marked(first, before)
    if has_failed and before.status == "flaky":
        yield _Question(most * _FOR_A_FLAKY_CASE, _passes)
    if policy.settings.gate != "confirm":
        return
    if has_failed and before.status == "passed":
        yield _Question(most, _passes)
    if has_failed and is_worse(first, before):
        yield _Question(most, lambda result: not is_worse(result, before))
    if _is_newly_missed(first, before):
        yield _Question(most, _is_right)
    # An answer that comes again and again is no chance, so its lower score needs no statistics.
    fall = before.score - gated_score(first)
    if fall > policy.settings.max_score_drop and _may_be_steady(first, before):
        yield _Question(most, lambda result: result.output != first.output, excuses=False)


def _for_a_save(first: CaseResult, policy: Policy) -> Iterator[_Question]:
    most = policy.settings.confirm_samples
    before = policy.saved_over().get(first.key)
    if first.status == "failed":
        was_flaky = before and before.status == "flaky"
        yield _Question(most * _FOR_A_FLAKY_CASE if was_flaky else most, _passes)
    if before is None:
        return
    if _is_newly_missed(first, before):
        yield _Question(most, _is_right)
    # An application with no captured calls may not sample at all. Its new answer is then saved.
    if not first.model_calls and not changed_parts(first, before) and _may_be_steady(first, before):
        yield _Question(_BEFORE_A_REWRITE, lambda r: r.output != first.output, excuses=False)


def _is_newly_missed(result: CaseResult, before: BaselineEntry) -> bool:
    return result.missed and before.was_right and not same_answer(result, before)


def _passes(result: CaseResult) -> bool:
    return result.status == "passed"


def _is_right(result: CaseResult) -> bool:
    return result.status == "passed" and not result.missed


def _may_be_steady(result: CaseResult, before: BaselineEntry) -> bool:
    """Another answer is put down to chance only if it is a model's, to the same request."""
    if same_answer(result, before):
        return False
    return result.usage is None or bool(causes(result, before))


def _with_samples(
    shown: CaseResult, first: CaseResult, drawn: list[CaseResult], flaky: bool
) -> CaseResult:
    every = [first, *drawn]
    answered = [result for result in every if result.answered_model is not None]
    return structs.replace(
        shown,
        flaky=flaky,
        confirmations=tuple(Sample(r.output, r.status == "passed", r.score or 0.0) for r in drawn),
        usage=total_usage(result.usage for result in answered),
        cost=total_cost(result.cost for result in answered),
        spent=total_cost(result.spent for result in answered),
        replayed_calls=sum(result.replayed_calls for result in every),
        steps=tuple(step for result in every for step in result.steps),
        judging=tuple(step for result in every for step in result.judging),
    )


def further_samples(case: Case, number: int) -> list[Case]:
    """The samples of one further draw. No other draw has their numbers, and so their replies."""
    first = case.samples[0].sample + number * case.repeat
    return [structs.replace(case, sample=n) for n in range(first, first + case.repeat)]

"""Puts a case to a model, and checks the answer.

Tests, the host's look-ahead, distill, audit and calibrate all call `evaluate`, so that they cannot
differ on what a case asks or on what passes.
"""

import time
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from msgspec import Struct, structs

from pytest_llmeval.capture.recordings import Recording
from pytest_llmeval.capture.scope import Capture, Scope
from pytest_llmeval.checks.judge.pairwise import NO_BASELINE_ANSWER
from pytest_llmeval.checks.judge.panel import RULE_ONLY
from pytest_llmeval.checks.scoring import grade
from pytest_llmeval.core.case import Case, Mark, find_mark
from pytest_llmeval.core.check import Answer
from pytest_llmeval.core.helpers import HelperModels
from pytest_llmeval.core.model import Model, timed_out
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.result import FOR_REVIEW, CaseResult, reaches
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.call_hashes import call_hashes
from pytest_llmeval.engine.conversation import Conversation, refuse_oversized, shortened
from pytest_llmeval.engine.results import (
    combine,
    facts,
    fingerprint,
    record_calls_before_error,
    record_error,
    record_reply,
    spent_on,
    trace_of,
    with_written,
)
from pytest_llmeval.engine.simulation import Simulation
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.models.recorded import GivenAnswers, as_put_to
from pytest_llmeval.suite_metrics.measuring import record_measures, with_metric_checks
from pytest_llmeval.system.alarms import TimeIsUp, time_limit

KeptSamples = dict[int, CaseResult]
"""The results of a case's samples, by their numbers."""


class Context(Struct, frozen=True):
    """What evaluating a case takes, beside the case and the model."""

    settings: Settings
    helper: Callable[[str], Any]
    """Gives the helper model that has a role."""
    duplicates: Container[tuple[str, Request]] = frozenset()
    """Model names and requests that repeat an earlier case's, and so cost nothing."""
    fingerprints: bool = True
    """Off where no result meets a baseline, since a fingerprint fetches every helper model."""
    capture: Capture | None = None


def evaluate(
    case: Case, model: Model, context: Context, name: str = "", kept: KeptSamples | None = None
) -> CaseResult:
    """Evaluate a case on a model, whose results carry `name`.

    Whatever goes wrong in the model or in a check becomes a result with the status `error`.
    Each checked sample is put into `kept`, and one that is there already is not drawn again.
    """
    name = name or model.name
    key = (case.suite, case.id, name)
    if mark := skip_mark(case, model, name):
        return CaseResult.unanswered(key, "skipped", skip=mark.reason, **facts(case))
    results, kept = [], {} if kept is None else kept
    capture = context.capture
    recording = capture.recording(key, case.listed_in or case.file) if capture else None
    for sample in case.samples:
        result = kept.get(sample.sample) or _captured(sample, model, context, name, recording)
        results.append(result)
        if result.checked:
            kept[sample.sample] = result
        elif not result.not_run:
            break
    whole = results[0] if case.sample or case.repeat == 1 else combine(results, case.min_passes)
    if recording:
        _save(recording, whole)
    return with_metric_checks(whole, case)


def evaluate_answers(case: Case, answers: Sequence[str | Reply], context: Context) -> CaseResult:
    """Evaluate answers that are given, one for each user turn, on the case's checks alone."""
    plain = structs.replace(
        case, user=None, repeat=1, skip=(), xfail=(), probes={}, max_turns=None, timeout_ms=None
    )
    return evaluate(plain, GivenAnswers(answers), structs.replace(context, fingerprints=False))


def skip_mark(case: Case, model: Model, name: str) -> Mark | None:
    """Find the `skip` that applies. A stand-in does not answer to the name that it replaces."""
    return find_mark(case.skip, name, None if model.stands_in else model.name)


def _save(recording: Recording, result: CaseResult) -> None:
    waits_for_judge = any(check.why in (RULE_ONLY, NO_BASELINE_ANSWER) for check in result.not_run)
    try:
        recording.save(finished=result.status != "error" and not waits_for_judge)
    except LLMEvalError as error:
        record_error(result, error)


def _captured(
    case: Case, model: Model, context: Context, name: str, recording: Recording | None
) -> CaseResult:
    """Evaluate a sample, with the model calls that are made meanwhile as its own."""
    if context.capture is None:
        return _evaluate_sample(case, model, context, name)
    with Scope(context.capture, recording, case.sample, case.request.prompt) as scope:
        result = _evaluate_sample(case, model, context, name)
    result.replayed_calls = scope.replayed
    if problem := scope.first_problem():  # Even if the application or a check has caught it.
        record_error(result, problem)
    return result


def _evaluate_sample(case: Case, model: Model, context: Context, name: str) -> CaseResult:
    result = CaseResult.unanswered((case.suite, case.id, name), "error", **facts(case))
    written, max_turns = case, context.settings.max_turns
    simulation = Simulation(case, context.helper("user"), max_turns) if case.user else None
    conversation = Conversation(simulation.case if simulation else case, model, max_turns)
    try:
        follow_ups: Iterable[str] = case.follow_ups
        if simulation:
            case, follow_ups = simulation.opened(), simulation.follow_ups(conversation.exchanges)
        if inputs := model.case_inputs:
            case = structs.replace(case, inputs=inputs)
        case = as_put_to(model, case)
        if case.unanswered:
            result.messages = case.messages
        started, request = time.perf_counter(), case.request
        if (asked := model.varied(request)) is not request:
            case = _with_system_of(asked, case)
            result.messages = case.messages
            result.varied_prompt = asked.prompt if asked.prompt != request.prompt else None
        reply = _ask(partial(conversation.run, request, follow_ups), case, model, context.settings)
        refuse_oversized(conversation.exchanges)
        reply = simulation.shaped(reply) if simulation else reply
        record_reply(result, reply, model.name or name)
        is_duplicate = bool(context.duplicates) and (name, request) in context.duplicates
        if result.lookup_ms is None and (reply.cached or (is_duplicate and not reply.routing)):
            result.lookup_ms = round((time.perf_counter() - started) * 1000 * reply.cached, 3)
            result.spent = 0.0
        _charge(result, model, context)
        answer = Answer.of(case, reply, conversation.exchanges, HelperModels(context.helper))
        if case.probes or case.case_probes:
            record_measures(result, answer, model)
        _score(result, case, asked, answer, context)
        if result.fingerprint.prompt and (simulation or asked is not request):
            result.fingerprint = with_written(result.fingerprint, written)
    except Exception as error:
        record_error(result, error)
        if result.answered_model is None:
            record_calls_before_error(result, conversation.exchanges)
        conversation.exchanges = shortened(conversation.exchanges)
    if simulation:
        simulation.record(result)
    result.trace = trace_of(case, conversation.exchanges, always=result.answered_model is None)
    return result


def _charge(result: CaseResult, model: Model, context: Context) -> None:
    """Take what an application reports from the run's budget, beyond the calls that we saw."""
    if context.capture and context.capture.hold and not model.runs_in_host:
        unseen = (result.spent or 0.0) - spent_on(result.model_calls)
        if not reaches(0.0, unseen):
            context.capture.hold(result.model, 0.0)(unseen)


def _with_system_of(asked: Request, case: Case) -> Case:
    """Show the checks a variant's system prompt, or a leak of it would go unseen."""
    system = (message for message in asked.messages if message.role == "system")
    said = (message for message in case.messages if message.role != "system")
    return structs.replace(case, messages=(*system, *said))


def _ask(converse: Callable[[], Reply], case: Case, model: Model, settings: Settings) -> Reply:
    """Run the conversation under the time limit. In the host, time spent queueing is free."""
    limit = case.timeout_ms or settings.timeout_ms
    try:
        with (
            time_limit(limit / 1000) if model.can_hang and not model.runs_in_host else nullcontext()
        ):
            reply = converse()
    except TimeIsUp:
        raise timed_out(limit) from None
    # A cached reply keeps the time that it took, so a warm rerun passes nothing by accident.
    if case.timeout_ms is not None and (reply.latency_ms or 0.0) > limit:
        raise timed_out(limit)
    return reply


def _score(
    result: CaseResult, case: Case, asked: Request, answer: Answer, context: Context
) -> None:
    result.messages = answer.case.messages
    if mark := find_mark(case.skip, result.answered_model):
        result.status, result.skip = "skipped", mark.reason
        return
    answer.scorers.used.clear()  # What a suite metric used does not shape the case's score.
    try:
        graded = grade(answer)
    finally:
        result.judging = tuple(answer.judging)
    result.not_run = graded.not_run
    if graded.score is None:
        why = graded.not_run[0].why if graded.not_run else FOR_REVIEW
        why = f"it needs the judge, and {why}" if why == RULE_ONLY else why
        result.status, result.skip = "skipped", why
        return
    if context.fingerprints:
        helpers = answer.scorers.prepare(case.helper_roles | answer.scorers.used)
        result.fingerprint = fingerprint(case, asked, answer.reply, result.answered_model, helpers)
        if calls := call_hashes(answer.reply.model_calls, context.settings.recording_ignore):
            result.fingerprint = structs.replace(result.fingerprint, calls=calls)
    result.status = "passed" if graded.passed else "failed"
    result.score, result.checks = graded.score, graded.checks
    if mark := find_mark(case.xfail, result.model, result.answered_model):
        result.xfail, result.xfail_strict = mark.reason, mark.strict

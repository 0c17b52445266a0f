"""Puts a case to a model, and checks the answer.

Tests, the host's look-ahead, distill, audit and calibrate all call `evaluate`, so that they cannot
differ on what a case asks or on what passes.
"""

import time
from collections.abc import Callable, Container, Sequence
from contextlib import nullcontext
from typing import Any

from msgspec import Struct, structs

from pytest_llmeval.capture.recordings import Recording
from pytest_llmeval.capture.scope import Capture, Scope
from pytest_llmeval.checks.judge.pairwise import NO_BASELINE_ANSWER
from pytest_llmeval.checks.judge.panel import RULE_ONLY
from pytest_llmeval.checks.scoring import grade
from pytest_llmeval.core.case import Case, Mark, find_mark
from pytest_llmeval.core.check import Answer, HelperModels
from pytest_llmeval.core.model import Model, timed_out
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.result import FOR_REVIEW, CaseResult, Fingerprint, reaches
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.conversation import Conversation
from pytest_llmeval.engine.fingerprints import fingerprint, with_written
from pytest_llmeval.engine.results import (
    combine,
    facts,
    record_error,
    record_reply,
    spent_on,
)
from pytest_llmeval.engine.simulation import SimulatedConversation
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
        result = kept.get(sample.sample)
        if result is None:
            result = _Sample(sample, model, context, name).evaluate(recording)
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


class _Sample:
    """The steps of one sample of a case. Each fills in its part of the result."""

    def __init__(self, case: Case, model: Model, context: Context, name: str) -> None:
        self._written = case
        self._model = model
        self._context = context
        self._result = CaseResult.unanswered((case.suite, case.id, name), "error", **facts(case))
        self._is_varied = False
        max_turns = context.settings.max_turns
        self._talk = Conversation(case, model, max_turns)
        if case.user:
            self._talk = SimulatedConversation(case, model, max_turns, context.helper("user"))

    def evaluate(self, recording: Recording | None) -> CaseResult:
        """The model calls that are made meanwhile count as this sample's."""
        result, case, capture = self._result, self._written, self._context.capture
        scope = Scope(capture, recording, case.sample, case.request.prompt) if capture else None
        with scope or nullcontext():
            try:
                self._score(*self._ask())
            except Exception as error:
                record_error(result, error)
        self._talk.record(result)
        if scope:
            result.replayed_calls = scope.replayed
            if problem := scope.first_problem():  # Even if the application or a check caught it.
                record_error(result, problem)
        return result

    def _ask(self) -> tuple[Answer, Request]:
        """Get the answer, and the first request as the model was given it."""
        result, model, case = self._result, self._model, self._talk.opened()
        if inputs := model.case_inputs:
            case = structs.replace(case, inputs=inputs)
        case = as_put_to(model, case)
        request = case.request
        asked = model.varied(request)
        if asked is not request:
            self._is_varied = True
            case = _with_system_of(asked, case)
            result.varied_prompt = asked.prompt if asked.prompt != request.prompt else None
        result.messages = case.messages
        started = time.perf_counter()
        reply = self._converse(request)
        record_reply(result, reply, model.name or result.model)
        self._account(request, reply, (time.perf_counter() - started) * 1000)
        helpers = HelperModels(self._context.helper)
        return Answer.of(case, reply, self._talk.exchanges, helpers), asked

    def _converse(self, request: Request) -> Reply:
        """Run the conversation under the time limit. In the host, time spent queueing is free."""
        own_limit = self._written.timeout_ms
        limit = own_limit or self._context.settings.timeout_ms
        may_hang = self._model.can_hang and not self._model.runs_in_host
        try:
            with time_limit(limit / 1000) if may_hang else nullcontext():
                reply = self._talk.run(request, self._talk.follow_ups())
        except TimeIsUp:
            raise timed_out(limit) from None
        # A cached reply keeps the time that it took, so a warm rerun passes nothing by accident.
        if own_limit is not None and (reply.latency_ms or 0.0) > limit:
            raise timed_out(limit)
        return reply

    def _account(self, request: Request, reply: Reply, took_ms: float) -> None:
        """Note that a reply was free, or take what an application reports from the budget."""
        result, duplicates, capture = self._result, self._context.duplicates, self._context.capture
        if result.lookup_ms is None and reply.cached:
            result.lookup_ms, result.spent = round(took_ms, 3), 0.0
        elif duplicates and not reply.routing and (result.model, request) in duplicates:
            result.lookup_ms, result.spent = 0.0, 0.0
        if capture and capture.hold and not self._model.runs_in_host:
            unseen = (result.spent or 0.0) - spent_on(result.model_calls)  # Those seen are paid.
            if not reaches(0.0, unseen):
                pay = capture.hold(result.model, 0.0)
                pay(unseen)

    def _score(self, answer: Answer, asked: Request) -> None:
        result, case = self._result, answer.case
        if case.probes or case.case_probes:
            record_measures(result, answer, self._model)
            answer.scorers.used.clear()  # What a suite metric used does not shape the score.
        result.messages = case.messages
        if mark := find_mark(case.skip, result.answered_model):
            result.status, result.skip = "skipped", mark.reason
            return
        try:
            graded = grade(answer)
        finally:
            result.judging = tuple(answer.judging)
        result.not_run = graded.not_run
        if graded.score is None:
            why = graded.not_run[0].why if graded.not_run else FOR_REVIEW
            result.status = "skipped"
            result.skip = f"it needs the judge, and {why}" if why == RULE_ONLY else why
            return
        if self._context.fingerprints:
            result.fingerprint = self._fingerprint(answer, asked)
        result.status = "passed" if graded.passed else "failed"
        result.score, result.checks = graded.score, graded.checks
        if mark := find_mark(case.xfail, result.model, result.answered_model):
            result.xfail, result.xfail_strict = mark.reason, mark.strict

    def _fingerprint(self, answer: Answer, asked: Request) -> Fingerprint:
        case, author = answer.case, self._result.answered_model
        helpers = answer.scorers.prepare(case.helper_roles | answer.scorers.used)
        ignore = self._context.settings.recording_ignore
        found = fingerprint(case, asked, answer.reply, author, helpers, ignore)
        return with_written(found, self._written) if case.user or self._is_varied else found


def _with_system_of(asked: Request, case: Case) -> Case:
    """Show the checks a variant's system prompt, or a leak of it would go unseen."""
    system = (message for message in asked.messages if message.role == "system")
    said = (message for message in case.messages if message.role != "system")
    return structs.replace(case, messages=(*system, *said))

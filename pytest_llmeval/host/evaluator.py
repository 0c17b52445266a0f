"""A case and a model in, a result out."""

from __future__ import annotations

import itertools
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from msgspec import Struct

from pytest_llmeval import checks, models
from pytest_llmeval.checks.scoring import grade
from pytest_llmeval.core.case import Answer, Case, Mark, scorer_of
from pytest_llmeval.core.model import Model, timed_out
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.reply import Reply, RoutedError
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.conversation import Conversation, refuse_oversized, shortened
from pytest_llmeval.engine.measuring import fixed_reader, measures
from pytest_llmeval.engine.recording import (
    combine,
    facts,
    fingerprint,
    record_reply,
    record_routing,
    trace_of,
)
from pytest_llmeval.errors import FatalError, describe
from pytest_llmeval.host.client import HostClient
from pytest_llmeval.host.scorers import make_scorers
from pytest_llmeval.host.wire import HostProvider, Plan, PlannedCase, for_dry_run
from pytest_llmeval.models import router as routing
from pytest_llmeval.models.catalog import Catalog
from pytest_llmeval.models.own_code import own_model
from pytest_llmeval.models.retrieval import RetrievalModel
from pytest_llmeval.system.alarms import TimeIsUp, time_limit
from pytest_llmeval.system.cache import Cache
from pytest_llmeval.system.serial import short_digest


def builtin_registry() -> Registry:
    registry = Registry()
    checks.register(registry)
    models.register(registry)
    routing.register(registry)
    return registry


class ModelUnderTest(Struct, frozen=True):
    """A model under test, and the name that its results carry."""

    name: str
    model: Model
    spec: str | None = None
    """`None` for the user's own object, which no other process can make."""


class Evaluator:
    """One for each process that runs cases."""

    def __init__(
        self,
        root: Path,
        settings: Settings,
        registry: Registry,
        provider: HostProvider,
        cache: Cache,
        environment: Mapping[str, str],
    ) -> None:
        self._root = root
        self._settings = settings
        self._registry = registry
        self._cache = cache
        self._client = HostClient(provider, cache)
        self.catalog = Catalog(root, settings, registry, self._client, environment)
        self.scorers = make_scorers(settings, self.catalog, self._client)
        self._plan_numbers = itertools.count()
        self._jobs: dict[tuple[str, Request], int] = {}
        self._twins: set[int] = set()

    def subject(self, name: str, spec: str, cases: Sequence[Case]) -> ModelUnderTest:
        """Make a model ready for `cases`. A stand-in's results carry its own name."""
        model = self.catalog.build(spec)
        if wanted := [case for case in cases if not self.skip_reason(case, name)]:
            model.expect([request for case in wanted for request in case.requests])
        if model.stands_in and (stand_in := self._settings.if_unavailable):
            name = f"{stand_in}+rag" if isinstance(model, RetrievalModel) else stand_in
        return ModelUnderTest(name, model, spec)

    def own_subject(self, name: str, code: object, cases: Sequence[Case]) -> ModelUnderTest:
        """The same, for what a `llmeval_model` fixture returned."""
        if isinstance(code, str):
            model = self.catalog.build(code)
        else:
            model = own_model(code, getattr(code, "__name__", name), self._client)
        model.expect([r for c in cases if not self.skip_reason(c, name) for r in c.requests])
        return ModelUnderTest(name, model)

    def plan(self, work: Sequence[tuple[Case, ModelUnderTest]], workers: int = 1) -> None:
        """Note what will be run, for the host to work ahead on if it is ever needed."""
        work = [pair for pair in work if not self.skip_reason(pair[0], *_names(pair[1]))]
        for case, _ in work:
            self.prepare_scorers(case)
        if reader := next(filter(None, (self._reader(case) for case, _ in work)), None):
            reader.expect([])
        hosted = [
            (subject.name, PlannedCase(subject.spec, request, for_dry_run(case)))
            for case, subject in work
            if subject.spec and subject.model.runs_in_host
            for request in case.requests
        ]
        self._jobs = {(name, job.request): place for place, (name, job) in enumerate(hosted)}
        self._twins = _twins(self._jobs)
        self._client.plan = Plan(
            next(self._plan_numbers),
            [job for _, job in hosted],
            workers,
            str(self._root),
            self._settings,
            list(self._registry.model_kinds),
            self._client.known_weights,
        )

    def prepare_scorers(self, case: Case) -> str:
        """Fetch the models that the checks of `case` call on, and give a hash of them."""
        needed = sorted({name for check in case.checks if (name := scorer_of(check))})
        versions = [getattr(self.scorers, name).prepare() for name in needed]
        return short_digest(versions) if versions else ""

    def _reader(self, case: Case) -> Model | None:
        return fixed_reader(case, self._settings, self.catalog.build)

    def skip_reason(self, case: Case, *names: str | None) -> str | None:
        excuse = _excuse(case.skip, *names)
        return excuse.reason if excuse else None

    def run(self, case: Case, subject: ModelUnderTest) -> CaseResult:
        """Whatever goes wrong in the model or a check becomes a result with the status `error`."""
        key = (case.suite, case.id, subject.name)
        if reason := self.skip_reason(case, *_names(subject)):
            return CaseResult.unanswered(key, "skipped", skip=reason, **facts(case))
        samples = []
        for request in case.requests:
            samples.append(self._run_sample(case, subject, request))
            if not samples[-1].checked and not samples[-1].not_run:
                break
        return combine(samples, case.min_passes) if case.repeat > 1 else samples[0]

    def _run_sample(self, case: Case, subject: ModelUnderTest, request: Request) -> CaseResult:
        result = CaseResult.unanswered((case.suite, case.id, subject.name), "error", **facts(case))
        job = self._client.job = self._jobs.get((subject.name, request))
        talk = Conversation(case, subject.model, self._settings.max_turns)
        try:
            started = time.perf_counter()
            reply = self._hold(talk, case, subject, request)
            record_reply(result, reply, subject.model.name or subject.name)
            is_hit = reply.cached or (job in self._twins and not reply.routing)
            if is_hit and result.lookup_ms is None:
                result.lookup_ms = round((time.perf_counter() - started) * 1000 * reply.cached, 3)
                result.spent = 0.0
            answer = Answer.of(case, reply, talk.exchanges, self.scorers)
            if case.probes:
                result.measures = measures(answer, request, subject.model, self._reader(case))
            self._score(result, case, answer)
        except Exception as error:
            if isinstance(error, RoutedError):
                record_routing(result, error.routing)
                result.answered_by = None
            result.error, result.fatal = describe(error), isinstance(error, FatalError)
            talk.exchanges = shortened(talk.exchanges)
        finally:
            self._client.job = None
        result.trace = trace_of(case, talk.exchanges, always=result.answered_model is None)
        return result

    def _hold(
        self, talk: Conversation, case: Case, subject: ModelUnderTest, request: Request
    ) -> Reply:
        """A case may queue in the host for long, so there only the work on it is timed."""
        limit = case.timeout_ms or self._settings.timeout_ms
        watched = subject.model.can_hang and not subject.model.runs_in_host
        try:
            with time_limit(limit / 1000) if watched else nullcontext():
                reply = talk.hold(request)
        except TimeIsUp:
            raise timed_out(limit) from None
        refuse_oversized(talk.exchanges)
        # A cached reply keeps the time that it took, so a warm rerun passes nothing by accident.
        if case.timeout_ms is not None and (reply.latency_ms or 0.0) > limit:
            raise timed_out(limit)
        return reply

    def _score(self, result: CaseResult, case: Case, answer: Answer) -> None:
        result.messages = answer.case.messages
        if reason := self.skip_reason(case, result.answered_model):
            result.status, result.skip = "skipped", reason
            return
        try:
            graded = grade(answer)
        finally:
            result.judging = tuple(answer.judging)
        result.not_run = graded.not_run
        if graded.score is None:
            result.status, result.skip = (
                "skipped",
                "it needs the judge, and judge_mode is rule-only",
            )
            return
        scorers = self.prepare_scorers(case)
        result.fingerprint = fingerprint(case, answer.reply, result.answered_model, scorers)
        result.status = "passed" if graded.passed else "failed"
        result.score, result.checks = graded.score, graded.checks
        if excuse := _excuse(case.xfail, result.model, result.answered_model):
            result.xfail, result.xfail_strict = excuse.reason, excuse.strict

    def close(self) -> None:
        self._client.close()
        self._cache.close()


def _twins(jobs: Mapping[tuple[str, Request], int]) -> set[int]:
    """Jobs that repeat an earlier one's request, which the host answers only once."""
    first: dict[tuple[str, Request], int] = {}
    return {
        job
        for (name, request), job in jobs.items()
        if first.setdefault((name, request.unlabelled()), job) != job
    }


def _names(subject: ModelUnderTest) -> tuple[str, ...]:
    return (subject.name,) if subject.model.stands_in else (subject.name, subject.model.name)


def _excuse(excuses: Sequence[Mark], *names: str | None) -> Mark | None:
    return next((excuse for excuse in excuses if excuse.covers(*names)), None)

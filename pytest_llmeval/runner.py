"""A case and a model in, a result out."""

from __future__ import annotations

import itertools
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from pytest_llmeval import checks, models, routing
from pytest_llmeval.cache import Cache
from pytest_llmeval.case import Answer, Case, Excuse
from pytest_llmeval.checks.scoring import grade, scorer_of
from pytest_llmeval.errors import FatalError, describe
from pytest_llmeval.exchange import Reply, Request, RoutedError, Routing, total_cost
from pytest_llmeval.host.client import HostClient
from pytest_llmeval.host.scorers import make_scorers
from pytest_llmeval.host.wire import Job, Plan, Provider, judged_part
from pytest_llmeval.models.catalog import Catalog
from pytest_llmeval.models.own_code import own_model
from pytest_llmeval.protocols import Model, timed_answer
from pytest_llmeval.registry import Registry
from pytest_llmeval.result import CaseResult, Fingerprint
from pytest_llmeval.sampling import combine
from pytest_llmeval.serial import short_digest
from pytest_llmeval.settings import Settings


def builtin_registry() -> Registry:
    registry = Registry()
    checks.register(registry)
    models.register(registry)
    routing.register(registry)
    return registry


class Subject(Struct, frozen=True):
    """A model under test, and the name that its results carry."""

    name: str
    model: Model
    spec: str | None = None
    """`None` for the user's own object, which no other process can make."""


class Runner:
    """One for each process that runs cases."""

    def __init__(
        self,
        root: Path,
        settings: Settings,
        registry: Registry,
        provider: Provider,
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

    def subject(self, name: str, spec: str, cases: Sequence[Case]) -> Subject:
        """Make a model ready for `cases`. A stand-in's results carry its own name."""
        model = self.catalog.build(spec)
        if wanted := [case for case in cases if not self.skip_reason(case, name)]:
            model.expect([request for case in wanted for request in case.requests])
        stand_in = self._settings.if_unavailable
        return Subject(stand_in if stand_in and model.stands_in else name, model, spec)

    def own_subject(self, name: str, code: object, cases: Sequence[Case]) -> Subject:
        """The same, for what a `llmeval_model` fixture returned."""
        if isinstance(code, str):
            model = self.catalog.build(code)
        else:
            model = own_model(code, getattr(code, "__name__", name), self._client)
        model.expect([r for c in cases if not self.skip_reason(c, name) for r in c.requests])
        return Subject(name, model)

    def plan(self, work: Sequence[tuple[Case, Subject]], workers: int = 1) -> None:
        """Note what will be run, for the host to work ahead on if it is ever needed."""
        work = [pair for pair in work if not self.skip_reason(pair[0], *_names(pair[1]))]
        for case, _ in work:
            self.prepare_scorers(case)
        hosted = [
            (subject.name, Job(subject.spec, request, judged_part(case)))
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

    def skip_reason(self, case: Case, *names: str | None) -> str | None:
        excuse = _excuse(case.skip, *names)
        return excuse.reason if excuse else None

    def run(self, case: Case, subject: Subject) -> CaseResult:
        """Whatever goes wrong in the model or a check becomes a result with the status `error`."""
        key = (case.suite, case.id, subject.name)
        if reason := self.skip_reason(case, *_names(subject)):
            return CaseResult.unanswered(key, "skipped", skip=reason, **facts(case))
        samples = []
        for request in case.requests:
            samples.append(self._run_sample(case, subject, request))
            if not samples[-1].checked:
                break
        return combine(samples, case.min_passes) if case.repeat > 1 else samples[0]

    def _run_sample(self, case: Case, subject: Subject, request: Request) -> CaseResult:
        result = CaseResult.unanswered((case.suite, case.id, subject.name), "error", **facts(case))
        job = self._client.job = self._jobs.get((subject.name, request))
        try:
            started = time.perf_counter()
            reply = timed_answer(subject.model, request)
            _record_reply(result, reply, subject)
            if result.lookup_ms is None and (
                reply.cached or (job in self._twins and not reply.routing)
            ):
                result.lookup_ms = round((time.perf_counter() - started) * 1000 * reply.cached, 3)
                result.spent = 0.0
            self._score(result, case, reply)
        except Exception as error:
            if isinstance(error, RoutedError):
                _record_routing(result, error.routing)
                result.answered_by = None
            result.error, result.fatal = describe(error), isinstance(error, FatalError)
        finally:
            self._client.job = None
        return result

    def _score(self, result: CaseResult, case: Case, reply: Reply) -> None:
        if reason := self.skip_reason(case, result.answered_model):
            result.status, result.skip = "skipped", reason
            return
        answer = Answer(reply.answer, reply, case, self.scorers)
        try:
            graded = grade(answer)
        finally:
            result.judging = tuple(answer.judging)
        result.not_run = graded.not_run
        if graded.score is None:
            result.status, result.skip = (
                "skipped",
                "judge_mode is rule-only, and it needs the judge",
            )
            return
        result.fingerprint = Fingerprint(
            prompt=short_digest([m for m in case.messages if m.role != "system"]),
            system=short_digest([m.content for m in case.messages if m.role == "system"]),
            params=short_digest(case.params),
            checks=case.checks_digest,
            model=short_digest(result.answered_model, reply.version),
            scoring=self.prepare_scorers(case),
            routing=reply.routing.version if reply.routing else "",
        )
        result.status = "passed" if graded.passed else "failed"
        result.score, result.checks = graded.score, graded.checks
        if excuse := _excuse(case.xfail, result.model, result.answered_model):
            result.xfail, result.xfail_strict = excuse.reason, excuse.strict

    def close(self) -> None:
        self._client.close()
        self._cache.close()


def facts(case: Case) -> dict[str, Any]:
    """What every result repeats of its case, so that a run can be read without the files."""
    return {
        "file": case.file,
        "line": case.line,
        "messages": case.messages,
        "targets": case.targets,
        "tags": case.tags,
        "category": case.category,
        "difficulty": case.difficulty,
        "metadata": case.metadata,
        "min_score": case.min_score,
    }


def _record_reply(result: CaseResult, reply: Reply, subject: Subject) -> None:
    result.output = reply.text
    result.cached = reply.cached
    result.answered_model = reply.model or subject.model.name or subject.name
    result.stop_reason = reply.stop_reason
    result.latency_ms = round(reply.latency_ms or 0.0, 3)
    result.usage = reply.usage
    result.device = reply.device
    result.greedy = reply.greedy
    result.confidence = reply.confidence
    result.cost = result.spent = reply.cost
    if reply.routing:
        _record_routing(result, reply.routing)


def _record_routing(result: CaseResult, routing: Routing) -> None:
    result.answered_by, result.route, result.why = routing.answered_by, routing.route, routing.why
    result.escalation_wanted, result.steps = routing.wanted, routing.steps
    result.lookup_ms = routing.lookup_ms
    paid = () if routing.answered_by == "cache" else routing.steps
    result.spent = total_cost(step.cost for step in paid if not step.cached)


def _twins(jobs: Mapping[tuple[str, Request], int]) -> set[int]:
    """Jobs that repeat an earlier one's request, which the host answers only once."""
    first: dict[tuple[str, Request], int] = {}
    return {
        job
        for (name, request), job in jobs.items()
        if first.setdefault((name, request.unlabelled()), job) != job
    }


def _names(subject: Subject) -> tuple[str, ...]:
    return (subject.name,) if subject.model.stands_in else (subject.name, subject.model.name)


def _excuse(excuses: Sequence[Excuse], *names: str | None) -> Excuse | None:
    return next((excuse for excuse in excuses if excuse.covers(*names)), None)

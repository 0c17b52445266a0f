"""Evaluates the cases of one worker, and tells the host what to work ahead on."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct, structs

from pytest_llmeval.capture import clients
from pytest_llmeval.capture.scope import Capture
from pytest_llmeval.core.case import Case, find_mark
from pytest_llmeval.core.check import HelperModels
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.registry import Registry, users_names
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.evaluate import Context, KeptSamples, evaluate, skip_mark
from pytest_llmeval.engine.variants import VariantModel, as_planned
from pytest_llmeval.host.client import HostClient
from pytest_llmeval.host.wire import HostProvider, Plan, PlannedCase, RunSetup
from pytest_llmeval.models.app.code import Sharing, as_model
from pytest_llmeval.models.catalog import Catalog
from pytest_llmeval.models.retrieval import RetrievalModel
from pytest_llmeval.suite_metrics.measuring import logprob_probes
from pytest_llmeval.system.cache import Cache


class ModelUnderTest(Struct, frozen=True):
    """A model, and the name that its results carry."""

    name: str
    model: Model
    spec: str | None = None
    """`None` for the user's own object, which no other process can make."""


class Evaluator:
    """Makes models whose heavy work goes to the host. Threads may share one."""

    def __init__(
        self,
        root: Path,
        settings: Settings,
        registry: Registry,
        provider: HostProvider,
        cache: Cache,
        environment: Mapping[str, str],
        capture: Capture | None = None,
    ) -> None:
        """Without a `capture` of the run's, calls are live whatever the settings say."""
        if capture is None:
            settings = structs.replace(settings, calls="live")
            capture = Capture(root, settings)
        self.capture = capture
        self._root = root
        self._settings = settings
        self._registry = registry
        self._cache = cache
        run = RunSetup(cache.run_id, cache.folder, settings.max_cost, dict(environment))
        self._client = HostClient(provider, cache, run, settings.calls)
        capture.hold = None if settings.max_cost is None else self._client.hold
        clients.install()
        self.catalog = Catalog(root, settings, registry, self._client, environment)
        self.context = Context(settings, self.catalog.helper, capture=capture)
        self._plan_numbers = itertools.count()

    def prepare(self, name: str, spec: str, cases: Sequence[Case]) -> ModelUnderTest:
        """Make a model ready for `cases`. A stand-in's results carry its own name."""
        model = self.catalog.build(spec)
        if requests := _requests(cases, model, name):
            model.expect(requests)
        if model.stands_in and (stand_in := self._settings.if_unavailable):
            if isinstance(model, VariantModel):
                name = f"{stand_in}+{name}"
            else:
                name = f"{stand_in}+rag" if isinstance(model, RetrievalModel) else stand_in
        return ModelUnderTest(name, model, spec)

    def prepare_own(self, name: str, code: object, cases: Sequence[Case]) -> ModelUnderTest:
        """Make ready what a `llmeval_model` fixture returned."""
        if isinstance(code, str):
            model = self.catalog.build(code)
        else:
            own_name = getattr(code, "__name__", name)
            model = as_model(code, own_name, Sharing(self._client, own_name, by_suite=True))
        model.expect(_requests(cases, model, name))
        return ModelUnderTest(name, model)

    def plan(
        self,
        work: Sequence[tuple[Case, ModelUnderTest]],
        workers: int = 1,
        baseline_answer: Callable[[Case, str], str | None] = lambda *_: None,
    ) -> None:
        """Fetch the helper models, and note what will be run, for the host to work ahead on."""
        work = [(case, m) for case, m in work if not skip_mark(case, m.model, m.name)]
        helpers = HelperModels(self.context.helper)
        helpers.prepare({role for case, _ in work for role in case.helper_roles})
        if any(logprob_probes(case) for case, _ in work) and (reader := helpers["perplexity"]):
            reader.expect([])
        for user in {case.user.model: case.user for case, _ in work if case.user}.values():
            helpers["user"].model(user).expect([])
        planned = [
            PlannedCase.of(tested.name, tested.spec, sample)
            for case, tested in work
            if tested.spec and _is_foreseeable(case, tested.model)
            for sample in as_planned(case, tested.model).samples
        ]
        hosted = {tested.name for _, tested in work if tested.model.runs_in_host}
        duplicates = _duplicates([each for each in planned if each.name in hosted])
        self.context = structs.replace(self.context, duplicates=duplicates)
        saved: dict[tuple[str, str], list[str]] = {}
        for case, tested in work:
            if tested.name in hosted and (answer := baseline_answer(case, tested.name)):
                saved.setdefault((case.suite, case.id), []).append(answer)
        self._client.plan = Plan(
            next(self._plan_numbers),
            planned,
            workers,
            str(self._root),
            self._settings,
            users_names(self._registry, "model kind"),
            users_names(self._registry, "helper model"),
            self._client.known_weights,
            saved,
        )

    def run(
        self, case: Case, tested: ModelUnderTest, kept: KeptSamples | None = None
    ) -> CaseResult:
        return evaluate(case, tested.model, self.context, tested.name, kept)

    def may_sample(self, case: Case, tested: ModelUnderTest, first: CaseResult) -> bool:
        """Whether a further sample may be drawn. After a replayed answer, only a recorded one."""
        recordings = self.capture.recordings
        if recordings is None or not first.replayed_calls:
            return True
        recording = recordings.of_case((case.suite, case.id, tested.name), case.file)
        return recording.path in recordings.changed or recording.has_sample(case.sample)

    def close(self) -> None:
        self._client.close()
        self._cache.close()


def _is_foreseeable(case: Case, model: Model) -> bool:
    """Whether the host can work ahead: on its own answers, or on the scoring of recorded ones."""
    return model.runs_in_host or (not model.can_hang and bool(case.helper_roles))


def _requests(cases: Sequence[Case], model: Model, name: str) -> list[Request]:
    unskipped = (as_planned(case, model) for case in cases if not find_mark(case.skip, name))
    return [request for case in unskipped for request in case.requests]


def _duplicates(planned: Sequence[PlannedCase]) -> set[tuple[str, Request]]:
    """Find the requests that repeat an earlier one, which the host answers only once."""
    first: dict[tuple[str, Request], Request] = {}
    found = set()
    for each in planned:
        request = each.case.request
        if each.case.user:
            continue
        if first.setdefault((each.name, request.unlabelled()), request) != request:
            found.add((each.name, request))
    return found

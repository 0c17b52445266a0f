"""Evaluates a worker's cases on their models, and samples them again where the gate asks."""

from collections.abc import Mapping, Sequence

import pytest

from pytest_llmeval.capture.scope import Capture
from pytest_llmeval.checks.judge.pairwise import with_baseline_answer
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.engine.evaluate import KeptSamples
from pytest_llmeval.engine.results import combine
from pytest_llmeval.errors import LLMEvalError, SettingsError, describe
from pytest_llmeval.gate.confirm import confirmed, further_samples
from pytest_llmeval.gate.decision import Policy
from pytest_llmeval.plugin.config import RunConfig
from pytest_llmeval.plugin.link import Link
from pytest_llmeval.plugin.outcomes import FIXTURE, EvalTest
from pytest_llmeval.plugin.pytest_api import fixture_definitions
from pytest_llmeval.plugin.side_by_side import SideBySide
from pytest_llmeval.runs.evaluator import Evaluator, ModelUnderTest
from pytest_llmeval.system.cache import Cache


def evaluator_of(setup: RunConfig, link: Link, capture: Capture | None = None) -> Evaluator:
    cache = Cache(setup.cache_folder, setup.run_id, link.warn)
    root, registry = setup.project.root, setup.conftests.registry
    return Evaluator(root, setup.settings, registry, link, cache, setup.environment, capture)


class Runner:
    def __init__(self, session: pytest.Session, setup: RunConfig, link: Link) -> None:
        recorded = session.config.pluginmanager.get_plugin("llmeval-recorded-run")
        self.capture = recorded.capture if recorded else Capture(setup.project.root, setup.settings)
        self.policy = Policy()
        self._session = session
        self._setup = setup
        self._evaluator = evaluator_of(setup, link, self.capture)
        self._side_by_side = SideBySide(session, setup.settings, link, self._evaluate)
        self._specs: Mapping[str, str] = {}
        self._cases: list[tuple[EvalTest, Case]] = []
        """The selected ones that no mark skips."""
        self._tested: dict[str, ModelUnderTest] = {}
        self._own: tuple[object, ModelUnderTest] | None = None
        """What the project's own fixture last gave, and the model that was made of it."""
        session.config.add_cleanup(self._evaluator.close)

    def build(self, spec: str) -> Model:
        return self._evaluator.catalog.build(spec)

    def first_model(self) -> Model:
        return self.build(next(iter(self._setup.specs.values())))

    def prepare(self, tests: Sequence[EvalTest], specs: Mapping[str, str]) -> dict[str, str]:
        """Fetch the models of the selected cases. Gives the run's specs by their results' names."""
        self._specs = specs
        self._cases = [(test, test.case) for test in tests if test.case and not test.is_skipped]
        asked = {test.models[0] for test in tests if test.case}
        for name, spec in specs.items():
            if name in asked:
                cases = [case for test, case in self._cases if test.models[0] == name]
                self._tested[name] = self._evaluator.prepare(name, spec, cases)
        models = {tested.name: specs[name] for name, tested in self._tested.items()}
        if len(models) < len(self._tested):
            stand_in = self._setup.settings.if_unavailable
            raise SettingsError(f"{stand_in} cannot stand in here: it would run twice.")
        first_models = {test.models[0] for test in tests}
        if any(first_models):
            # Keep the models that -k deselects. Without them, the gate would think that the others
            # were renamed.
            models |= {name: spec for name, spec in specs.items() if name not in self._tested}
        if None in first_models:
            models[FIXTURE] = "fixture"
        for test in tests:
            if first := test.models[0]:
                test.filed_under = self._tested[first].name if first in self._tested else first
        self._side_by_side.prepare(tests)
        return models

    def plan(self, policy: Policy) -> None:
        """Take what the cases are judged by, and tell the host what to work ahead on."""
        self.policy = policy
        work = []
        for test, case in self._cases:
            test.case = self._with_baseline(case, test.filed_under)
            if name := test.models[0]:
                work.append((test.case, self._tested[name]))
        workers = getattr(self._session.config, "workerinput", {}).get("workercount", 1)
        self._evaluator.plan(work, workers, self._baseline_answer)

    def run_case(self, test: EvalTest, fixture_value: object) -> CaseResult:
        """Evaluate a test's case. `fixture_value` is what the project's `llmeval_model` gave."""
        assert test.case is not None
        try:
            tested = self._model(test, test.models[0], fixture_value)
        except LLMEvalError as error:
            return test.unanswered("error", error=describe(error), fatal=True)
        if tested.spec in self._side_by_side.limits:
            return self._side_by_side.result(test, tested)
        return self._evaluate(test.case, tested, test.samples)

    def ask(self, test: EvalTest, case: Case, fixture_value: object) -> list[CaseResult]:
        """Evaluate a case that a Python test has made, on each of its models."""
        results = []
        for name in test.models:
            tested = self._model(test, name, fixture_value)
            with self._side_by_side.slot(tested):
                results.append(self._evaluate(self._with_baseline(case, tested.name), tested, {}))
        return results

    def score(self, test: EvalTest, case: Case, answered: Model) -> CaseResult:
        """Evaluate an answer that a test gave. It is not confirmed, since none can be drawn."""
        tested = ModelUnderTest(test.filed_under, answered)
        result = self._evaluator.run(self._with_baseline(case, tested.name), tested)
        result.given = True
        return result

    def _evaluate(self, case: Case, tested: ModelUnderTest, kept: KeptSamples) -> CaseResult:
        first = self._evaluator.run(case, tested, kept)

        def draw(number: int) -> CaseResult | None:
            samples = further_samples(case, number)
            if not self._evaluator.may_sample(samples[0], tested, first):
                return None
            results = [self._evaluator.run(sample, tested, kept) for sample in samples]
            return combine(results, case.min_passes) if len(results) > 1 else results[0]

        return confirmed(first, self.policy, draw)

    def _with_baseline(self, case: Case, model: str) -> Case:
        saved = self._baseline_answer(case, model)
        return with_baseline_answer(case, saved, saving=self.policy.saving is not None)

    def _baseline_answer(self, case: Case, model: str) -> str | None:
        before = self.policy.entry((case.suite, case.id, model))
        return before.output if before else None

    def _model(self, test: EvalTest, name: str | None, fixture_value: object) -> ModelUnderTest:
        if name in self._tested:
            return self._tested[name]
        if name is not None:  # Only Python tests ask it, and what they ask is not known ahead.
            return ModelUnderTest(name, self.build(self._specs[name]), self._specs[name])
        if self._own is None or self._own[0] is not fixture_value:
            cases = self._sharing_fixture(test)
            self._own = (fixture_value, self._evaluator.prepare_own(FIXTURE, fixture_value, cases))
        return self._own[1]

    def _sharing_fixture(self, test: EvalTest) -> list[Case]:
        """The cases that will get the same object from the fixture, and so may share a batch."""
        winner = fixture_definitions(test.item)[FIXTURE][-1]
        if winner.scope in ("function", "class"):
            return [test.case] if test.case else []
        return [
            case
            for other, case in self._cases
            if fixture_definitions(other.item)[FIXTURE][-1] is winner
            and (winner.scope != "module" or other.item.path == test.item.path)
        ]

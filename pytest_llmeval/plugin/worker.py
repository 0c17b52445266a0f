"""The plugin in a process that collects and runs cases."""

from collections.abc import Generator, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import pytest

from pytest_llmeval.checks.judge.pairwise import with_baseline_answer
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.masking import mask_private, mask_secrets
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.result import CaseResult, Status
from pytest_llmeval.core.run import MetricSpec
from pytest_llmeval.engine.evaluate import KeptSamples
from pytest_llmeval.engine.results import combine, facts
from pytest_llmeval.errors import CaseFileError, LLMEvalError, SettingsError, describe
from pytest_llmeval.gate.changes import Policy
from pytest_llmeval.gate.confirm import confirmed, further_samples
from pytest_llmeval.gate.renames import Content
from pytest_llmeval.host.evaluator import Evaluator, ModelUnderTest
from pytest_llmeval.loading.python_case import load_keys
from pytest_llmeval.loading.suite import LoadedFile, Places, load_file
from pytest_llmeval.models.catalog import name_specs
from pytest_llmeval.plugin.checkouts import checkout_of
from pytest_llmeval.plugin.collect import FIXTURE, CaseItem, overrides_model
from pytest_llmeval.plugin.config import run_config
from pytest_llmeval.plugin.conftests import ProjectRegistry
from pytest_llmeval.plugin.loops import FixtureLoops
from pytest_llmeval.plugin.manifest import RESULTS_ATTRIBUTE, Link, Manifest
from pytest_llmeval.plugin.python_tests import PythonTests
from pytest_llmeval.plugin.recorded_run import capture_of
from pytest_llmeval.plugin.selection import (
    keep_sample,
    keep_share,
    keep_suite,
    selects_within_files,
)
from pytest_llmeval.plugin.side_by_side import SideBySide
from pytest_llmeval.system.cache import Cache
from pytest_llmeval.system.serial import to_json

T = TypeVar("T")


class Worker:
    def __init__(
        self,
        session: pytest.Session,
        project: Project,
        run_id: str,
        link: Link,
        environment: Mapping[str, str],
        conftests: ProjectRegistry,
    ) -> None:
        self._session = session
        self._config = config = session.config
        self._project = project
        self._link = link
        self._setup = setup = run_config(config, project)
        self._conftests = conftests
        self._registry = conftests.registry
        cache = Cache(setup.cache_folder, run_id, link.warn)
        self.capture = capture_of(config, project, setup.settings)
        self._evaluator = Evaluator(
            project.root, setup.settings, self._registry, link, cache, environment, self.capture
        )
        self.specs: dict[str, str] = {}
        """The models that the collected tests run on, by their names."""
        self._named = dict(setup.specs)
        self.policy = Policy()
        self._places: Places = {}
        self._files: dict[str, None] = {}
        self._goals: dict[Path, list[MetricSpec]] = {}
        self._cases: dict[Path, list[Case]] = {}
        self._marks: dict[str, pytest.MarkDecorator] = {}
        self._items: list[CaseItem] = []
        self._recorded: dict[pytest.Item, list[CaseResult]] = {}
        self._tested: dict[str, ModelUnderTest] = {}
        self._own: tuple[object, ModelUnderTest] | None = None
        self._writes_junit = bool(config.getoption("xmlpath", None))
        self._side_by_side = SideBySide(session, setup.settings, link, self.evaluate)
        self.tests = PythonTests(self)
        config.pluginmanager.register(self, "llmeval-worker")
        config.pluginmanager.register(FixtureLoops(), "llmeval-loops")
        config.pluginmanager.register(self.tests, "llmeval-python-tests")

    def load(self, path: Path) -> LoadedFile:
        prompt = self._setup.settings.persona_prompt
        try:
            loaded = load_file(
                path, self._project, self._registry, self._places, persona_prompt=prompt
            )
            for node in () if self._setup.models_are_chosen else loaded.models:
                self._add_suite_models(node)
        except CaseFileError:
            # It may use a name that a folder further on registers.
            if self._conftests.load_ahead():
                return self.load(path)
            raise
        self._goals[path] = loaded.goals
        self._cases[path] = loaded.cases
        self._files[self._project.display(path)] = None
        return loaded

    def _add_suite_models(self, node: Node) -> None:
        try:
            for name, spec in name_specs(node.texts()).items():
                if self._named.setdefault(name, spec) != spec:
                    raise SettingsError(f'two models are named "{name}". Rename one.')
                self._evaluator.catalog.build(spec)
        except SettingsError as error:
            raise CaseFileError(f"{node.file}:{node.line}: {error}") from None

    def models_for(self, suite_models: tuple[str, ...], *, overridden: bool) -> list[str | None]:
        """Name the models that a suite runs on. `None` is what the project's own fixture gives."""
        if suite_models and not self._setup.models_are_chosen:
            specs = name_specs(suite_models)
        elif overridden:
            return [None]
        else:
            specs = self._setup.specs
        self.specs |= specs
        return list(specs)

    def add_test(self, item: pytest.Item) -> None:
        """Note a test that takes the `llmeval` fixture."""
        models = self.models_for((), overridden=overrides_model(item))
        test = self.tests.add(item, self._project, models)
        self._places.setdefault((test.suite, test.id), (test.file, test.line, ""))
        # pytest collects no more of a file than a node id or --lf asks for.
        if not self._config.getoption("lf", False) and "::" not in "".join(self._config.args):
            self._files[test.file] = None

    def load_keys(self, keys: dict[str, Any], path: Path, line: int) -> LoadedFile:
        try:
            return load_keys(keys, path, line, self._project, self._registry)
        except CaseFileError:
            if self._conftests.load_ahead():
                return self.load_keys(keys, path, line)
            raise

    def mark(self, tag: str) -> pytest.MarkDecorator:
        if tag not in self._marks:
            self._config.addinivalue_line("markers", f"{tag}: a tag of eval cases")
            self._marks[tag] = getattr(pytest.mark, tag)
        return self._marks[tag]

    def first_model(self) -> Model:
        return self._evaluator.catalog.build(next(iter(self._setup.specs.values())))

    def prepare(self) -> None:
        """Once the selection is final: fetch the models, and tell the controller what will run."""
        shard = share = None
        names = {item: (test.suite, test.id) for item, test in self.tests.collected.items()}
        names |= {
            i: (i.case.suite, i.case.id) for i in self._session.items if isinstance(i, CaseItem)
        }
        try:
            keep_suite(self._session, names, self._places)
        except LLMEvalError as error:
            self._link.collected(Manifest(error=str(error)))
            return
        if self._setup.max_samples:
            keep_sample(self._session, names, self._setup.max_samples, self._setup.sample_seed)
        if self._setup.shard:
            shard, share = keep_share(self._session, self._project, self.specs, *self._setup.shard)
        if self._setup.runs_nothing:
            return
        # As they were collected: a plugin that shuffles tests must not change what is batched.
        selected = (item for item in self._session.items if isinstance(item, CaseItem))
        self._items = sorted(selected, key=attrgetter("place"))
        try:
            manifest = self._prepare()
        except LLMEvalError as error:
            manifest = Manifest(error=str(error))
        manifest.shard, manifest.share = shard, share
        manifest.whole_files = not selects_within_files(self._config)
        if getattr(self._config, "workerinput", {}).get("llmeval", {}).get("elsewhere"):
            manifest.checkout = checkout_of(self._project.root, self._setup.settings, self._files)
        self._link.collected(manifest)

    def _prepare(self) -> Manifest:
        unskipped = [item for item in self._items if not _has_skip_mark(item)]
        for name, spec in self.specs.items():
            if any(item.model == name for item in self._items):
                cases = [item.case for item in unskipped if item.model == name]
                self._tested[name] = self._evaluator.prepare(name, spec, cases)
        models = {tested.name: self.specs[name] for name, tested in self._tested.items()}
        if len(models) < len(self._tested):
            stand_in = self._setup.settings.if_unavailable
            raise SettingsError(f"{stand_in} cannot stand in here: it would run twice.")
        tests = self.tests.selected(self._session.items, self._places)
        first_models = [test.models[0] for test in tests.values()]
        if models or any(first_models):
            # Were those left out that -k deselects, the gate would take the rest for a new name.
            models |= {n: spec for n, spec in self.specs.items() if n not in self._tested}
        if overridden := None in (*first_models, *(item.model for item in self._items)):
            models[FIXTURE] = "fixture"
        workers = getattr(self._config, "workerinput", {}).get("workercount", 1)
        contents = self._contents()
        self.policy = self._setup.policy(models, contents, self._files)
        work = [(item.case, self._tested[item.model]) for item in unskipped if item.model]
        work = [(self._with_baseline(case, tested), tested) for case, tested in work]
        self._evaluator.plan(work, workers, self._baseline_answer)
        selected = {
            item.nodeid: (*self._key(item), item.case.file, item.case.line) for item in self._items
        }
        for nodeid, test in tests.items():
            name = self.name_of(test.models[0])
            selected[nodeid] = (test.suite, test.id, name, test.file, test.line)
        goals = [goal for own in self._goals.values() for goal in own]
        files, names = list(self._files), list(self._places)
        return Manifest(selected, models, overridden, files, names, goals, contents=contents)

    def _contents(self) -> list[Content]:
        """Describe every case that was read, unless the results will tell all that is needed."""
        cases = [case for own in self._cases.values() for case in own]
        all_run = len({(item.case.suite, item.case.id) for item in self._items}) == len(cases)
        return [] if all_run and not self._setup.baseline else list(map(Content.of_case, cases))

    def record(self, item: pytest.Item, result: CaseResult) -> None:
        """Send a result with the test's next report. A test may record any number."""
        self._recorded.setdefault(item, []).append(result)

    def shown(self, value: T) -> T:
        """Mask what pytest is to show. JUnit copies that, and a CI service then posts it."""
        return mask_private(value) if self._writes_junit else mask_secrets(value)

    def run(self, item: CaseItem, fixture_value: object) -> CaseResult:
        try:
            tested = (
                self._tested[item.model] if item.model else self._own_model(item, fixture_value)
            )
        except LLMEvalError as error:
            return self._noted(self._unanswered(item, error=describe(error), fatal=True))
        return self._noted(mask_secrets(self._side_by_side.result(item, tested)))

    def evaluate(
        self, case: Case, tested: ModelUnderTest, kept: KeptSamples | None = None
    ) -> CaseResult:
        """Evaluate a case, and sample it again if the confirm gate asks for that."""
        case = self._with_baseline(case, tested)

        def draw(number: int) -> CaseResult | None:
            samples = further_samples(case, number)
            if not self._evaluator.may_sample(samples[0], tested, first):
                return None
            results = [self._evaluator.run(sample, tested, kept) for sample in samples]
            return combine(results, case.min_passes) if results[1:] else results[0]

        first = self._evaluator.run(case, tested, kept)
        most = self._setup.settings.confirm_samples
        return confirmed(first, self.policy, most, draw)

    def score(self, case: Case, tested: ModelUnderTest) -> CaseResult:
        """Evaluate an answer that a test gave. It is not confirmed, since none can be drawn."""
        result = self._evaluator.run(self._with_baseline(case, tested), tested)
        result.given = True
        return self._noted(result)

    def _with_baseline(self, case: Case, tested: ModelUnderTest) -> Case:
        saved = self._baseline_answer(case, tested)
        return with_baseline_answer(case, saved, saving=self.policy.saving is not None)

    def _baseline_answer(self, case: Case, tested: ModelUnderTest) -> str | None:
        before = self.policy.entry((case.suite, case.id, tested.name))
        return before.output if before else None

    def ask(self, case: Case, model: str | None, code: object) -> CaseResult:
        """Evaluate a Python test's case. `code` is what its `llmeval_model` fixture gave."""
        tested = self._unplanned(model, code)
        with self._side_by_side.slot(tested):
            return self._noted(self.evaluate(case, tested))

    def _unplanned(self, model: str | None, fixture_value: object) -> ModelUnderTest:
        """A model for a Python test. What that will ask is not known ahead."""
        if model is None:
            if self._own and self._own[0] is fixture_value:
                return self._own[1]
            return self._evaluator.prepare_own(FIXTURE, fixture_value, [])
        return self._tested.get(model) or ModelUnderTest(
            model, self._evaluator.catalog.build(self.specs[model]), self.specs[model]
        )

    def name_of(self, model: str | None) -> str:
        """The name that a model's results carry, which may be its stand-in's."""
        return self._tested[model].name if model in self._tested else model or FIXTURE

    def _noted(self, result: CaseResult) -> CaseResult:
        if result.fatal and not self._session.shouldfail:
            self._session.shouldfail = "llmeval cannot go on"
        return result

    def _own_model(self, item: CaseItem, code: object) -> ModelUnderTest:
        if self._own is None or self._own[0] is not code:
            self._own = (
                code,
                self._evaluator.prepare_own(FIXTURE, code, self._sharing_fixture(item)),
            )
        return self._own[1]

    def _sharing_fixture(self, item: CaseItem) -> list[Case]:
        """The cases that will get this same object, and so may share a batch."""
        winner = item._fixtureinfo.name2fixturedefs[FIXTURE][-1]
        if winner.scope in ("function", "class"):
            return [item.case]
        return [
            other.case
            for other in self._items
            if other._fixtureinfo.name2fixturedefs[FIXTURE][-1] is winner
            and (winner.scope != "module" or other.path == item.path)
            and not _has_skip_mark(other)
        ]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CaseItem):
            self._record_case(item, call, report)
        elif item in self.tests.collected:
            self.tests.report(item, call, report)
        if results := self._recorded.pop(item, None):
            masked = results if isinstance(item, CaseItem) else mask_secrets(results)
            setattr(report, RESULTS_ATTRIBUTE, to_json(masked).decode())
        if FIXTURE in getattr(item, "fixturenames", ()):
            self._mask(report)
        return report

    def _mask(self, report: pytest.TestReport) -> None:
        """Mask what an application printed, logged or raised, which is in no result."""
        if report.sections:
            report.sections = self.shown(report.sections)
        if hasattr(report, "wasxfail"):
            report.wasxfail = self.shown(report.wasxfail)
        if isinstance(report.longrepr, tuple):
            report.longrepr = self.shown(report.longrepr)
        elif report.longrepr is not None:
            text = report.longreprtext
            if self.shown(text) != text:
                report.longrepr = self.shown(text)
            elif crash := getattr(report.longrepr, "reprcrash", None):
                crash.message = self.shown(crash.message)

    def _record_case(
        self, item: CaseItem, call: pytest.CallInfo[None], report: pytest.TestReport
    ) -> None:
        if report.skipped and isinstance(report.longrepr, tuple):
            file = str(self._project.root / item.case.file)
            report.longrepr = (file, item.case.line, report.longrepr[2])
        if call.when == "call" and item.result is not None:
            self.record(item, item.result)
            item.result = None
            if report.passed and item.outcome.kind == "xpass":
                report.wasxfail = item.outcome.note
        elif call.excinfo is not None and call.when != "teardown":
            error = call.excinfo.value
            if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
                self.record(item, self._unanswered(item, skip=error.msg or "skipped"))
            else:
                self.record(item, self._unanswered(item, error=describe(error)))

    def _key(self, item: CaseItem) -> tuple[str, str, str]:
        return (item.case.suite, item.case.id, self.name_of(item.model))

    def _unanswered(self, item: CaseItem, **why: str | bool) -> CaseResult:
        key, known = self._key(item), facts(item.case) | why
        status: Status = "skipped" if "skip" in why else "error"
        return mask_secrets(CaseResult.unanswered(key, status, **known))

    def close(self) -> None:
        self._evaluator.close()


def _has_skip_mark(item: pytest.Item) -> bool:
    """Whether a mark surely skips the test. A `skipif` with a string is left to pytest."""
    return any(
        mark.name == "skip" or (mark.name == "skipif" and True in mark.args)
        for mark in item.iter_markers()
    )

"""Case files as collectors, cases as tests, and all that a worker has collected."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.errors import CaseFileError, LLMEvalError, SettingsError
from pytest_llmeval.loading.suite import LoadedFile, Places, load_file
from pytest_llmeval.models.catalog import name_specs
from pytest_llmeval.plugin.config import RunConfig
from pytest_llmeval.plugin.outcomes import FIXTURE, EvalTest, Excused, shown
from pytest_llmeval.plugin.pytest_api import EmptyModule, fixture_definitions, fixture_info
from pytest_llmeval.plugin.runner import Runner
from pytest_llmeval.reports.text import visible, visible_lines
from pytest_llmeval.system.serial import well_formed


class Collection:
    def __init__(self, config: pytest.Config, setup: RunConfig, runner: Runner) -> None:
        self.runner = runner
        self.tests: dict[pytest.Item, EvalTest] = {}
        """Selected or not, in the order in which they were collected."""
        self.specs: dict[str, str] = {}
        """The models that they run on, by their names."""
        self.loaded: dict[Path, LoadedFile] = {}
        self.files: dict[str, None] = {}
        """The case files and test files that were read whole."""
        self.places: Places = {}
        self._config = config
        self._setup = setup
        self._named = dict(setup.specs)
        self._marks: dict[str, pytest.MarkDecorator] = {}

    def case_file(self, path: Path, parent: pytest.Collector) -> CaseFile:
        file = CaseFile.from_parent(parent, path=path, collection=self)
        if well_formed(file.nodeid) == file.nodeid:
            return file
        # The locale could not decode its name, which would break JUnit and xdist.
        nodeid = os.fsencode(file.nodeid).decode("ascii", "backslashreplace")
        return CaseFile.from_parent(parent, path=path, collection=self, nodeid=nodeid)

    def load(self, path: Path) -> list[Case]:
        project, persona_prompt = self._setup.project, self._setup.settings.persona_prompt

        def load(registry: Registry) -> LoadedFile:
            loaded = load_file(path, project, registry, self.places, persona_prompt=persona_prompt)
            if not self._setup.models_are_chosen:
                for node in loaded.models:
                    self._add_suite_models(node)
            return loaded

        self.loaded[path] = self._setup.conftests.read(load)
        self.files[project.display(path)] = None
        return self.loaded[path].cases

    def _add_suite_models(self, node: Node) -> None:
        try:
            for name, spec in name_specs(node.texts()).items():
                if self._named.setdefault(name, spec) != spec:
                    raise SettingsError(f'two models are named "{name}". Rename one.')
                self.runner.build(spec)
        except SettingsError as error:
            raise CaseFileError(f"{node.file}:{node.line}: {error}") from None

    def models_for(self, item: pytest.Item, suite_models: tuple[str, ...]) -> list[str | None]:
        """Name the models that a test runs on. `None` is what the project's own fixture gives."""
        if suite_models and not self._setup.models_are_chosen:
            specs = name_specs(suite_models)
        elif _overrides_model(item):
            return [None]
        else:
            specs = self._setup.specs
        self.specs |= specs
        return list(specs)

    def mark(self, tag: str) -> pytest.MarkDecorator:
        if tag not in self._marks:
            self._config.addinivalue_line("markers", f"{tag}: a tag of eval cases")
            self._marks[tag] = getattr(pytest.mark, tag)
        return self._marks[tag]

    def add_python_test(self, item: pytest.Item) -> None:
        """Its suite is its file, and its id is its name there, with its class and parameters."""
        if item in self.tests:  # A case, under an autouse fixture that takes `llmeval`.
            return
        project, config = self._setup.project, self._config
        classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
        suite, name = project.suite_name(item.path), "::".join([*classes, item.name])
        file, line = project.display(item.path), (item.reportinfo()[1] or 0) + 1
        self.tests[item] = EvalTest(item, suite, name, file, line, self.models_for(item, ()))
        self.places.setdefault((suite, name), (file, line, ""))
        # pytest collects no more of a file than a node id or --lf asks for.
        if not config.getoption("lf", False) and "::" not in "".join(config.args):
            self.files[file] = None

    def refuse_repeated_ids(self) -> None:
        """Raise for a Python test whose id another file has. The loader does that for cases."""
        for test in self.tests.values():
            other = test.file if test.case else self.places[test.suite, test.id][0]
            if other != test.file:
                problem = f'repeated id "{test.id}" in suite "{test.suite}"'
                fix = f"It is also in {other}. Rename a test or a file."
                raise Mistake(test.file, test.line, problem, fix)


class CaseFile(EmptyModule):
    def __init__(self, *, collection: Collection, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.collection = collection

    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        try:
            cases = self.collection.load(self.path)
        except LLMEvalError as error:
            raise self.CollectError(visible_lines(shown(self.config, str(error)))) from None
        # Every case of a file has the same fixtures, so they are looked up once.
        self._probe = pytest.Function.from_parent(self, name="probe", callobj=_needs_the_model)
        groups: dict[str | None, list[Case]] = {}
        for suite_models, same in itertools.groupby(cases, lambda case: case.models):
            own, names = list(same), self.collection.models_for(self._probe, suite_models)
            if len(names) == 1:
                yield from self.items(self, own, names[0])
            else:
                for name in names:
                    groups.setdefault(name, []).extend(own)
        for name, own in groups.items():
            yield ModelGroup.from_parent(self, name=name, file=self, cases=own)

    def items(
        self, parent: pytest.Collector, cases: list[Case], model: str | None
    ) -> Iterator[CaseItem]:
        for case in cases:
            yield CaseItem.from_parent(
                parent,
                name=_test_name(case.id),
                callobj=_needs_the_model,
                fixtureinfo=fixture_info(self._probe),
                case=case,
                model=model,
                collection=self.collection,
            )


class ModelGroup(pytest.Collector):
    """One of several models. As a parameter, `case[model]` would break `--lf`."""

    def __init__(self, *, file: CaseFile, cases: list[Case], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._file = file
        self._cases = cases

    def collect(self) -> Iterator[CaseItem]:
        return self._file.items(self, self._cases, self.name)


class CaseItem(pytest.Function):
    """A `Function`, since a plain `Item` gets no fixtures."""

    def __init__(
        self, *, case: Case, model: str | None, collection: Collection, **arguments: Any
    ) -> None:
        super().__init__(**arguments)
        self.case = case
        self.test = EvalTest(self, case.suite, case.id, case.file, case.line, [model], case)
        self._runner = collection.runner
        self._is_overridden = _overrides_model(self)
        collection.tests[self] = self.test
        for tag in case.tags:
            self.add_marker(collection.mark(tag))
        for skip in case.skip:
            if not skip.models:
                self.add_marker(pytest.mark.skip(reason=visible(skip.reason)))

    def setup(self) -> None:
        if not self._is_overridden:
            # It is not used then, and setting it up would take a twentieth of a run.
            self.funcargs[FIXTURE] = None
        super().setup()

    def runtest(self) -> None:
        test = self.test
        test.add(test.failures.get(test.key) or self._runner.run_case(test, self.funcargs[FIXTURE]))
        test.end(self._runner.policy)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException]) -> Any:  # type: ignore[override]
        if isinstance(excinfo.value, Excused):
            return excinfo.value.cards
        return super().repr_failure(excinfo)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0 if self.case.listed_in else self.case.line - 1, self.name


def _overrides_model(item: pytest.Item) -> bool:
    """Whether a test's `llmeval_model` fixture is the project's own."""
    return fixture_definitions(item)[FIXTURE][-1].func.__module__ != __package__


def _test_name(case_id: str) -> str:
    """Escape an id for the locale. pytest puts a test's name into the environment."""
    if case_id.isascii() or sys.platform == "win32":
        return case_id
    encoding = sys.getfilesystemencoding()
    return case_id.encode(encoding, "backslashreplace").decode(encoding)


def _needs_the_model(llmeval_model: object) -> None:
    """Never called: its signature is what gives a case its fixtures."""

"""Case files as collectors, and cases as tests."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, TypeVar

import pytest

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.gate.changes import PASS, Policy
from pytest_llmeval.loading.suite import LoadedFile
from pytest_llmeval.reports.card import card, headline
from pytest_llmeval.reports.text import visible, visible_lines
from pytest_llmeval.system.serial import well_formed

FIXTURE = "llmeval_model"
T = TypeVar("T")

_PLACES = itertools.count()


class CaseWorker(Protocol):
    """What collectors and tests need of the process that they are in."""

    policy: Policy

    def load(self, path: Path) -> LoadedFile: ...

    def models_for(
        self, suite_models: tuple[str, ...], *, overridden: bool
    ) -> list[str | None]: ...

    def mark(self, tag: str) -> pytest.MarkDecorator: ...

    def first_model(self) -> Model: ...

    def shown(self, value: T) -> T: ...

    def run(self, item: CaseItem, fixture_value: object) -> CaseResult: ...


class CaseFile(pytest.Module):
    """A `Module`, since pytest gives module-scoped fixtures to nothing else."""

    def __init__(self, *, worker: CaseWorker, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.worker = worker

    @classmethod
    def at(cls, path: Path, parent: pytest.Collector, worker: CaseWorker) -> CaseFile:
        file = cls.from_parent(parent, path=path, worker=worker)
        if well_formed(file.nodeid) == file.nodeid:
            return file
        # The locale could not decode its name, which would break JUnit and xdist.
        nodeid = os.fsencode(file.nodeid).decode("ascii", "backslashreplace")
        return cls.from_parent(parent, path=path, worker=worker, nodeid=nodeid)

    def _getobj(self) -> ModuleType:
        """Make an empty module, since there is nothing to import."""
        module = ModuleType(self.path.stem)
        module.__file__ = str(self.path)
        return module

    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        cases = self._load()
        # Every case of a file has the same fixtures, so they are looked up once.
        probe = pytest.Function.from_parent(self, name="probe", callobj=_needs_the_model)
        self._fixtures = probe._fixtureinfo
        overridden = overrides_model(probe)
        groups: dict[str | None, list[Case]] = {}
        for suite_models, same in itertools.groupby(cases, lambda case: case.models):
            own, names = list(same), self.worker.models_for(suite_models, overridden=overridden)
            if len(names) == 1:
                yield from self.items(self, own, *names)
            for name in names if len(names) > 1 else ():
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
                fixtureinfo=self._fixtures,
                case=case,
                model=model,
                worker=self.worker,
            )

    def _load(self) -> list[Case]:
        try:
            return self.worker.load(self.path).cases
        except LLMEvalError as error:
            raise self.CollectError(visible_lines(str(error))) from None


class ModelGroup(pytest.Collector):
    """One of several models. As a parameter, `case[model]` would break `--lf`."""

    def __init__(self, *, file: CaseFile, cases: list[Case], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._file = file
        self._cases = cases

    def collect(self) -> Iterator[CaseItem]:
        return self._file.items(self, self._cases, self.name)


def overrides_model(item: Any) -> bool:
    """Whether a test's `llmeval_model` fixture is the project's own."""
    return bool(item._fixtureinfo.name2fixturedefs[FIXTURE][-1].func.__module__ != __package__)


def _test_name(case_id: str) -> str:
    """Escape an id for the locale. pytest puts a test's name into the environment."""
    if case_id.isascii() or sys.platform == "win32":
        return case_id
    encoding = sys.getfilesystemencoding()
    return case_id.encode(encoding, "backslashreplace").decode(encoding)


def _needs_the_model(llmeval_model: object) -> None:
    """Never called: its signature is what gives a case its fixtures."""


class CaseItem(pytest.Function):
    """A `Function`, since a plain `Item` gets no fixtures."""

    def __init__(
        self, *, case: Case, model: str | None, worker: CaseWorker, **arguments: Any
    ) -> None:
        super().__init__(**arguments)
        self.case = case
        self.model = model
        """`None` when the project's own fixture gives the model."""
        self.result: CaseResult | None = None
        self.outcome = PASS
        self.place = next(_PLACES)
        self.samples: dict[int, CaseResult] = {}
        """Those that were checked. A plugin may rerun an error, which must erase none of them."""
        self._failure: CaseResult | None = None
        self._worker = worker
        for tag in case.tags:
            self.add_marker(worker.mark(tag))
        if skip := next((mark for mark in case.skip if not mark.models), None):
            self.add_marker(pytest.mark.skip(reason=visible(skip.reason)))

    def setup(self) -> None:
        if not overrides_model(self):  # Looking our own fixture up takes a twentieth of a run.
            self.funcargs[FIXTURE] = self._worker.first_model()
        super().setup()

    def runtest(self) -> None:
        # A plugin may rerun an error. A wrong answer stands, or luck could pass the gate.
        result = self.result = self._failure or self._worker.run(self, self.funcargs[FIXTURE])
        outcome = self.outcome = self._worker.policy.outcome(result)
        if result.status != "error":
            self.samples.clear()
        if outcome.kind == "skip":
            pytest.skip(visible(outcome.note))
        if outcome.kind == "xfail":
            pytest.xfail(visible(outcome.note))  # Under --runxfail, this returns.
        if outcome.kind in ("fail", "xfail"):
            self._failure = result if result.status == "failed" else None
            pytest.fail(self._card(result), pytrace=False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException]) -> Any:  # type: ignore[override]
        if self.result is None:
            return super().repr_failure(excinfo)
        if excinfo.errisinstance(pytest.xfail.Exception):
            return self._card(self.result)
        failure = super().repr_failure(excinfo)
        if crash := getattr(failure, "reprcrash", None):
            crash.message = headline(self._worker.shown(self.result), self.outcome.note)
            crash.path, crash.lineno = self.case.file, self.case.line
        return failure

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0 if self.case.listed_in else self.case.line - 1, self.name

    def _card(self, result: CaseResult) -> str:
        return card(
            self._worker.shown(result),
            self.outcome.note,
            before=self._worker.shown(self.outcome.before),
            verbose=self.config.get_verbosity() > 0,
        )

"""Case keys, checks, metrics, model kinds and helper models, by name.

The built-in ones are added as a user's are. A user's name wins over a built-in one, so that a new
release cannot take it away.
"""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from pytest_llmeval.core.backend import Backend
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import (
    Answer,
    CaseKey,
    CaseMeasure,
    CaseSource,
    Check,
    HelperModels,
    Metric,
    MetricKind,
    MetricValidator,
    ReplyMeasure,
    Verdict,
)
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.result import CaseResult, CheckResult
from pytest_llmeval.core.run import Better, MetricSpec
from pytest_llmeval.core.schema import Schema, either, mapping, some
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import ModelSettings
from pytest_llmeval.core.values import Weight, convert, options_of, read_value
from pytest_llmeval.errors import SettingsError


class SuiteResults(Struct, frozen=True):
    """What a suite metric is given: one model's results on one suite.

    Example::

        def longest(suite: SuiteResults) -> float:
            return max(len(result.output) for result in suite.answered)
    """

    spec: MetricSpec
    results: Sequence[CaseResult]
    scorers: HelperModels

    @property
    def answered(self) -> list[CaseResult]:
        """The results that have a reply. So has one that rule-only mode skipped."""
        return [r for r in self.results if r.checked or (r.status == "skipped" and r.not_run)]


class SuiteMetricKind(Struct, frozen=True):
    """Declares a suite metric in full. `Registry.add_suite_metric` is the short form.

    Example: `SuiteMetricKind("lower", read=lambda node: lambda answer: len(answer.text))`
    """

    better: Better
    read: Callable[[Node], ReplyMeasure] | None = None
    """Makes the function that measures each reply, in the test that got it."""
    persona_key: str | None = None
    """The part of a persona that it needs, and that `read` is given."""
    by_default: bool = False
    """Whether a persona that has that part gets it unasked."""
    at_most: float = math.inf
    companion: str | None = None
    """A metric that is reported beside it."""
    summarize: Callable[[SuiteResults], tuple[float | None, int]] | None = None
    """Gives the value, and how many things it rests on. By default, the mean of the measures."""
    options: tuple[str, ...] = ()
    """Which of `k`, `field` and `label` it takes."""
    bind: Callable[[MetricSpec, Sequence[Case]], CaseMeasure] | None = None
    """In place of `read`: fits it to the suite's cases, or raises a `Mistake`."""


class ModelSource(Struct, frozen=True):
    """What a model kind makes its model from.

    Example: `registry.add_model_kind("fixed", lambda source: lambda prompt: source.argument)`
    """

    argument: str
    """What follows the colon in the spec."""
    options: ModelSettings
    root: Path
    settings: Settings
    backend: Backend
    build: Callable[[str], Model]
    """Makes the model of another spec."""
    environment: Mapping[str, str]
    """The variables as they were when pytest was configured."""


class Origin(IntEnum):
    """Who registers a name. The higher wins."""

    BUILT_IN = 0
    OTHER_FOLDER = 1
    """A `conftest.py` of the project that this run does not collect."""
    USER = 2


class Registry:
    """What `pytest_llmeval_register` is given.

    Example::

        def pytest_llmeval_register(registry: Registry) -> None:
            registry.add_check("max_words", lambda answer, most: len(answer.text.split()) <= most)
    """

    def __init__(self) -> None:
        self.keys: dict[str, CaseKey] = {}
        """Every key that a case may have."""
        self.checks: dict[str, CaseKey] = {}
        """Those of the keys that are checks, in the order in which they run."""
        self.metrics: dict[str, MetricKind] = {}
        self.suite_metrics: dict[str, SuiteMetricKind] = {}
        self.model_kinds: dict[str, Callable[[ModelSource], object]] = {}
        self.helpers: dict[str, Callable[[ModelSource], object]] = {}
        self.shapes: dict[str, Any] = {}
        """Parts of the editor schema that others refer to by name."""
        self.model_wrappers: list[Callable[[Model, str, ModelSource], Model]] = []
        """Each is given every model that is made, with its name, and may wrap it."""
        self.case_rewriters: list[Callable[[dict[str, Node]], dict[str, Node]]] = []
        """Each is given every case's keys, with its defaults, before they are read."""
        self._origin = Origin.USER
        self._origins: dict[tuple[str, str], Origin] = {}

    def add(self, check: type[Check]) -> None:
        """Let cases use a `Check` class under its `key`."""
        if not isinstance(getattr(check, "key", None), str):
            raise SettingsError(f'the check {check.__name__} has no key. Add: key = "its_name"')
        several = check.several or check.cumulative
        key = CaseKey(
            check.key,
            lambda: some(check.schema()) if several else check.schema(),
            _summary(check),
            "append" if check.cumulative else "update" if check.merges_by_key else "replace",
            read=partial(_read_items, check) if several else check.read,
            several=several,
            forbids=check.forbids,
        )
        self._add_check(key, {name: options_of(check)[name].type for name in check.companions})

    def add_check(
        self, key: str, check: Callable[[Answer, Any], bool | Verdict], *, needs: Iterable[str] = ()
    ) -> None:
        """Let cases say `key: value`, which calls `check(answer, value)`: the short form of `add`.

        When the second parameter has a type annotation, values are validated while collecting.
        """
        parameters = list(inspect.signature(check, eval_str=True).parameters.values())
        if len(parameters) < 2:
            raise SettingsError(f'the check "{key}" must take two arguments: (answer, value)')
        annotation, roles = parameters[1].annotation, tuple(needs)
        kind = Any if annotation is inspect.Parameter.empty else annotation

        def read(node: Node, _: CaseSource) -> list[Check]:
            weight = 1.0
            if isinstance(node.value, dict) and node.value.keys() == {"value", "weight"}:
                weight = read_value(node.value["weight"], Weight)
                given = node.value["value"]
                node = Node(given.value, given.file, given.line, bare=given.bare, key=key)
            return [_FunctionCheck(key, check, convert(node, kind), roles, weight=weight)]

        def schema() -> Schema:
            return either(kind, mapping("value", "weight", value=kind, weight=Weight))

        self._add_check(CaseKey(key, schema, _summary(check), read=read))

    def add_metric(
        self,
        name: str,
        measure: Metric,
        *,
        threshold: float = 1.0,
        validate: MetricValidator | None = None,
    ) -> None:
        """Let cases say `metric: name`. `measure(prediction, targets, extras)` gives 0 to 1.

        `validate(targets, extras)` is called while collecting, and refuses with a `ValueError`.
        """
        self._add(self.metrics, "metric", name, MetricKind(measure, threshold, validate))

    def add_suite_metric(
        self,
        name: str,
        measure: Callable[[Answer], float | None] | None = None,
        *,
        summarize: Callable[[SuiteResults], float | None] | None = None,
        better: Better = "higher",
    ) -> None:
        """Let a suite's `metrics` name `summarize(suite)`, or the mean of `measure(answer)`."""
        if better not in ("higher", "lower"):
            raise SettingsError(f'"better" of the metric "{name}" must be "higher" or "lower"')
        if not (measure or summarize):
            raise SettingsError(f'the metric "{name}" needs "measure" or "summarize"')
        kind = SuiteMetricKind(
            better,
            (lambda _: measure) if measure else None,
            summarize=(lambda s: (summarize(s), len(s.answered))) if summarize else None,
        )
        self.add_suite_metric_kind(name, kind)

    def add_suite_metric_kind(self, name: str, kind: SuiteMetricKind) -> None:
        self._add(self.suite_metrics, "suite metric", name, kind)

    def add_model_kind(self, kind: str, build: Callable[[ModelSource], object]) -> None:
        """Let specs say `kind:ARGUMENT`. `build` returns what `llmeval_model` may return."""
        self._add(self.model_kinds, "model kind", kind, build)

    def add_helper(self, role: str, build: Callable[[ModelSource], object]) -> None:
        """Let checks ask for `answer.scorers[role]`.

        `build` makes it on first use. Its `prepare()` gives a version for the fingerprint.
        """
        self._add(self.helpers, "helper model", role, build)

    def _add_check(self, key: CaseKey, companions: Mapping[str, Any] = {}) -> None:
        key = structs.replace(key, shapes="score", templated=True, of_a_check=key.name)
        if self._add(self.keys, "check", key.name, key):
            self.checks[key.name] = key
            for name, kind in companions.items():
                about = f"The option of that name for `{key.name}`."
                self.keys[name] = CaseKey(name, kind, about, shapes="score", of_a_check=key.name)

    def _add(self, table: dict[str, Any], what: str, name: str, entry: object) -> bool:
        earlier = self._origins.get((what, name))
        if earlier is self._origin and earlier is not Origin.OTHER_FOLDER:
            raise SettingsError(f'the {what} "{name}" is registered twice. Rename one.')
        if wins := earlier is None or earlier < self._origin:
            table[name], self._origins[what, name] = entry, self._origin
        return wins


@contextlib.contextmanager
def registering_as(registry: Registry, origin: Origin) -> Iterator[None]:
    """Count what is added in the block as coming from `origin`."""
    registry._origin = origin
    try:
        yield
    finally:
        registry._origin = Origin.USER


def users_names(registry: Registry, what: str) -> set[str]:
    """The names of one kind, such as "model kind", that are not built in."""
    return {name for (kind, name), origin in registry._origins.items() if kind == what and origin}


def _summary(source: object) -> str:
    """The first paragraph of a docstring, on one line."""
    text = source.__doc__ or "A check that a plugin or conftest.py registers."
    return " ".join(text.strip().partition("\n\n")[0].split())


def _read_items(check: type[Check], node: Node, source: CaseSource) -> list[Check]:
    if check.if_empty and not node.items():
        raise node.mistake(f'"{node.key}" is empty', check.if_empty)
    return [made for item in node.items() for made in check.read(item, source)]


class _FunctionCheck(Check):
    name: str
    function: Callable[[Answer, Any], object]
    value: Any
    roles: tuple[str, ...]

    @property
    def needs(self) -> tuple[str, ...]:
        return self.roles

    @property
    def label(self) -> str:
        return self.name

    def __call__(self, answer: Answer) -> CheckResult:
        return self._result(self.name, self.function(answer, self.value), str(self.value))

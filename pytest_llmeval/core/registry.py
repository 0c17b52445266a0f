"""Checks, metrics and model kinds by name. The built-in ones are added here like a user's."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from pytest_llmeval.core.backend import Backend
from pytest_llmeval.core.case import Answer, Check, ReplyMeasure, Verdict
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.result import CheckResult
from pytest_llmeval.core.run import Better
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import ModelSettings
from pytest_llmeval.errors import CheckError, SettingsError

CASE_KEYS = frozenset(
    {
        *("id", "prompt", "messages", "system", "vars", "params"),
        *("turns", "tools", "fixture_files", "max_turns", "timeout_ms"),
        *("targets", "min_score", "allow_empty", "repeat", "min_passes"),
        *("tags", "category", "difficulty", "metadata", "xfail", "skip"),
    }
)
"""The keys that are not checks."""

Metric = Callable[[str, Sequence[str], Mapping[str, Any]], float]
MetricValidator = Callable[[Sequence[str], Mapping[str, Any]], object]


class CheckSource(Struct, frozen=True):
    """The rest of the case, for a check that is being read."""

    fields: Mapping[str, Node]
    targets: tuple[str, ...]
    category: str | None
    registry: Registry
    include: Callable[[Node], Node]
    """Reads the file that a node names."""


class CheckKind(Struct, frozen=True):
    read: Callable[[Node, CheckSource], Iterable[Check]]
    cumulative: bool


class MetricKind(Struct, frozen=True):
    measure: Metric
    threshold: float
    validate: MetricValidator | None = None


class SuiteMetricKind(Struct, frozen=True):
    better: Better
    read: Callable[[Node], ReplyMeasure] | None = None
    """Makes its probe. Without one, it is worked out from the results as a whole."""
    persona_key: str | None = None
    """The part of a persona that it needs, and that `read` is given."""
    by_default: bool = False
    """Whether a persona that has that part gets it unasked."""
    at_most: float = math.inf
    companion: str | None = None
    """A metric that is reported beside it."""


class ModelSource(Struct, frozen=True):
    """What a model kind makes its model from."""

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


class Registry:
    """What `pytest_llmeval_register` is given."""

    def __init__(self) -> None:
        self.checks: dict[str, CheckKind] = {}
        self.companions: dict[str, str] = {}
        """The key of the check that each companion belongs to."""
        self.metrics: dict[str, MetricKind] = {}
        self.suite_metrics: dict[str, SuiteMetricKind] = {}
        self.model_kinds: dict[str, Callable[[ModelSource], object]] = {}

    def add_check(self, key: str, check: Callable[[Answer, Any], bool | Verdict]) -> None:
        """Let cases say `key: value`, which calls `check(answer, value)`.

        When the second parameter has a type annotation, values are validated while collecting.
        """
        parameters = list(inspect.signature(check, eval_str=True).parameters.values())
        if len(parameters) < 2:
            raise SettingsError(f'the check "{key}" must take two arguments: (answer, value)')
        annotation = parameters[1].annotation
        kind = Any if annotation is inspect.Parameter.empty else annotation
        self.add_check_reader(key, lambda node, _: _read_function_check(node, check, kind))

    def add_check_reader(
        self,
        key: str,
        read: Callable[[Node, CheckSource], Iterable[Check]],
        *,
        cumulative: bool = False,
        companions: Iterable[str] = (),
    ) -> None:
        """Let `read` turn a key's value into any number of checks.

        With `cumulative`, the value is a list to which `defaults` add. `companions` are further
        keys that belong to this one, as `threshold` belongs to `metric`.
        """
        if key in CASE_KEYS or key in self.companions:
            raise SettingsError(f'"{key}" is already a key of cases. Give the check another name.')
        _add(self.checks, "check", key, CheckKind(read, cumulative))
        self.companions |= dict.fromkeys(companions, key)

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
        _add(self.metrics, "metric", name, MetricKind(measure, threshold, validate))

    def add_suite_metric(
        self, name: str, measure: ReplyMeasure, *, better: Better = "higher"
    ) -> None:
        """Let a suite's `metrics` name the mean of `measure(answer)`, which may give `None`."""
        if better not in ("higher", "lower"):
            raise SettingsError(f'"better" of the metric "{name}" must be "higher" or "lower"')
        self.add_suite_metric_kind(name, SuiteMetricKind(better, lambda _: measure))

    def add_suite_metric_kind(self, name: str, kind: SuiteMetricKind) -> None:
        _add(self.suite_metrics, "suite metric", name, kind)

    def add_model_kind(self, kind: str, build: Callable[[ModelSource], object]) -> None:
        """Let specs say `kind:ARGUMENT`. `build` returns what `llmeval_model` may return."""
        _add(self.model_kinds, "model kind", kind, build)


def _add(table: dict[str, Any], what: str, name: str, entry: object) -> None:
    if name in table:
        raise SettingsError(f'the {what} "{name}" is registered twice. Rename one.')
    table[name] = entry


class _FunctionCheck(Struct, frozen=True):
    name: str
    function: Callable[[Answer, Any], object]
    value: Any
    weight: float

    def __call__(self, answer: Answer) -> CheckResult:
        verdict = self.function(answer, self.value)
        if not isinstance(verdict, Verdict):
            verdict = Verdict(self._truth(verdict), str(self.value))
        passed = self._truth(verdict.passed)
        score = unit_score(passed if verdict.score is None else verdict.score, self.name)
        return CheckResult(self.name, passed, score, str(verdict.detail), weight=self.weight)

    def _truth(self, value: object) -> bool:
        # By name, since numpy's booleans are no subclass of bool.
        if type(value).__name__ not in ("bool", "bool_"):
            raise CheckError(f'the check "{self.name}" gave {value!r}, not a bool or a Verdict')
        return bool(value)


def _read_function_check(
    node: Node, function: Callable[[Answer, Any], object], kind: Any
) -> list[Check]:
    name, weight = node.key, 1.0
    if isinstance(node.value, dict) and node.value.keys() == {"value", "weight"}:
        weight, node = read_weight(node.value), node.value["value"]
    try:
        given = node.data() if kind is Any else node.as_typed()
        value = msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise node.mistake(f'"{name}" is {node.data()!r}', f"{error}.") from None
    return [_FunctionCheck(name, function, value, weight)]


def read_weight(fields: Mapping[str, Node]) -> float:
    if "weight" not in fields:
        return 1.0
    if (weight := fields["weight"].number(0)) == 0:
        raise fields["weight"].mistake('"weight" is 0', "Give more, or remove the check.")
    return weight


def unit_score(value: Any, source: str) -> float:
    """A plain float within [0, 1]. What is no number at all is an error, never a score."""
    try:
        number = math.nan if isinstance(value, str) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise CheckError(f'"{source}" gave {value!r}, not a number from 0 to 1')
    return min(1.0, max(0.0, number))

"""The suite metrics of a classifier: `accuracy`, `macro_f1`, `precision` and `recall`.

They equal scikit-learn's, with `zero_division=0`. As there, a mean is over all labels that were
expected or given, so an answer that is no label at all adds one with a score of 0.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import fmean

from pytest_llmeval.checks.json_values import field_of
from pytest_llmeval.checks.matchers import AnyOf, Between, Exactly, Matcher, WholeText
from pytest_llmeval.checks.rules import JsonField
from pytest_llmeval.checks.text import fold
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import Answer, CaseMeasure
from pytest_llmeval.core.node import Mistake
from pytest_llmeval.core.registry import Registry, SuiteMetricKind, SuiteResults
from pytest_llmeval.core.result import Prediction
from pytest_llmeval.core.run import MetricSpec
from pytest_llmeval.errors import suggestion


def as_label(text: str) -> str:
    """Drop letter case, and the quotes, emphasis and full stop that a model puts around a label."""
    return fold(text).lstrip("\"'`* ").rstrip("\"'`* .!。") or fold(text)


def _value_as_label(value: object) -> str:
    return fold(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _label_of(expected: Matcher) -> str | None:
    """The one value that a field must have, or the first of several. A range has none."""
    match expected:
        case WholeText(value) | Exactly(value):
            return _value_as_label(value)
        case Between(low, high) if low == high:
            return _value_as_label(low)
        case AnyOf(options):
            return _label_of(options[0])
    return None


def _field_check(case: Case, field: str) -> Matcher | None:
    checks = (check for check in case.checks if isinstance(check, JsonField))
    return next((check.expected for check in checks if check.path == field), None)


def _expected_label(case: Case, field: str | None) -> str | None:
    if field is None:
        return as_label(case.targets[0]) if case.targets else None
    expected = _field_check(case, field)
    return _label_of(expected) if expected else None


def _predict(field: str | None, answer: Answer) -> Iterator[Prediction]:
    """An answer that fits another of the case's values counts as the first."""
    label = _expected_label(answer.case, field)
    if label is None:
        return
    if field is None:
        given = as_label(answer.text)
        fits = given in map(as_label, answer.case.targets)
    else:
        try:
            value, expected = field_of(answer.text, field), _field_check(answer.case, field)
            given, fits = _value_as_label(value), bool(expected and expected.fits(value, answer))
        except LookupError:
            given, fits = "", False
    if not fits and given == label:  # Such as the text "true" for the flag.
        given = f'"{given}"'
    yield Prediction(label, label if fits else given, field)


def _bind(spec: MetricSpec, cases: Sequence[Case]) -> CaseMeasure:
    labels = {_expected_label(case, spec.field) for case in cases} - {None}
    if not labels:
        fields = {c.path for case in cases for c in case.checks if isinstance(c, JsonField)}
        fix = 'Give its cases "targets", or name a "field" of their "json" key.'
        if spec.field is not None:
            fix = f"Give its cases one value for it, as in json: {{{spec.field}: LABEL}}."
            fix = suggestion(spec.field, fields) if fields and spec.field not in fields else fix
        raise Mistake(spec.file, spec.line, f'"{spec.title}" has no labels to compare with', fix)
    if spec.label is not None and fold(spec.label) not in labels:
        problem = f'no case expects the label "{spec.label}" of "{spec.name}"'
        raise Mistake(spec.file, spec.line, problem, suggestion(spec.label, map(str, labels)))
    return partial(_predict, spec.field)


def _precision(expected: int, given: int, right: int) -> float:
    return right / (given or 1)


def _recall(expected: int, given: int, right: int) -> float:
    return right / (expected or 1)


def _f1(expected: int, given: int, right: int) -> float:
    return 2 * right / (expected + given)


def _predictions(suite: SuiteResults) -> list[Prediction]:
    return [
        p for result in suite.answered for p in result.predictions if p.field == suite.spec.field
    ]


def _accuracy(suite: SuiteResults) -> tuple[float | None, int]:
    right = [prediction.given == prediction.expected for prediction in _predictions(suite)]
    return fmean(right) if right else None, len(right)


def _by_label(
    score: Callable[[int, int, int], float], suite: SuiteResults
) -> tuple[float | None, int]:
    """Score the metric's `label`, or with none, take the mean over all labels."""
    predictions = _predictions(suite)
    if not predictions:
        return None, 0
    expected = Counter(prediction.expected for prediction in predictions)
    given = Counter(prediction.given for prediction in predictions)
    right = Counter(p.given for p in predictions if p.given == p.expected)
    labels = expected | given if suite.spec.label is None else [fold(suite.spec.label)]
    scores = [score(expected[label], given[label], right[label]) for label in labels]
    return fmean(scores), len(predictions)


def register(registry: Registry) -> None:
    kind = partial(SuiteMetricKind, "higher", at_most=1.0, options=("field",), bind=_bind)
    registry.add_suite_metric_kind("accuracy", kind(summarize=_accuracy))
    registry.add_suite_metric_kind("macro_f1", kind(summarize=partial(_by_label, _f1)))
    for name, score in (("precision", _precision), ("recall", _recall)):
        own = kind(summarize=partial(_by_label, score), options=("field", "label"))
        registry.add_suite_metric_kind(name, own)

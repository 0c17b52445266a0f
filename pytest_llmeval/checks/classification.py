"""The suite metrics of a classifier: `accuracy`, `macro_f1`, `precision` and `recall`.

They equal scikit-learn's, with `zero_division=0`. As there, a mean is over all labels that were
expected or given, so an answer that is no label at all adds one with a score of 0.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

from pytest_llmeval.checks.text import fold
from pytest_llmeval.core.case import Answer, Case, CaseMeasure
from pytest_llmeval.core.node import Mistake
from pytest_llmeval.core.registry import Registry, SuiteMetricKind, SuiteResults
from pytest_llmeval.core.result import Prediction
from pytest_llmeval.core.run import MetricSpec
from pytest_llmeval.errors import suggestion


def as_label(text: str) -> str:
    """Drop letter case, and the quotes, emphasis and full stop that a model puts around a label."""
    return fold(text).lstrip("\"'`* ").rstrip("\"'`* .!。") or fold(text)


def _expected(case: Case, field: str | None) -> list[str]:
    """The label that a case expects, and then its other spellings."""
    return list(map(as_label, case.targets))


def _predict(field: str | None, answer: Answer) -> Iterator[Prediction]:
    if expected := _expected(answer.case, field):
        given = as_label(answer.text)
        yield Prediction(expected[0], expected[0] if given in expected else given, field)


def _bind(spec: MetricSpec, cases: Sequence[Case]) -> CaseMeasure:
    labels = {label for case in cases for label in _expected(case, spec.field)[:1]}
    if not labels:
        fix = 'Give its cases "targets", or name a "field" of their "json" key.'
        raise Mistake(spec.file, spec.line, f'"{spec.name}" has no labels to compare with', fix)
    if spec.label is not None and as_label(spec.label) not in labels:
        problem = f'no case expects the label "{spec.label}" of "{spec.name}"'
        raise Mistake(spec.file, spec.line, problem, suggestion(spec.label, labels))
    return partial(_predict, spec.field)


class LabelCounts(NamedTuple):
    """How often one label was expected, given, and both."""

    expected: int
    given: int
    right: int


def _precision(counts: LabelCounts) -> float:
    return counts.right / (counts.given or 1)


def _recall(counts: LabelCounts) -> float:
    return counts.right / (counts.expected or 1)


def _f1(counts: LabelCounts) -> float:
    return 2 * counts.right / (counts.expected + counts.given)


def _predictions(suite: SuiteResults) -> list[Prediction]:
    return [
        p for result in suite.answered for p in result.predictions if p.field == suite.spec.field
    ]


def _accuracy(suite: SuiteResults) -> tuple[float | None, int]:
    right = [prediction.given == prediction.expected for prediction in _predictions(suite)]
    return fmean(right) if right else None, len(right)


def _by_label(
    score: Callable[[LabelCounts], float], suite: SuiteResults
) -> tuple[float | None, int]:
    """Score the metric's `label`, or with none, take the mean over all labels."""
    if not (predictions := _predictions(suite)):
        return None, 0
    expected = Counter(prediction.expected for prediction in predictions)
    given = Counter(prediction.given for prediction in predictions)
    right = Counter(p.given for p in predictions if p.given == p.expected)
    labels = expected | given if suite.spec.label is None else [as_label(suite.spec.label)]
    counts = (LabelCounts(expected[label], given[label], right[label]) for label in labels)
    return fmean(map(score, counts)), len(predictions)


def register(registry: Registry) -> None:
    kind = partial(SuiteMetricKind, "higher", at_most=1.0, options=("field",), bind=_bind)
    registry.add_suite_metric_kind("accuracy", kind(summarize=_accuracy))
    registry.add_suite_metric_kind("macro_f1", kind(summarize=partial(_by_label, _f1)))
    for name, score in (("precision", _precision), ("recall", _recall)):
        own = kind(summarize=partial(_by_label, score), options=("field", "label"))
        registry.add_suite_metric_kind(name, own)

"""`metric`: a registered function of the answer, the targets and `extras`."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, structs

from pytest_llmeval.checks.metrics.common import Explained
from pytest_llmeval.checks.threshold import measured
from pytest_llmeval.core.case import Answer
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.registry import CheckSource, Metric, read_weight, unit_score
from pytest_llmeval.core.result import CheckResult
from pytest_llmeval.errors import CheckError, MissingPackageError


class MetricCheck(Struct, frozen=True):
    name: str
    measure: Metric
    extras: dict[str, Any]
    threshold: float
    weight: float

    def __call__(self, answer: Answer) -> CheckResult:
        value = self.measure(answer.text, list(answer.case.targets), copy.deepcopy(self.extras))
        score = unit_score(value, self.name)
        result = measured("metric", score, self.threshold, self.weight, subject=self.name)
        if isinstance(value, Explained) and value.reason:
            return structs.replace(result, detail=f"{result.detail} ({value.reason})")
        return result


def read_metric(node: Node, source: CheckSource) -> Iterator[MetricCheck]:
    """A name, `{name, threshold, extras, weight}`, or a list of either."""
    for item in node.items():
        fields = {
            key: source.fields[key] for key in ("threshold", "extras") if key in source.fields
        }
        if isinstance(item.value, dict):
            fields |= item.mapping(("name", "threshold", "extras", "weight"))
            item = node.with_value(item.required("name").value)
        name = item.choice(source.registry.metrics)
        kind = source.registry.metrics[name]
        threshold = fields["threshold"].number(0, 1) if "threshold" in fields else kind.threshold
        given = fields["extras"].mapping() if "extras" in fields else {}
        extras = {key: value.data() for key, value in given.items()}
        try:
            if kind.validate:
                kind.validate(list(source.targets), copy.deepcopy(extras))
        except MissingPackageError as error:
            raise _mistake(item, str(error)) from None
        except CheckError as error:
            raise _mistake(item, f"{name} {error}") from None
        except ValueError as error:
            raise item.mistake(f"{name} cannot be used", str(error)) from None
        yield MetricCheck(name, kind.measure, extras, threshold, read_weight(fields))


def _mistake(node: Node, message: str) -> Mistake:
    """What follows the first sentence of `message` is the fix."""
    # A full stop within quotes belongs to the user's text.
    parts = re.fullmatch(r'((?:"[^"]*"|[^"])*?)\. (.*)', message, re.DOTALL)
    problem, fix = parts.groups() if parts else (message.rstrip("."), "")
    return node.mistake(problem, fix)

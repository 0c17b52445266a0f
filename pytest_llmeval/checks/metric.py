"""`metric`, and the pass mark of any check that measures something."""

import copy
import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from msgspec import field, structs

from pytest_llmeval.checks.metrics.common import Explained
from pytest_llmeval.core.check import Answer, Check, Verdict
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.registry import CaseSource, MetricKind
from pytest_llmeval.core.result import reaches, unit_score
from pytest_llmeval.core.schema import ref
from pytest_llmeval.core.values import Share, Syntax
from pytest_llmeval.errors import CheckError, MissingPackageError


def measured(value: float, threshold: float, subject: str = "", note: str = "") -> Verdict:
    """Pass if `value` reaches `threshold`, and show the two."""
    passed = reaches(value, threshold)
    # More digits where two would show a miss as "0.70 < 0.70".
    digits = next((n for n in (2, 3, 4) if passed or f"{value:.{n}f}" != f"{threshold:.{n}f}"), 6)
    comparison = f"{value:.{digits}f} {'≥' if passed else '<'} {threshold:.{digits}f}"
    return Verdict(passed, f"{subject} {comparison}".strip() + note, value)


def require_targets(node: Node, source: CaseSource) -> None:
    if not source.targets:
        fix = 'Add "targets", a list of reference answers.'
        raise node.mistake(f'"{node.key}" has nothing to compare with', fix)


class MetricCheck(Check):
    """A built-in or registered function of the answer and the targets."""

    key = "metric"
    several = True
    companions = ("threshold", "extras")

    name: Annotated[str, Syntax(Node.text, ref("metric"))]
    threshold: Share | None = None
    extras: dict[str, Any] = field(default_factory=dict)
    _kind: MetricKind | None = None

    @property
    def subject(self) -> str:
        return self.name

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        kind = source.registry.metrics[node.with_value(self.name).choice(source.registry.metrics)]
        try:
            if kind.validate:
                kind.validate(list(source.targets), copy.deepcopy(self.extras))
        except MissingPackageError as error:
            raise _mistake(node, str(error)) from None
        except CheckError as error:
            raise _mistake(node, f"{self.name} {error}") from None
        except ValueError as error:
            raise node.mistake(f"{self.name} cannot be used", str(error)) from None
        threshold = kind.threshold if self.threshold is None else self.threshold
        return [structs.replace(self, threshold=threshold, _kind=kind)]

    def measure(self, text: str, targets: Sequence[str], **added: object) -> float:
        assert self._kind is not None
        return self._kind.measure(text, list(targets), copy.deepcopy(self.extras) | added)

    def evaluate(self, answer: Answer) -> Verdict:
        added = {}
        if self.name == "code_exec":  # Only the settings may waive this, and no data file.
            settings = answer.scorers.peek("settings")
            added["allow_unisolated_code"] = bool(settings and settings.allow_unisolated_code)
        value = self.measure(answer.text, answer.case.targets, **added)
        note = f" ({value.reason})" if isinstance(value, Explained) and value.reason else ""
        return measured(unit_score(value, self.name), self.threshold or 0.0, self.name, note)


def _mistake(node: Node, message: str) -> Mistake:
    """Make a mistake of a message. What follows its first sentence is the fix."""
    # A full stop within quotes belongs to the user's text.
    parts = re.fullmatch(r'((?:"[^"]*"|[^"])*?)\. (.*)', message, re.DOTALL)
    problem, fix = parts.groups() if parts else (message.rstrip("."), "")
    return node.mistake(problem, fix)

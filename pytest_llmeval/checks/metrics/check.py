"""The check `metric`, the list of built-in metrics, and those that measure shared text."""

import copy
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

from msgspec import field, structs

from pytest_llmeval.checks.metrics.extras import Explained, Extras, require_targets
from pytest_llmeval.checks.text import fold, tokenize
from pytest_llmeval.core.check import Answer, CaseSource, Check, MetricKind, Verdict
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.result import reaches, unit_score
from pytest_llmeval.core.schema import ref
from pytest_llmeval.core.values import Share, Syntax
from pytest_llmeval.errors import CheckError, MissingPackageError
from pytest_llmeval.system.packages import imported


def measured(value: float, threshold: float, subject: str = "", note: str = "") -> Verdict:
    """Pass if `value` reaches `threshold`, and show the two."""
    passed = reaches(value, threshold)
    digits = 2
    while not passed and digits < 6 and f"{value:.{digits}f}" == f"{threshold:.{digits}f}":
        digits += 1  # Or a miss would show as "0.70 < 0.70".
    comparison = f"{value:.{digits}f} {'≥' if passed else '<'} {threshold:.{digits}f}"
    return Verdict(passed, f"{subject} {comparison}".strip() + note, value)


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


def exact_match(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    return float(fold(prediction) in map(fold, targets))


def substring_contains(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    return float(any(fold(target) in fold(prediction) for target in targets))


def rouge_l(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    from rapidfuzz.distance import LCSseq

    return _best_f1(prediction, targets, LCSseq.similarity)


def token_f1(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    return _best_f1(prediction, targets, lambda a, b: (Counter(a) & Counter(b)).total())


def _best_f1(
    prediction: str, targets: Sequence[str], shared: Callable[[list[str], list[str]], int]
) -> float:
    said = tokenize(prediction)
    if not said:
        return 0.0
    wanted = map(tokenize, targets)
    return max(2 * shared(said, tokens) / (len(said) + len(tokens)) for tokens in wanted)


def _validate_texts(targets: Sequence[str], extras: Extras) -> None:
    require_targets(targets)
    if not all(map(fold, targets)):
        raise CheckError("has a target of invisible characters alone. Remove it.")


def _validate_words(targets: Sequence[str], extras: Extras) -> None:
    require_targets(targets)
    for target in targets:
        if not tokenize(target):
            raise CheckError(f'finds no word in the target "{target}". Use exact_match.')


def register_metrics(registry: Registry) -> None:
    add = registry.add_metric
    add("exact_match", exact_match, validate=_validate_texts)
    add("substring_contains", substring_contains, validate=_validate_texts)
    add("rouge_l", rouge_l, threshold=0.5, validate=_validate_words)
    add("token_f1", token_f1, threshold=0.5, validate=_validate_words)
    for name in ("multiple_choice", "numeric", "math", "json_schema", "code_exec"):
        module = f"checks.metrics.{name}"
        add(name, imported(module, name), validate=imported(module, "validate"))

"""`rubric`: criteria that the judge scores one by one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import ClassVar

from msgspec import Struct, structs

from pytest_llmeval.case import Answer, Finding
from pytest_llmeval.checks.threshold import measured
from pytest_llmeval.errors import CheckError
from pytest_llmeval.node import Node
from pytest_llmeval.registry import CheckSource, read_weight
from pytest_llmeval.result import CheckResult, reaches, weighted_mean

DEFAULT_THRESHOLD = 0.8

_FILE_SUFFIXES = (".yaml", ".yml", ".json")
# A misspelt suffix must not turn a file's name into a criterion.
_FILE_NAME = re.compile(r"[\w./\\-]+\.[a-z]{2,5}|[\w.-]*/[\w./-]+", re.ASCII)
_RUBRIC_KEYS = ("criteria", "threshold", "pass_threshold", "weight", "name", "description")
_CRITERION_KEYS = ("name", "description", "weight", "pass_threshold", "tag")


class Criterion(Struct, frozen=True):
    name: str
    description: str
    weight: float = 1.0
    pass_threshold: float | None = None
    """A score below this fails the rubric, however well the other criteria do."""
    tag: str | None = None


class Rubric(Struct, frozen=True):
    scorer: ClassVar[str] = "judge"
    label: ClassVar[str] = "rubric"

    criteria: tuple[Criterion, ...]
    threshold: float = DEFAULT_THRESHOLD
    weight: float = 1.0

    def __call__(self, answer: Answer) -> CheckResult:
        asked = {criterion.name: criterion.description for criterion in self.criteria}
        findings = answer.scorers.judge.score(answer, asked)
        parts = tuple(self._part(c, findings[c.name]) for c in self.criteria)
        if (score := weighted_mean(parts)) is None:
            raise CheckError("the judge found that none of the rubric's criteria applies")
        result = measured("rubric", round(score, 6), self.threshold, self.weight)
        vetoes = [
            part.name
            for criterion, part in zip(self.criteria, parts, strict=True)
            if criterion.pass_threshold is not None and not part.passed
        ]
        if vetoes:
            detail = f"{result.detail}; below its pass_threshold: {', '.join(vetoes)}"
            result = structs.replace(result, passed=False, detail=detail)
        return structs.replace(result, parts=parts)

    def _part(self, criterion: Criterion, finding: Finding) -> CheckResult:
        """A criterion that does not apply has no weight, so it earns no marks."""
        if finding.score is None:
            return CheckResult(criterion.name, True, 0.0, finding.reason, weight=0.0)
        mark = self.threshold if criterion.pass_threshold is None else criterion.pass_threshold
        passed = reaches(finding.score, mark)
        return CheckResult(
            criterion.name,
            passed,
            finding.score,
            finding.reason,
            weight=criterion.weight,
            tag=criterion.tag,
        )


def read_rubric(node: Node, source: CheckSource) -> Iterator[Rubric]:
    """A file's name, a sentence, a list of criteria, or a mapping with `criteria` or `file`."""
    if node.as_flag() is False:
        return
    fields = _fields(node, source)
    threshold = fields["threshold"].number(0, 1) if "threshold" in fields else DEFAULT_THRESHOLD
    yield Rubric(_read_criteria(fields["criteria"]), threshold, read_weight(fields))


def _fields(node: Node, source: CheckSource, *, shared: bool = False) -> dict[str, Node]:
    if not shared and _names_a_file(node):
        return _shared_fields(node, source)
    if not isinstance(node.value, dict):
        if node.as_flag():
            raise node.mistake('"rubric" has no criteria', "Give them, or a file that holds them.")
        return {"criteria": node}
    own = dict(node.mapping(_RUBRIC_KEYS if shared else (*_RUBRIC_KEYS, "file")))
    for one, other in (("threshold", "pass_threshold"), ("file", "criteria")):
        if one in own and other in own:
            raise own[other].mistake(f'a rubric has both "{one}" and "{other}"', "Keep one.")
    if "pass_threshold" in own:
        own["threshold"] = own.pop("pass_threshold")
    if "file" in own:
        return _shared_fields(own["file"], source) | own
    return own | {"criteria": node.required("criteria")}


def _shared_fields(name: Node, source: CheckSource) -> dict[str, Node]:
    if not name.text().endswith(_FILE_SUFFIXES):
        fix = f"Give a sentence, or a file that ends in one of: {', '.join(_FILE_SUFFIXES)}."
        raise name.mistake(f'"{name.value}" is no rubric file', fix)
    return _fields(source.include(name), source, shared=True)


def _names_a_file(node: Node) -> bool:
    text = node.value
    return isinstance(text, str) and bool(
        text.endswith(_FILE_SUFFIXES) or _FILE_NAME.fullmatch(text)
    )


def _read_criteria(node: Node) -> tuple[Criterion, ...]:
    items = node.items()
    if not items:
        raise node.mistake('"criteria" is empty', "List what a good answer does.")
    criteria: dict[str, Criterion] = {}
    for place, item in enumerate(items, 1):
        criterion = _read_criterion(item, f"criterion_{place}")
        if criteria.setdefault(criterion.name, criterion) is not criterion:
            raise item.mistake(f'repeated criterion "{criterion.name}"', "Rename one.")
    _check_weights(items, [criterion.weight for criterion in criteria.values()])
    return tuple(criteria.values())


def _read_criterion(node: Node, default_name: str) -> Criterion:
    if _names_a_file(node):
        fix = 'Give a file as "rubric: FILE", and a sentence like this under "description".'
        raise node.mistake(f'the criterion "{node.value}" looks like a file', fix)
    if not isinstance(node.value, dict):
        return Criterion(default_name, node.text())
    fields = node.mapping(_CRITERION_KEYS)
    return Criterion(
        fields["name"].text() if "name" in fields else default_name,
        node.required("description").text(),
        read_weight(fields),
        fields["pass_threshold"].number(0, 1) if "pass_threshold" in fields else None,
        fields["tag"].text() if "tag" in fields else None,
    )


def _check_weights(items: Sequence[Node], weights: Sequence[float]) -> None:
    """Weights are relative. But ones that are written as shares must add up, or one is a slip."""
    bare = [
        item for item in items if not isinstance(item.value, dict) or "weight" not in item.value
    ]
    if bare and min(weights) < 1:
        raise bare[0].mistake("a criterion has no weight, and others have shares", "Give it one.")
    if max(weights) < 1 and not reaches(0.011, abs(sum(weights) - 1)):
        fix = "Make them add up to 1, or use whole numbers, which are relative."
        raise items[0].mistake(f"the criteria's weights add up to {sum(weights):g}", fix)

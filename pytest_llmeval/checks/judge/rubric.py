"""`rubric`: criteria that the judge scores one by one."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from typing import ClassVar

from msgspec import Struct, structs

from pytest_llmeval.checks.judge.criteria import (
    FILE_SUFFIXES,
    Criterion,
    names_a_file,
    read_criteria,
)
from pytest_llmeval.checks.judge.tracks import TrackedRubric, read_tracks
from pytest_llmeval.checks.threshold import measured
from pytest_llmeval.core.case import BUILT_IN_RUBRICS, Answer, Finding
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CheckSource, read_weight
from pytest_llmeval.core.result import CheckResult, reaches, weighted_mean
from pytest_llmeval.errors import CheckError

DEFAULT_THRESHOLD = 0.8

_RUBRIC_KEYS = (
    "criteria",
    "tracks",
    "threshold",
    "pass_threshold",
    "weight",
    "name",
    "description",
)
_EITHER_OR = (
    ("threshold", "pass_threshold"),
    ("file", "criteria"),
    ("file", "tracks"),
    ("criteria", "tracks"),
)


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


def read_rubric(node: Node, source: CheckSource) -> Iterator[Rubric | TrackedRubric]:
    """A file's name, a sentence, a list of criteria, or a mapping that holds one."""
    if node.as_flag() is False:
        return
    fields = _fields(node, source)
    threshold = fields["threshold"].number(0, 1) if "threshold" in fields else DEFAULT_THRESHOLD
    if "tracks" in fields:
        yield TrackedRubric(read_tracks(fields["tracks"]), threshold, read_weight(fields))
    else:
        yield Rubric(read_criteria(fields["criteria"]), threshold, read_weight(fields))


def _fields(node: Node, source: CheckSource, *, shared: bool = False) -> dict[str, Node]:
    if not shared and (_names_a_built_in(node) or names_a_file(node)):
        return _shared_fields(node, source)
    if not isinstance(node.value, dict):
        if node.as_flag():
            raise node.mistake('"rubric" has no criteria', "Give them, or a file that holds them.")
        return {"criteria": node}
    own = dict(node.mapping(_RUBRIC_KEYS if shared else (*_RUBRIC_KEYS, "file")))
    for one, other in _EITHER_OR:
        if one in own and other in own:
            raise own[other].mistake(f'a rubric has both "{one}" and "{other}"', "Keep one.")
    if "pass_threshold" in own:
        own["threshold"] = own.pop("pass_threshold")
    if "file" in own:
        return _shared_fields(own["file"], source) | own
    return own if "tracks" in own else own | {"criteria": node.required("criteria")}


def _shared_fields(name: Node, source: CheckSource) -> dict[str, Node]:
    if not _names_a_built_in(name) and not name.text().endswith(FILE_SUFFIXES):
        fix = f"Give a sentence, or a file that ends in one of: {', '.join(FILE_SUFFIXES)}."
        raise name.mistake(f'"{name.value}" is no rubric file', fix)
    return _fields(source.include(name), source, shared=True)


def _names_a_built_in(node: Node) -> bool:
    """A misspelt name must not be put to the judge as a criterion."""
    text = node.value
    if not isinstance(text, str) or text.endswith(FILE_SUFFIXES):
        return False
    near = difflib.get_close_matches(text.lower(), BUILT_IN_RUBRICS, n=1, cutoff=0.75)
    if near and text != near[0]:
        raise node.mistake(f'unknown rubric "{text}"', f'Did you mean "{near[0]}"?')
    return bool(near)

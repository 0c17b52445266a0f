"""`rubric`: criteria that the judge scores one by one."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from msgspec import Struct

from pytest_llmeval.checks.judge.criteria import (
    FILE_SUFFIXES,
    Criterion,
    names_a_file,
    read_criteria,
    rubric_verdict,
)
from pytest_llmeval.checks.judge.tracks import Track, TrackedRubric, read_tracks
from pytest_llmeval.core.case import BUILT_IN_RUBRICS, Answer, Check, Verdict
from pytest_llmeval.core.helpers import Finding
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CaseSource
from pytest_llmeval.core.result import CheckResult, reaches, weighted_mean
from pytest_llmeval.core.schema import Schema, schema_of
from pytest_llmeval.core.values import Share, Syntax, Weight, options_of, read_options
from pytest_llmeval.errors import CheckError

DEFAULT_THRESHOLD = 0.8

_EITHER_OR = (
    ("threshold", "pass_threshold"),
    ("file", "criteria"),
    ("file", "tracks"),
    ("criteria", "tracks"),
)


_Criteria = Annotated[tuple[Criterion, ...], Syntax(read_criteria, tuple[Criterion, ...])]


class _RubricKeys(Struct):
    """A rubric as a mapping, in a case or in a file of its own."""

    criteria: _Criteria = ()
    tracks: Annotated[tuple[Track, ...], Syntax(read_tracks, tuple[Track, ...])] = ()
    threshold: Share = DEFAULT_THRESHOLD
    pass_threshold: Share = DEFAULT_THRESHOLD
    weight: Weight = 1.0
    name: Any = None
    description: Any = None
    file: str = ""


class Rubric(Check):
    """Criteria for the judge: a sentence, a list, a mapping that holds one, or a file."""

    key = "rubric"
    needs = ("judge",)

    criteria: _Criteria
    threshold: Share = DEFAULT_THRESHOLD

    @classmethod
    def read(cls, node: Node, source: CaseSource) -> Iterable[Check]:
        if node.as_flag() is False:
            return []
        given = _RubricKeys(**read_options(node.with_value(_fields(node, source)), _RubricKeys))
        if given.tracks:
            return [TrackedRubric(given.tracks, given.threshold, weight=given.weight)]
        return [cls(given.criteria, given.threshold, weight=given.weight)]

    @classmethod
    def schema(cls) -> Schema:
        return schema_of(_RubricKeys)

    def evaluate(self, answer: Answer) -> Verdict:
        asked = {criterion.name: criterion.description for criterion in self.criteria}
        findings = answer.scorers.judge.score(answer, asked)
        parts = tuple(self._part(c, findings[c.name]) for c in self.criteria)
        if (score := weighted_mean(parts)) is None:
            raise CheckError("the judge found that none of the rubric's criteria applies")
        return rubric_verdict(score, self.threshold, parts, self.vetoes(parts))

    def vetoes(self, parts: Sequence[CheckResult]) -> list[str]:
        """The criteria that fell below their own `pass_threshold`."""
        pairs = zip(self.criteria, parts, strict=True)
        return [c.name for c, part in pairs if c.pass_threshold is not None and not part.passed]

    def _part(self, criterion: Criterion, finding: Finding) -> CheckResult:
        """Make one criterion's result. One that does not apply has no weight."""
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


def _fields(node: Node, source: CaseSource, *, shared: bool = False) -> dict[str, Node]:
    if not shared and (_names_a_built_in(node) or names_a_file(node)):
        return _shared_fields(node, source)
    if not isinstance(node.value, dict):
        if node.as_flag():
            raise node.mistake('"rubric" has no criteria', "Give them, or a file that holds them.")
        return {"criteria": node}
    own = dict(
        node.mapping([key for key in options_of(_RubricKeys) if key != "file" or not shared])
    )
    for one, other in _EITHER_OR:
        if one in own and other in own:
            raise own[other].mistake(f'a rubric has both "{one}" and "{other}"', "Keep one.")
    if "pass_threshold" in own:
        own["threshold"] = own.pop("pass_threshold")
    if "file" in own:
        return _shared_fields(own["file"], source) | own
    return own if "tracks" in own else own | {"criteria": node.required("criteria")}


def _shared_fields(name: Node, source: CaseSource) -> dict[str, Node]:
    if not _names_a_built_in(name) and not name.text().endswith(FILE_SUFFIXES):
        fix = f"Give a sentence, or a file that ends in one of: {', '.join(FILE_SUFFIXES)}."
        raise name.mistake(f'"{name.value}" is no rubric file', fix)
    return _fields(source.include(name), source, shared=True)


def _names_a_built_in(node: Node) -> bool:
    """Whether the value names a built-in rubric. A near miss is refused, not put to the judge."""
    text = node.value
    if not isinstance(text, str) or text.endswith(FILE_SUFFIXES):
        return False
    near = difflib.get_close_matches(text.lower(), BUILT_IN_RUBRICS, n=1, cutoff=0.75)
    if near and text != near[0]:
        raise node.mistake(f'unknown rubric "{text}"', f'Did you mean "{near[0]}"?')
    return bool(near)

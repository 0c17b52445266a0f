"""`rubric`: criteria that the judge scores, or tracks that weigh the case's other checks too."""

import difflib
import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated, Any

from msgspec import Struct, structs

from pytest_llmeval.checks.metrics.check import measured
from pytest_llmeval.core.case import BUILT_IN_RUBRICS
from pytest_llmeval.core.check import Answer, CaseSource, Check, Verdict
from pytest_llmeval.core.helpers import Finding
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.result import CheckResult, blended, reaches, weighted_mean
from pytest_llmeval.core.schema import Schema, schema_of
from pytest_llmeval.core.values import Share, Syntax, Weight, options_of, read_options
from pytest_llmeval.errors import CheckError

FILE_SUFFIXES = (".yaml", ".yml", ".json")
# A misspelt suffix must not turn a file's name into a criterion.
_FILE_NAME = re.compile(r"[\w./\\-]+\.[a-z]{2,5}|[\w.-]*/[\w./-]+", re.ASCII)

DEFAULT_THRESHOLD = 0.8

_EITHER_OR = (
    ("threshold", "pass_threshold"),
    ("file", "criteria"),
    ("file", "tracks"),
    ("criteria", "tracks"),
)


class Criterion(Struct, frozen=True):
    description: str = ""
    name: str = ""
    weight: Weight = 1.0
    pass_threshold: Share | None = None
    """A score below this fails the rubric, however well the other criteria do."""
    tag: str | None = None


def _names_a_file(node: Node) -> bool:
    text = node.value if isinstance(node.value, str) else ""
    return text.endswith(FILE_SUFFIXES) or bool(_FILE_NAME.fullmatch(text))


def _read_criteria(node: Node, *, as_dimensions: bool = False) -> tuple[Criterion, ...]:
    items = node.items()
    if not items:
        raise node.mistake(f'"{node.key}" is empty', "List what a good answer does.")
    criteria: dict[str, Criterion] = {}
    for place, item in enumerate(items, 1):
        criterion = _read_dimension(item) if as_dimensions else _read_criterion(item, place)
        if criteria.setdefault(criterion.name, criterion) is not criterion:
            raise item.mistake(f'repeated criterion "{criterion.name}"', "Rename one.")
    _check_weights(items, [criterion.weight for criterion in criteria.values()])
    return tuple(criteria.values())


def _read_criterion(node: Node, place: int) -> Criterion:
    if _names_a_file(node):
        fix = 'Give a file as "rubric: FILE", and a sentence like this under "description".'
        raise node.mistake(f'the criterion "{node.value}" looks like a file', fix)
    options = read_options(node, Criterion)
    node.option("description")
    return Criterion(**{"name": f"criterion_{place}", **options})


def _read_dimension(node: Node) -> Criterion:
    """Read a track's dimension, which needs a name and no description."""
    node.mapping(options_of(Criterion))
    node.required("name")
    return Criterion(**read_options(node, Criterion))


def _check_weights(
    items: Sequence[Node], weights: Sequence[float], what: str = "criterion"
) -> None:
    """Refuse weights that are written as shares and do not add up to 1."""
    for item in items:
        has_weight = isinstance(item.value, dict) and "weight" in item.value
        if not has_weight and min(weights) < 1:
            raise item.mistake(f"a {what} has no weight, and others have shares", "Give it one.")
    if max(weights) < 1 and not reaches(0.011, abs(sum(weights) - 1)):
        fix = "Make them add up to 1, or use whole numbers, which are relative."
        raise items[0].mistake(f"the weights add up to {sum(weights):g}", fix)


class Track(Struct, frozen=True):
    name: str
    dimensions: Annotated[
        tuple[Criterion, ...],
        Syntax(partial(_read_criteria, as_dimensions=True), tuple[Criterion, ...]),
    ]
    """The judge is asked about those with a description."""
    weight: Weight = 1.0


def _read_tracks(node: Node) -> tuple[Track, ...]:
    if not node.items():
        raise node.mistake('"tracks" is empty', "List them, each with its dimensions.")
    tracks, names = [], set[str]()
    for item in node.items():
        track = Track(**read_options(item, Track))
        tracks.append(track)
        for name in (track.name, *(dimension.name for dimension in track.dimensions)):
            if name in names:
                raise item.mistake(f'repeated track or dimension "{name}"', "Rename one.")
            names.add(name)
    _check_weights(node.items(), [track.weight for track in tracks], "track")
    return tuple(tracks)


_Criteria = Annotated[tuple[Criterion, ...], Syntax(_read_criteria, tuple[Criterion, ...])]


class _RubricKeys(Struct):
    """A rubric as a mapping, in a case or in a file of its own."""

    criteria: _Criteria = ()
    tracks: Annotated[tuple[Track, ...], Syntax(_read_tracks, tuple[Track, ...])] = ()
    threshold: Share = DEFAULT_THRESHOLD
    pass_threshold: Share = DEFAULT_THRESHOLD
    weight: Weight = 1.0
    name: Any = None
    description: Any = None
    file: str = ""


class Rubric(Check):
    """Criteria for the judge: a sentence, a list, a mapping that holds one, or a file."""

    key = "rubric"

    criteria: _Criteria
    threshold: Share = DEFAULT_THRESHOLD

    @classmethod
    def read(cls, node: Node, source: CaseSource) -> Iterable[Check]:
        if node.as_flag() is False:
            return []
        given = _RubricKeys(**read_options(node.with_value(_fields(node, source)), _RubricKeys))
        if given.tracks:
            dimensions = tuple(each for track in given.tracks for each in track.dimensions)
            return [TrackedRubric(dimensions, given.threshold, given.tracks, weight=given.weight)]
        return [cls(given.criteria, given.threshold, weight=given.weight)]

    @classmethod
    def schema(cls) -> Schema:
        return schema_of(_RubricKeys)

    @property
    def asked(self) -> dict[str, str]:
        return {c.name: c.description for c in self.criteria if c.description}

    @property
    def needs(self) -> tuple[str, ...]:
        return ("judge",) if self.asked else ()

    def evaluate(self, answer: Answer) -> Verdict:
        findings = self.findings(answer)
        parts = tuple(self._part(c, findings[c.name]) for c in self.criteria)
        return self._verdict(parts, self.vetoes(parts))

    def findings(self, answer: Answer) -> dict[str, Finding]:
        found = answer.scorers.judge.score(answer, self.asked) if self.asked else {}
        if found and all(finding.score is None for finding in found.values()):
            raise CheckError("the judge found that none of the rubric's criteria applies")
        return found

    def vetoes(self, parts: Iterable[CheckResult]) -> list[str]:
        """The criteria that fell below their own `pass_threshold`."""
        strict = {c.name for c in self.criteria if c.pass_threshold is not None}
        return [part.name for part in parts if part.name in strict and not part.passed]

    def _part(self, criterion: Criterion, finding: Finding) -> CheckResult:
        """Make one criterion's result. One that does not apply has no weight."""
        if finding.score is None:
            return CheckResult(criterion.name, True, 0.0, finding.reason, weight=0.0)
        mark = self.threshold if criterion.pass_threshold is None else criterion.pass_threshold
        return CheckResult(
            criterion.name,
            reaches(finding.score, mark),
            round(finding.score, 6),
            finding.reason,
            weight=criterion.weight,
            tag=criterion.tag,
        )

    def _verdict(
        self, parts: tuple[CheckResult, ...], vetoes: list[str], note: str = ""
    ) -> Verdict:
        if vetoes:
            note += f"; below its pass_threshold: {', '.join(vetoes)}"
        verdict = measured(round(weighted_mean(parts) or 0.0, 6), self.threshold, note=note)
        return structs.replace(verdict, passed=verdict.passed and not vetoes, parts=parts)


class TrackedRubric(Rubric):
    """Its criteria are its tracks' dimensions. `total` scores it, after the other checks."""

    tracks: tuple[Track, ...] = ()

    @property
    def dimensions(self) -> list[str]:
        return [criterion.name for criterion in self.criteria]

    def total(
        self,
        ruled: Sequence[CheckResult],
        judged: Sequence[CheckResult],
        findings: dict[str, Finding],
        share: float | None,
    ) -> CheckResult | None:
        """Weigh the checks and the judge's findings. What nothing scored is left out."""
        tracks, vetoes = [], []
        for track in self.tracks:
            parts = []
            for dimension in track.dimensions:
                rules = [result for result in ruled if result.dimension == dimension.name]
                statements = [result for result in judged if result.dimension == dimension.name]
                finding = _weighed(rules, statements, findings.get(dimension.name), share)
                if finding.score is not None or dimension.name in findings:
                    parts.append(self._part(dimension, finding))
            vetoes += self.vetoes(parts)
            score = weighted_mean(parts)
            if score is not None:
                whole = CheckResult(track.name, reaches(score, self.threshold), round(score, 6))
                tracks.append(structs.replace(whole, weight=track.weight, parts=tuple(parts)))
        if not tracks:
            return None
        note = "" if findings or not self.asked else ", without the judge"
        return self._result(self.key, self._verdict(tuple(tracks), vetoes, note))


def _weighed(
    rules: list[CheckResult],
    statements: list[CheckResult],
    finding: Finding | None,
    share: float | None,
) -> Finding:
    """One dimension's score and evidence. The judge's finding counts as one more statement."""
    checks, evidence = rules + statements, []
    if checks:
        evidence.append(f"{sum(check.passed for check in checks)} of {len(checks)} checks passed")
    if finding:
        evidence.append(finding.reason)
        if finding.score is not None:
            statements = [*statements, CheckResult("", True, finding.score)]
    return Finding(blended(rules, statements, share), "; ".join(evidence))


def _fields(node: Node, source: CaseSource, *, shared: bool = False) -> dict[str, Node]:
    if not shared and (_names_a_built_in(node) or _names_a_file(node)):
        return _shared_fields(node, source)
    if not isinstance(node.value, dict):
        if node.as_flag():
            raise node.mistake('"rubric" has no criteria', "Give them, or a file that holds them.")
        return {"criteria": node}
    known = [key for key in options_of(_RubricKeys) if key != "file" or not shared]
    own = dict(node.mapping(known))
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

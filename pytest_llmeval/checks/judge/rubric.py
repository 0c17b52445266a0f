"""`rubric`: criteria that the judge scores, or tracks that weigh the case's other checks too."""

import difflib
import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated, Any

from msgspec import Struct, structs

from pytest_llmeval.checks.metric import measured
from pytest_llmeval.core.case import BUILT_IN_RUBRICS
from pytest_llmeval.core.check import Answer, Check, Verdict
from pytest_llmeval.core.helpers import Finding
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CaseSource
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


def names_a_file(node: Node) -> bool:
    text = node.value
    return isinstance(text, str) and bool(
        text.endswith(FILE_SUFFIXES) or _FILE_NAME.fullmatch(text)
    )


def read_criteria(node: Node, *, as_dimensions: bool = False) -> tuple[Criterion, ...]:
    items = node.items()
    if not items:
        raise node.mistake(f'"{node.key}" is empty', "List what a good answer does.")
    criteria: dict[str, Criterion] = {}
    for place, item in enumerate(items, 1):
        criterion = (
            _read_dimension(item) if as_dimensions else _read_criterion(item, f"criterion_{place}")
        )
        if criteria.setdefault(criterion.name, criterion) is not criterion:
            raise item.mistake(f'repeated criterion "{criterion.name}"', "Rename one.")
    check_weights(items, [criterion.weight for criterion in criteria.values()])
    return tuple(criteria.values())


def _read_criterion(node: Node, default_name: str) -> Criterion:
    if names_a_file(node):
        fix = 'Give a file as "rubric: FILE", and a sentence like this under "description".'
        raise node.mistake(f'the criterion "{node.value}" looks like a file', fix)
    options = read_options(node, Criterion)
    node.option("description")
    return Criterion(**{"name": default_name, **options})


def _read_dimension(node: Node) -> Criterion:
    """Read a track's dimension, which needs a name and no description."""
    node.mapping(options_of(Criterion))
    node.required("name")
    return Criterion(**read_options(node, Criterion))


def check_weights(items: Sequence[Node], weights: Sequence[float], what: str = "criterion") -> None:
    """Refuse weights that are written as shares and do not add up to 1."""
    bare = [
        item for item in items if not isinstance(item.value, dict) or "weight" not in item.value
    ]
    if bare and min(weights) < 1:
        raise bare[0].mistake(f"a {what} has no weight, and others have shares", "Give it one.")
    if max(weights) < 1 and not reaches(0.011, abs(sum(weights) - 1)):
        fix = "Make them add up to 1, or use whole numbers, which are relative."
        raise items[0].mistake(f"the weights add up to {sum(weights):g}", fix)


def rubric_verdict(
    score: float,
    threshold: float,
    parts: tuple[CheckResult, ...],
    vetoes: list[str],
    note: str = "",
) -> Verdict:
    """Pass if the score reaches the threshold, and no criterion is below its `pass_threshold`."""
    note += f"; below its pass_threshold: {', '.join(vetoes)}" * bool(vetoes)
    verdict = measured(round(score, 6), threshold, note=note)
    return structs.replace(verdict, passed=verdict.passed and not vetoes, parts=parts)


class Track(Struct, frozen=True):
    name: str
    dimensions: Annotated[
        tuple[Criterion, ...],
        Syntax(partial(read_criteria, as_dimensions=True), tuple[Criterion, ...]),
    ]
    """The judge is asked about those with a description."""
    weight: Weight = 1.0


class TrackedRubric(Check):
    """A rubric with tracks. `total` scores it, once the case's other checks have run."""

    key = "rubric"

    tracks: tuple[Track, ...]
    threshold: float

    @property
    def dimensions(self) -> dict[str, Criterion]:
        return {d.name: d for track in self.tracks for d in track.dimensions}

    @property
    def asked(self) -> dict[str, str]:
        return {name: d.description for name, d in self.dimensions.items() if d.description}

    @property
    def needs(self) -> tuple[str, ...]:
        return ("judge",) if self.asked else ()

    def findings(self, answer: Answer) -> dict[str, CheckResult]:
        found = answer.scorers.judge.score(answer, self.asked) if self.asked else {}
        if found and all(finding.score is None for finding in found.values()):
            raise CheckError("the judge found that none of the rubric's criteria applies")
        return {
            name: CheckResult(
                name, True, f.score or 0.0, f.reason, weight=float(f.score is not None)
            )
            for name, f in found.items()
        }

    def total(
        self,
        ruled: Sequence[CheckResult],
        judged: Sequence[CheckResult],
        findings: dict[str, CheckResult],
        share: float | None,
    ) -> CheckResult | None:
        """Weigh the checks and the judge's findings.

        A dimension that nothing scored has no weight.
        """
        parts = {}
        for name, dimension in self.dimensions.items():
            finding = [findings[name]] if name in findings else []
            rules, statements = ([c for c in own if c.dimension == name] for own in (ruled, judged))
            score = blended(rules, [*statements, *finding], share)
            if score is not None or finding:
                detail = _evidence([*rules, *statements], finding)
                parts[name] = self._dimension(dimension, score, detail)
        tracks = tuple(filter(None, (self._track(track, parts) for track in self.tracks)))
        if (score := weighted_mean(tracks)) is None:
            return None
        note = "" if findings or not self.asked else ", without the judge"
        vetoes = [
            name
            for name, part in parts.items()
            if not part.passed and self.dimensions[name].pass_threshold is not None
        ]
        return self._result(self.key, rubric_verdict(score, self.threshold, tracks, vetoes, note))

    def _dimension(self, dimension: Criterion, score: float | None, detail: str) -> CheckResult:
        if score is None:
            return CheckResult(dimension.name, True, 0.0, detail, weight=0.0)
        mark = self.threshold if dimension.pass_threshold is None else dimension.pass_threshold
        return CheckResult(
            dimension.name,
            reaches(score, mark),
            round(score, 6),
            detail,
            weight=dimension.weight,
            tag=dimension.tag,
        )

    def _track(self, track: Track, parts: dict[str, CheckResult]) -> CheckResult | None:
        own = tuple(parts[d.name] for d in track.dimensions if d.name in parts)
        if (score := weighted_mean(own)) is None:
            return None
        passed = reaches(score, self.threshold)
        return CheckResult(track.name, passed, round(score, 6), weight=track.weight, parts=own)


def _evidence(checks: Sequence[CheckResult], finding: Sequence[CheckResult]) -> str:
    tally = f"{sum(check.passed for check in checks)} of {len(checks)} checks passed"
    return "; ".join([*([tally] if checks else []), *(found.detail for found in finding)])


def read_tracks(node: Node) -> tuple[Track, ...]:
    if not node.items():
        raise node.mistake('"tracks" is empty', "List them, each with its dimensions.")
    tracks, names = [], set[str]()
    for item in node.items():
        tracks.append(track := Track(**read_options(item, Track)))
        for name in (track.name, *(dimension.name for dimension in track.dimensions)):
            if name in names:
                raise item.mistake(f'repeated track or dimension "{name}"', "Rename one.")
            names.add(name)
    check_weights(node.items(), [track.weight for track in tracks], "track")
    return tuple(tracks)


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

"""A rubric with `tracks`: it weighs the case's other checks and the judge's findings together."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from msgspec import Struct

from pytest_llmeval.checks.judge.criteria import (
    Criterion,
    check_weights,
    read_criteria,
    rubric_verdict,
)
from pytest_llmeval.core.case import Answer, Check
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.result import CheckResult, blended, reaches, weighted_mean
from pytest_llmeval.core.values import Syntax, Weight, read_options
from pytest_llmeval.errors import CheckError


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

"""What came of one check, and what follows from several."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import Struct

ROUTING_CHECKS = ("route", "answered_by")


class CheckResult(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    """The case key that asked for the check, such as `must`."""
    passed: bool
    score: float
    detail: str = ""
    subject: str = ""
    """Tells apart the checks of one name, and is the same in every run."""
    weight: float = 1.0
    hard: bool = False
    """A hard fail: it has no weight, and a hit decides the case."""
    tag: str | None = None
    turn: int | None = None
    """The user turn that it checked, from 1, if it was not about the whole conversation."""
    dimension: str | None = None
    """What it is evidence of, such as `tool_choice`."""
    parts: tuple[CheckResult, ...] = ()
    """A rubric's criteria, or its tracks and their dimensions. One that did not apply weighs 0."""

    @property
    def leaves(self) -> list[CheckResult]:
        return [leaf for part in self.parts for leaf in part.leaves] or [self]

    @property
    def kind(self) -> str:
        return self.dimension or (self.subject if self.name == "metric" else self.name)

    @property
    def label(self) -> str:
        return f"{f'turn {self.turn} ' if self.turn else ''}{self.name} {self.subject}".rstrip()


class NotRun(Struct, frozen=True):
    check: str
    why: str


def _with_leaves(checks: Sequence[CheckResult]) -> Iterator[CheckResult]:
    for check in checks:
        yield from (check, *check.leaves) if check.parts else (check,)


def tracks_of(checks: Sequence[CheckResult]) -> list[CheckResult]:
    return [part for check in checks for part in check.parts if part.parts]


def dimensions_of(checks: Sequence[CheckResult]) -> dict[str, float]:
    kinds: dict[str, list[CheckResult]] = {}
    for part in _with_leaves(checks):
        if part.weight:
            kinds.setdefault(part.kind, []).append(part)
    # A track's dimension has its checks in it already.
    for track in tracks_of(checks):
        kinds |= {part.name: [part] for part in track.parts if part.weight}
    return {kind: weighted_mean(own) or 0.0 for kind, own in kinds.items()}


def evidence_of(checks: Sequence[CheckResult]) -> dict[str, list[str]]:
    seen: dict[str, list[str]] = {}
    for part in _with_leaves(checks):
        if part.detail and (part.weight or not part.passed):
            turn = f"turn {part.turn}: " if part.turn else ""
            seen.setdefault(part.kind, []).append(turn + part.detail)
    return seen


def failure_tags_of(checks: Sequence[CheckResult]) -> list[str]:
    failed = [
        part
        for check in checks
        if not check.passed
        for part in [leaf for leaf in check.leaves if not leaf.passed] or [check]
    ]
    return list(dict.fromkeys(part.tag or part.kind for part in failed))


def reaches(score: float, threshold: float) -> bool:
    """`score >= threshold`, forgiving the rounding in a sum such as 0.1 + 0.7."""
    return score >= threshold - 1e-9


def weighted_mean(checks: Sequence[CheckResult]) -> float | None:
    total = weight = 0.0
    for check in checks:
        total, weight = total + check.score * check.weight, weight + check.weight
    return total / weight if weight else None


def blended(
    ruled: Sequence[CheckResult], judged: Sequence[CheckResult], share: float | None
) -> float | None:
    """The weighted mean, of which `share` is the judge's if that is set."""
    if share is not None:
        rules, judge = weighted_mean(ruled), weighted_mean(judged)
        if rules is not None and judge is not None:
            return (1 - share) * rules + share * judge
    return weighted_mean([*ruled, *judged])

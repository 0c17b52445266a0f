"""What a comparison says beside its verdict, in sentences that every report shows."""

from collections.abc import Iterator, Sequence

from pytest_llmeval.core.run import Run
from pytest_llmeval.gate.baseline import Pair
from pytest_llmeval.gate.changes import CaseChange, Change
from pytest_llmeval.gate.drops import Shift, moves_of
from pytest_llmeval.system.text import listing

KIND_MEANINGS = {
    Change.WORSE: "failed before, and now a further check fails",
    Change.CHECKS_CHANGED: "the checks are not those of the baseline",
    Change.NEWLY_XFAILED: "newly marked xfail",
}

_MOST_NAMED = 5


def kind_notes(cases: Sequence[CaseChange], several_models: bool) -> Iterator[str]:
    for kind, meaning in KIND_MEANINGS.items():
        own = [case for case in cases if kind in case.kinds]
        if names := [_name(case, several_models) for case in own]:
            yield f"{kind} ({len(names):,}), {meaning}: {listing(names, _MOST_NAMED)}"


def _name(case: CaseChange, several_models: bool) -> str:
    name = f"{case.suite}::{case.id}"
    return f"{name} ({case.model})" if several_models else name


def loss_notes(cases: Sequence[CaseChange], run: Run) -> Iterator[str]:
    """Explain the cases that are lost, though they are still in their files."""
    info, lost = run.info, [case for case in cases if case.change is Change.LOST]
    if files := sorted({case.file for case in lost}.intersection(info.dropped_files)):
        yield (
            f"pytest did not collect {listing(files, _MOST_NAMED)}, though the command line asked"
            " for it. Look for collect_ignore or importorskip in a conftest.py."
        )
    unselected = set(info.unselected)
    if names := sorted({f"{c.suite}::{c.id}" for c in lost if (c.suite, c.id) in unselected}):
        yield f"A conftest.py or a plugin took these out of the run: {listing(names, _MOST_NAMED)}"
    ran = {(result.suite, result.id) for result in run.results}
    gone = {c.model for c in lost if (c.suite, c.id) in ran and c.model not in info.models}
    if gone:
        yield (
            f"The baseline has {listing(sorted(gone))}, which the settings no longer run."
            " To leave a model out of one run, name the others with --llmeval-model."
        )


def drop_notes(
    found: Sequence[Shift], pairs: Sequence[Pair], several_models: bool
) -> Iterator[str]:
    """Name the cases that pulled each failed mean down, the furthest fallen first."""
    told: set[str] = set()
    for shift in found:
        if not shift.failed:
            continue
        own = [p for p in pairs if p[1].model == shift.model and shift.suite in (None, p[1].suite)]
        moves = zip(moves_of(own, shift.measure), own, strict=True)
        fallen = sorted((pair for pair in moves if pair[0] < 0), key=lambda pair: pair[0])
        names = [_fall(pair, shift.measure) for _, pair in fallen]
        whose = f" of {shift.model}" if several_models else ""
        if (cases := whose + listing(names, _MOST_NAMED)) not in told:
            told.add(cases)
            named = listing(names, _MOST_NAMED)
            yield f"The {shift.measure}{whose} {shift.scope} was pulled down by {named}"


def _fall(pair: Pair, measure: str) -> str:
    before, result = pair
    scores = f" (score {before.score:.2f} to {result.check_score:.2f})"
    return f"{result.suite}::{result.id}{scores if measure == 'score' else ''}"


def flaky_notes(cases: Sequence[CaseChange]) -> Iterator[str]:
    if names := [f"{c.suite}::{c.id}" for c in cases if c.change is Change.FLAKY]:
        named = listing(names, _MOST_NAMED)
        yield f"flaky ({len(names):,}), failed and then passed on a fresh sample: {named}"

"""What a comparison says beside its verdict, in sentences that every report shows."""

from collections.abc import Iterator, Sequence

from pytest_llmeval.core.run import Run
from pytest_llmeval.core.settings.main import GateMode
from pytest_llmeval.gate.changes import CaseChange, Change
from pytest_llmeval.gate.drops import Pair, Shift, moves_of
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
        if names := [f"{c.suite}::{c.id}" + f" ({c.model})" * several_models for c in own]:
            yield f"{kind} ({len(names):,}), {meaning}: {listing(names, _MOST_NAMED)}"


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
        yield f"A conftest.py took these out of the run: {listing(names, _MOST_NAMED)}"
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
        names = [
            f"{r.suite}::{r.id}"
            + f" (score {e.score:.2f} to {r.score:.2f})" * (shift.measure == "score")
            for _, (e, r) in fallen
        ]
        whose = f" of {shift.model}" * several_models
        if (cases := whose + listing(names, _MOST_NAMED)) not in told:
            told.add(cases)
            named = listing(names, _MOST_NAMED)
            yield f"The {shift.measure}{whose} {shift.scope} was pulled down by {named}"


def chance_notes(
    cases: Sequence[CaseChange], fallen: Sequence[Pair], mode: GateMode
) -> Iterator[str]:
    """Say what chance may have to do with it. `fallen` are the pairs that failed the gate."""
    if names := [f"{c.suite}::{c.id}" for c in cases if c.change is Change.FLAKY]:
        named = listing(names, _MOST_NAMED)
        yield f"flaky ({len(names):,}), failed and then passed on a fresh sample: {named}"
    if mode == "strict" and any(map(_may_be_chance, fallen)):
        yield (
            "If this model's answers vary by chance, use --llmeval-gate=confirm. It samples each"
            " failure again, and fails only on those that stay."
        )


def _may_be_chance(pair: Pair) -> bool:
    before, result = pair
    is_recorded = str(result.answered_model).partition(":")[0] in ("echo", "replay")
    return not (result.greedy or result.given or is_recorded) and result.output != before.output

"""What `llmeval calibrate` prints for one kind of check."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pytest_llmeval.core.result import reaches
from pytest_llmeval.reports.text import excerpt, rate_cells, table, visible
from pytest_llmeval.system.text import listing, plural
from pytest_llmeval.tools.calibration.agreement import (
    Confusion,
    at_threshold,
    best_threshold,
    held_out,
)
from pytest_llmeval.tools.calibration.trials import Trial

ENOUGH_OF_EACH = 30
_HEADER = ("", "agreement", "95%", "kappa", "95%")
_CELLS = ("good passed", "good failed", "bad passed", "bad failed")


def as_set(trials: Sequence[Trial]) -> Confusion:
    """Count the verdicts at the threshold that is set. An error is no verdict."""
    return Confusion.of((trial.answer.good, trial.passed) for trial in trials if not trial.error)


def describe(kind: str, trials: Sequence[Trial], labelled: int, most: int) -> Iterator[str]:
    now, errors = as_set(trials), [trial for trial in trials if trial.error]
    yield visible(f"{kind}: {plural(now.good + now.bad, 'answer')}, {now.good} good, {now.bad} bad")
    if len(trials) < labelled:
        yield f"Left out: {plural(labelled - len(trials), 'answer')} whose case has no such check."
    if len(errors) < len(trials):
        yield from _figures([trial for trial in trials if not trial.error], now)
    if wrong := [t for t in trials if not t.error and t.passed != t.answer.good]:
        yield f"{plural(len(wrong), 'disagreement')}, as set:"
        # A bad answer that passes is the graver fault.
        yield from _listed(sorted(wrong, key=lambda trial: trial.answer.good), most)
    if errors:
        yield f"{plural(len(errors), 'error')}, left out of the figures:"
        yield from _listed(errors, most)


def _figures(trials: Sequence[Trial], now: Confusion) -> Iterator[str]:
    thresholds = sorted({t.threshold for t in trials if t.threshold is not None})
    scored = [(trial.answer.good, trial.score) for trial in trials]
    named = listing([f"{threshold:g}" for threshold in thresholds], 3)
    rows = {f"as set ({named})" if named else "as set": now}
    best = best_threshold(scored) if thresholds else None
    if best is not None:
        rows |= {f"best ({best})": at_threshold(scored, best), "best, held out": held_out(scored)}
    yield from table([(*_HEADER, *_CELLS), *(_row(name, row) for name, row in rows.items())])
    if now.kappa is None:
        yield "All labels are alike, so there is no kappa. Label good answers and bad ones."
    elif thresholds and best is None:
        yield "No threshold does better than chance: this check cannot tell these answers apart."
    elif not thresholds and reaches(0, now.kappa.value):
        yield "It does no better than chance: this check cannot tell these answers apart."
    if now.kappa and min(now.good, now.bad) < ENOUGH_OF_EACH:
        yield f"A small sample: label {ENOUGH_OF_EACH} or more good answers, and as many bad."


def _row(name: str, counts: Confusion) -> tuple[str, ...]:
    kappa = counts.kappa
    beyond = (f"{kappa.value:.2f}", f"{kappa.low:.2f} to {kappa.high:.2f}") if kappa else ("-", "")
    cells = (counts.good_passed, counts.good_failed, counts.bad_passed, counts.bad_failed)
    return (name, *rate_cells(counts.agreement), *beyond, *map(str, cells))


def _listed(trials: Sequence[Trial], most: int) -> Iterator[str]:
    for trial in trials[:most]:
        answer, verdict = trial.answer, "bad, but passed" if trial.passed else "good, but failed"
        why = trial.error or f"{verdict}: {trial.detail}"
        yield visible(f"  {answer.place}: {answer.id}: ") + excerpt(why, 300)
        yield f"    answer  {excerpt(answer.output, 160)}"
    if len(trials) > most:
        yield f"  and {len(trials) - most:,} more; --show {len(trials)} lists them all"

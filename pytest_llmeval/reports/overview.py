"""All that a report is given: a run, its verdict, its figures, and the cases to see first."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from pytest_llmeval.core.request import Message
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.run import Run
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.gate.decision import CaseChange, Change
from pytest_llmeval.gate.verdict import RunVerdict
from pytest_llmeval.reports.card import GOT_WORSE, complaints
from pytest_llmeval.reports.figures import Ranking, Tally, rankings


class Blamed(NamedTuple):
    result: CaseResult
    change: CaseChange | None
    fails_the_run: bool

    @property
    def title(self) -> str:
        if self.change:
            return self.change.change.heading
        if self.result.hard_failed:
            return Change.HARD_FAIL.heading
        return "missed" if self.result.missed else self.result.status

    @property
    def cause(self) -> str:
        """What decided it, in a line."""
        return next(iter(complaints(self.result, self.change.flipped if self.change else ())), "")


class Overview(Struct, frozen=True):
    run: Run
    comparison: Comparison | None
    verdict: RunVerdict
    blamed: list[Blamed]
    """What fails the run, and then what got worse without failing it."""
    models: list[Tally]
    """The best first."""
    rankings: list[Ranking]
    """The one with the most cases first."""

    @classmethod
    def of(cls, run: Run, comparison: Comparison | None = None) -> Overview:
        own = {name: [r for r in run.results if r.model == name] for name in run.models}
        models = [Tally(name, results) for name, results in own.items() if results]
        best_first = sorted(models, key=lambda model: -model.merit)
        verdict = RunVerdict.of(run, comparison)
        blamed = _gravest_first(list(_blamed(run, comparison, verdict)))
        return cls(run, comparison, verdict, blamed, best_first, list(rankings(models)))


def _blamed(run: Run, comparison: Comparison | None, verdict: RunVerdict) -> Iterator[Blamed]:
    changes = {case.key: case for case in comparison.cases} if comparison else {}
    failing = {result.key for result in verdict.failing}
    breached = {(f.goal.suite, f.model) for f in run.info.metrics if f.breach}
    for result in run.results:
        change = changes.pop(result.key, None)
        got_worse = change is not None and change.change in GOT_WORSE
        breaches = result.missed and (result.suite, result.model) in breached
        if result.key in failing or got_worse or breaches:
            yield Blamed(result, change, result.key in failing)
    for lost in changes.values():
        if lost.blocking:  # Only the baseline has it, so a result is made to stand for it.
            asked = (Message("user", lost.prompt),)
            absent = CaseResult.unanswered(lost.key, "skipped", file=lost.file, messages=asked)
            yield Blamed(absent, lost, True)


def _gravest_first(cases: list[Blamed]) -> list[Blamed]:
    """Errors and hard fails lead, since no baseline can accept them.

    Each kind of fault takes its turn, so that any short list names them all.
    """
    cases.sort(key=lambda case: (case.result.status != "error", not case.result.hard_failed))
    kinds = defaultdict(list)
    for case in cases:
        kinds[case.fails_the_run, case.title].append(case)
    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*kinds.values()))
    return sorted(filter(None, in_turns), key=lambda case: not case.fails_the_run)

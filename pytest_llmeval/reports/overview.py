"""A run, its verdict and its figures: all that a report is given."""

from __future__ import annotations

from msgspec import Struct

from pytest_llmeval.core.run import Run
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.gate.verdict import RunVerdict
from pytest_llmeval.reports.blame import Blamed, blamed_cases
from pytest_llmeval.reports.ranking import Ranking, rankings
from pytest_llmeval.reports.tally import ModelOverview


class Overview(Struct, frozen=True):
    run: Run
    comparison: Comparison | None
    verdict: RunVerdict
    blamed: list[Blamed]
    models: list[ModelOverview]
    """The best first."""
    rankings: list[Ranking]
    """The one with the most cases first."""

    @classmethod
    def of(cls, run: Run, comparison: Comparison | None = None) -> Overview:
        own = {name: [r for r in run.results if r.model == name] for name in run.models}
        models = [ModelOverview.of(name, results) for name, results in own.items() if results]
        ranked = list(rankings(models))
        models.sort(key=lambda model: -model.tally.merit)
        verdict = RunVerdict.of(run, comparison)
        return cls(run, comparison, verdict, blamed_cases(run, comparison, verdict), models, ranked)

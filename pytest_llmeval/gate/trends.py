"""How the suites' metrics have moved since the baseline. Only their limits fail a run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from pytest_llmeval.gate.baseline import Baseline, SavedFigure
from pytest_llmeval.result import Key, Run


class Trend(Struct, frozen=True):
    suite: str
    name: str
    model: str
    before: float
    now: float
    verdict: Literal["better", "worse", "same"]

    @property
    def key(self) -> Key:
        return (self.suite, self.name, self.model)

    def __str__(self) -> str:
        return "same" if self.verdict == "same" else f"{self.now - self.before:+.3f} {self.verdict}"


def trends(run: Run, baseline: Baseline) -> Iterator[Trend]:
    renamed = run.models[0] if len(run.models) == len(baseline.models) == 1 else None
    saved = {(f.suite, f.name, renamed or f.model): f.value for f in baseline.metrics}
    for figure in run.info.metrics:
        before, now = saved.get(figure.key), SavedFigure.of(figure).value
        if figure.partial or before is None or now is None:
            continue
        better = (now > before) == (figure.goal.better == "higher")
        verdict: Literal["better", "worse"] = "better" if better else "worse"
        yield Trend(*figure.key, before, now, "same" if now == before else verdict)

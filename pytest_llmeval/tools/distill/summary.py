"""All that a run has come to, as `summary.json` and in words. A resumed run goes on from it."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from msgspec import Struct

from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.statistics import Estimate

SCHEMA = "llmeval.distill.v1"

SUMMARY = "summary.json"
BEST = "SKILL_best.md"
CALLS = "api_calls.jsonl"
DETAIL = "eval_detail.jsonl"
LOG = "run.log"
PAGE = "report.html"

Outcome = Literal["original", "kept", "dropped", "restored"]
StopReason = Literal["target_score", "converged", "max_rounds", "max_cost"]


class Round(Struct, frozen=True, omit_defaults=True):
    round: int
    score: float
    """The mean over the training cases."""
    outcome: Outcome
    text: str
    """What was scored. After a dropped rewrite, that is the text from before it."""
    parent: int | None = None
    """The round whose text the teacher was given."""
    why: str = ""
    dropped_text: str = ""


class Gain(Struct, frozen=True):
    """The original text against the best, on the held-out cases."""

    cases: int
    original: float
    best: float
    change: Estimate
    better: int
    worse: int
    verdict: Literal["proven gain", "no proven gain", "proven loss"]


class Summary(Struct, kw_only=True):
    schema: str = SCHEMA
    skill: str
    state: Literal["running", "finished", "failed", "interrupted"] = "running"
    stop_reason: StopReason | None = None
    error: str | None = None
    score_history: list[float] = []
    best_round: int | None = None
    best_score: float | None = None
    gain: Gain | None = None
    overfitted: bool = False
    copied: dict[str, str] = {}
    """What the best text has taken from training cases, by their ids."""
    models: dict[str, str] = {}
    calls: int = 0
    cost: float = 0.0
    unpriced_calls: int = 0
    training: list[str] = []
    held_out: list[str] = []
    notes: list[str] = []
    started: str
    updated: str = ""
    inputs: dict[str, str] = {}
    """Hashes of what must stay the same for the run to go on."""
    rounds: list[Round] = []


def mean_score(results: Sequence[CaseResult]) -> float:
    return round(fmean(result.score or 0.0 for result in results), 6)
